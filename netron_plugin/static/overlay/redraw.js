// Drawing the current graph again without losing the user's place. Netron's own `refresh` closes the
// sidebar and always lays the graph out anew.

import { Graph } from '../grapher.js';
import { Block } from './block-tree.js';

const container = () => document.getElementById('target');

/** Netron does not export the class of its drawings, so let it start one, and stop it at the first node. */
export const findDrawingClass = async (view) => {
    const { setNode } = Graph.prototype;
    let Drawing = null;
    Graph.prototype.setNode = function () {
        Drawing = this.constructor;
        throw new Error('Stopped.');
    };
    const standIn = Object.create(view, { model: { value: {} } });
    await standIn.render({ inputs: [{ name: '', value: [] }], nodes: [] }).catch(() => {});
    Graph.prototype.setNode = setNode;
    return Drawing;
};

/** The drawn nodes, blocks, inputs and outputs, by names that survive a redrawing. */
const landmarks = (drawing) => {
    const found = new Map();
    for (const { label: drawn } of drawing.nodes.values()) {
        const item = drawn.block ?? drawn.value;
        if (item) {
            const name = item instanceof Block ? `block ${item.id}` : `${drawn.class} ${item.name} ${item.outputs?.[0]?.value[0]?.name}`;
            found.set(name, (drawn.heading ?? drawn).element);
        }
    }
    return found;
};

/** Where the landmarks are on the screen: that of `block` first, then the others from the middle outwards. */
const notePlace = (drawing, block) => {
    const { clientWidth, clientHeight } = container();
    const places = Array.from(landmarks(drawing), ([name, element]) => {
        const { left, top } = element.getBoundingClientRect();
        const distance = name === `block ${block?.id}` ? -1 : Math.hypot(left - clientWidth / 2, top - clientHeight / 2);
        return { name, left, top, distance };
    });
    return places.sort((a, b) => a.distance - b.distance);
};

const returnTo = (drawing, places) => {
    const elements = landmarks(drawing);
    const place = places.find(({ name }) => elements.has(name));
    if (place) {
        const { left, top } = elements.get(place.name).getBoundingClientRect();
        container().scrollBy({ left: left - place.left, top: top - place.top, behavior: 'instant' });
    }
};

/** Give `next` the positions of `previous`, if both have the same nodes and edges. */
const reuseLayout = async (previous, next) => {
    const sameNode = ([key, { label }]) => previous.node(key)?.label.constructor === label.constructor && previous.parent(key) === next.parent(key);
    if (previous.nodes.size !== next.nodes.size || previous.edges.size !== next.edges.size ||
        ![...next.nodes].every(sameNode) || ![...next.edges.keys()].every((key) => previous.edges.has(key))) {
        return false;
    }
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
    return true;
};

const layOut = async (view, drawing) => {
    const { className } = document.body;
    const status = await drawing.layout(view._worker);
    // Netron's worker leaves the page in its notification state.
    document.body.className = className;
    return status === '';
};

/**
 * Replace the view's drawing by one of `graph`. Returns `{ layout }`, or null if the user cancelled a long
 * layout, and the old drawing stays. `block` is kept in its place on the screen. `expanded` are the subgraphs
 * that are drawn inside their nodes, and `commit` is called just before the change shows.
 */
export const redraw = async (view, { graph = view.activeTarget, block, expanded = view.target.blocks, commit } = {}) => {
    const previous = view.target;
    const origin = document.getElementById('origin');
    const stale = new Set(origin.children);
    const next = new previous.constructor(view, graph.groups || false);
    next.blocks = expanded;
    next.add(graph, view.activeSignature);
    next.addTunnels();
    next.build(document, origin);
    const fresh = [...origin.children].filter((child) => !stale.has(child));
    // Netron's own method first waits three frames for fonts, which have loaded by now.
    await Graph.prototype.measure.call(next);
    await Promise.all(Array.from(next.frames.values(), (frame) => frame.measure()));
    const layout = !await reuseLayout(previous, next);
    const { scrollLeft, scrollTop } = container();
    const places = layout ? notePlace(previous, block) : [];
    if ((layout && !await layOut(view, next)) || view.target !== previous) {
        fresh.forEach((child) => child.remove());
        return null;
    }
    const focused = document.activeElement;
    commit?.();
    stale.forEach((child) => child.remove());
    next.update();
    next.updateTunnels();
    if (layout) {
        // `restore` measures the whole canvas, which must not count the old drawing's offset or background.
        origin.removeAttribute('transform');
        ['width', 'height'].forEach((name) => document.getElementById('background').setAttribute(name, 0));
        next.restore({ zoom: previous.zoom });
        container().scrollTo({ left: scrollLeft, top: scrollTop, behavior: 'instant' });
        returnTo(next, places);
        next._scrollLeft = next._scrollTop = undefined;
    } else {
        Object.assign(next, { _width: previous._width, _height: previous._height, _zoom: previous.zoom });
    }
    view.target = next;
    const focus = focused.isConnected ? focused : focused.dataset?.block && landmarks(next).get(`block ${focused.dataset.block}`);
    focus?.focus({ preventScroll: true });
    return { layout };
};
