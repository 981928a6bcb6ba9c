// Making elements. Text is always added as text, never as markup.

/** Make an element. `properties` are set on it, except `aria-*`, `data-*` and `role`, which are attributes. */
export const make = (tag, properties = {}, ...children) => {
    const element = document.createElement(tag);
    for (const [key, value] of Object.entries(properties)) {
        if (/^(aria-|data-|role$)/.test(key)) {
            element.setAttribute(key, value);
        } else {
            element[key] = value;
        }
    }
    element.append(...children.flat(Infinity).filter((child) => child));
    return element;
};

export const svg = (tag, attributes, ...children) => {
    const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    made.append(...children);
    return made;
};

/** The element that scrolls the drawing. */
export const viewport = () => document.getElementById('target');

/** Keep a key from Netron, which would take Backspace and the like as commands, and any key to deselect the node. */
export const keepKey = (event) => {
    if (event.key !== 'Escape' && !event.ctrlKey && !event.metaKey) {
        event.stopPropagation();
    }
};
