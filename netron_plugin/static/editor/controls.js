// The controls that the forms are made of. Text from a model only ever becomes text or a field's value.

import { session } from './session.js';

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

export const heading = (text) => make('h2', { className: 'sidebar-section' }, text);

export const hint = (text) => make('p', { className: 'editor-hint' }, text);

/** Where a control explains itself. `key` finds it again after the form has been rebuilt. */
export const note = (key) => make('p', { className: 'editor-note', role: 'status', 'data-note': key });

export const say = (key, text, kind = 'error') => {
    const element = document.querySelector(`[data-note="${CSS.escape(key)}"]`);
    if (element) {
        Object.assign(element, { textContent: text, className: `editor-note ${kind}` });
        if (text) {
            element.scrollIntoView({ block: 'nearest' });
        }
    }
    return Boolean(element);
};

/** Run `work`, and put its error, or the text that it returns, in the note `key`. */
export const explained = async (key, work, kind = 'warning') => {
    say(key, '');
    try {
        const text = await work();
        if (typeof text === 'string' && text) {
            say(key, text, kind);
        }
    } catch (error) {
        if (!say(key, error.message)) {
            say('session', error.message);
        }
    }
};

export const button = (text, onclick, properties = {}) => make('button', {
    type: onclick ? 'button' : 'submit',
    className: 'editor-button',
    'data-key': `button ${properties['aria-label'] ?? text}`,
    onclick,
    ...properties,
}, text);

/** A button that applies an operation, and explains itself in the note `key`. */
export const editButton = (key, text, operation, properties) =>
    button(text, () => explained(key, () => session.edit(operation())), properties);

/** A text field. Its label must be unique in the sidebar. */
export const field = (label, value = '', { tag = 'input', ...properties } = {}) => make(tag, {
    className: 'editor-field',
    'aria-label': label,
    'data-key': label,
    defaultValue: value ?? '',
    spellcheck: false,
    autocomplete: 'off',
    ...properties,
});

/** A drop-down list of [value, text] pairs. */
export const select = (label, options, onchange = null) =>
    make('select', { className: 'editor-field', 'aria-label': label, 'data-key': label, onchange },
        options.map(([value, text]) => make('option', { value }, text)));

export const isDirty = (element) => 'defaultValue' in element && element.value !== element.defaultValue;

/** Controls beside a caption, laid out like Netron's own rows. */
export const row = (caption, ...controls) => make('div', { className: 'editor-row' },
    make('span', { className: 'editor-caption', title: caption }, caption),
    make('div', { className: 'editor-controls' }, controls));

/** A form that runs `submit` on Enter or on its submit button, and explains itself below its fields. */
export const form = (key, submit, ...children) => {
    const element = make('form', { className: 'editor-form' }, children, note(key));
    element.onsubmit = async (event) => {
        event.preventDefault();
        if (!element.dataset.sending) {
            element.dataset.sending = 'true';
            await explained(key, submit);
            delete element.dataset.sending;
        }
    };
    return element;
};

/** A field that applies `operation(text)` on Enter, or on the button that appears once its text has changed. */
export const setting = (key, control, operation) => {
    const input = control.querySelector('input') ?? control;
    const apply = button('Apply', null, { hidden: true, 'aria-label': `Apply ${input.dataset.key}` });
    const element = form(key, () => isDirty(input) && session.edit(operation(input.value)),
        make('div', { className: 'editor-line' }, control, apply));
    input.addEventListener('input', () => {
        apply.hidden = !isDirty(input);
        say(key, '');
    });
    return element;
};

/** A part of a form that is folded away until it is wanted. */
export const fold = (key, text, ...children) => {
    const body = make('div', { className: 'editor-fold', hidden: true, 'data-fold': key }, children);
    const toggle = button(text, () => {
        body.hidden = !body.hidden;
        toggle.setAttribute('aria-expanded', !body.hidden);
        if (!body.hidden && document.activeElement === toggle) {
            body.querySelector('.editor-field')?.focus();
            body.scrollIntoView({ block: 'nearest' });
        }
    }, { 'aria-expanded': false, 'aria-label': key, 'data-opens': key });
    return { toggle, body };
};

/**
 * Note what the user has open, typed and focused in `root`. Returns a function that restores it after `root`
 * has been filled anew. The fields of a form that was just applied start afresh.
 */
export const remember = (root) => {
    const all = (selector) => [...root.querySelectorAll(selector)];
    const find = (attribute, key) => root.querySelector(`[${attribute}="${CSS.escape(key)}"]`);
    const opened = all('[data-opens][aria-expanded="true"]').map(({ dataset }) => dataset.opens);
    const kept = (element) => element.selectedIndex > 0 || (isDirty(element) && !element.form?.dataset.sending);
    const entered = all('.editor-field').filter(kept).map(({ dataset, value }) => [dataset.key, value]);
    const notes = all('[data-note]').filter(({ className }) => className.includes('warning'));
    const focused = root.contains(document.activeElement) && document.activeElement.dataset.key;
    const { scrollTop } = root;
    return () => {
        opened.forEach((key) => find('data-opens', key)?.click());
        for (const [key, value] of entered) {
            const element = find('data-key', key);
            if (element && (!element.options || [...element.options].some((option) => option.value === value))) {
                element.value = value;
                element.dispatchEvent(new Event(element.options ? 'change' : 'input'));
            }
        }
        notes.forEach((element) => find('data-note', element.dataset.note)?.replaceWith(element));
        if (focused) {
            const element = find('data-key', focused.replace(/^button Apply /, ''));
            (element ?? Object.assign(root, { tabIndex: -1 })).focus({ preventScroll: true });
        }
        root.scrollTop = scrollTop;
    };
};
