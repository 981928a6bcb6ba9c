// Taking over the layout, and the SVG elements, of an earlier drawing that is wired the same way.
// Layout takes seconds on a large graph, and even making its elements anew takes too long for an edit.

// The fields that decide how a part of a node, or an edge, looks.
const LOOKS = ['constructor', 'id', 'name', 'class', 'classes', 'content', 'separator', 'tooltip', 'label', '_tunnel'];
// The fields through which its event listeners reach the model.
const BINDINGS = ['_events', 'context', 'value', '_focusable', 'activate'];
const FINISHED = { build() {}, measure() {}, layout() {}, update() {} };

export const isWiredAlike = (previous, next) => {
    const sameNode = ([key, { label }]) =>
        previous.node(key)?.label.constructor === label.constructor && previous.parent(key) === next.parent(key);
    return previous.nodes.size === next.nodes.size && [...next.nodes].every(sameNode) &&
        previous.edges.size === next.edges.size && [...next.edges.keys()].every((key) => previous.edges.has(key));
};

/** Whether every node of `next`, which has been measured, is as high as before. A subgraph inside one may not be. */
export const fitsAlike = (previous, next) => [...next.nodes].every(([key, { label }]) =>
    !label.blocks || Math.abs(label.height - previous.node(key).label.height) < 1);

/** Give `next` the positions of `previous`. */
export const reuseLayout = async (previous, next) => {
    for (const [key, { label }] of next.nodes) {
        const { x, y, width, height } = previous.node(key).label;
        Object.assign(label, label.layout ? { x, y } : { x, y, width, height });
        await label.layout?.();
    }
    for (const [key, { label }] of next.edges) {
        const { points, x, y } = previous.edges.get(key).label;
        const middle = points[points.length >> 1];
        Object.assign(label, { points, x: x ?? middle.x + (label.width ?? 0) / 2 + 10, y: y ?? middle.y });
    }
};

const partsOf = (drawn) =>
    [drawn, ...(drawn.blocks ?? []).flatMap((block) => [block, ...block._entries ?? block._items ?? []])];

const looksAlike = (one, other) => LOOKS.every((key) =>
    key === 'classes' ? String(one.classes) === String(other.classes) : one[key] === other[key]);

/** An element's listeners belong to the object that built it, so that one is made to answer for `part`. */
const takeListeners = (old, part) => {
    part.builder = old.builder ?? old;
    for (const key of BINDINGS.filter((key) => key in part)) {
        part.builder[key] = part[key];
    }
};

/** Give `drawn` the elements and measures of `old`, if it would look the same. */
const takeOver = (old, drawn) => {
    const [before, after] = [partsOf(old), partsOf(drawn)];
    if (before.length !== after.length || !after.every((part, i) => looksAlike(before[i], part))) {
        return false;
    }
    after.forEach((part, i) => {
        before[i].deselect?.();
        for (const key of Object.keys(before[i]).filter((key) => !(key in part))) {
            part[key] = before[i][key];
        }
        takeListeners(before[i], part);
    });
    Object.assign(drawn, FINISHED);
    return true;
};

/** Before `next` is built, hand it whatever `previous` has drawn the same. Returns the elements that it took. */
export const reuseElements = (previous, next) => {
    const taken = new Set();
    for (const [key, { label }] of next.nodes) {
        if (label.value && takeOver(previous.node(key).label, label)) {
            taken.add(label);
        }
    }
    for (const [key, { label }] of next.edges) {
        if (taken.has(label.from) && taken.has(label.to) && takeOver(previous.edges.get(key).label, label)) {
            taken.add(label);
        }
    }
    takeListeners(previous, next);
    next.builder._focused = null;
    return new Set([...taken].flatMap(({ element, hitTest, labelElement }) => [element, hitTest, labelElement]));
};

/** Merge the `fresh` layers of a drawing into the `stale` ones, of which only the `taken` elements stay. */
export const mergeLayers = (stale, fresh, taken) => stale.forEach((layer, i) => {
    // Every edge refers to the arrowheads, and would be drawn again if they were replaced.
    const isArrowheads = (child) => child.localName === 'defs';
    [...layer.children].filter((child) => !taken.has(child) && !isArrowheads(child)).forEach((child) => child.remove());
    [...fresh[i].children].filter((child) => !isArrowheads(child)).forEach((child) => layer.append(child));
    fresh[i].remove();
});
