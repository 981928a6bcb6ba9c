// Drawing the current graph again without losing the user's place. Netron's own `refresh` closes the
// sidebar and always lays the graph out anew.

import { Graph } from '../grapher.js';
import { landmarks, notePlace, returnTo } from './place.js';
import { fitsAlike, isWiredAlike, mergeLayers, reuseElements, reuseLayout } from './reuse.js';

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

const measure = async (drawing) => {
    // Netron's own method first waits three frames for fonts, which have loaded by now.
    await Graph.prototype.measure.call(drawing);
    await Promise.all(Array.from(drawing.frames.values(), (frame) => frame.measure()));
};

/** Build `next` beside the view's drawing and position it. Returns whether that took a layout; null if cancelled. */
const arrange = async (view, next, alike) => {
    const previous = view.target;
    next.build(document, document.getElementById('origin'));
    await measure(next);
    if (alike && (next.blocks.size === 0 || fitsAlike(previous, next))) {
        await reuseLayout(previous, next);
        return false;
    }
    return await next.layout(view._worker) === '' ? true : null;
};

const fitCanvas = (drawing, zoom) => {
    // `restore` measures the whole canvas, which must not count the old drawing's offset or background.
    document.getElementById('origin').removeAttribute('transform');
    document.getElementById('background').setAttribute('width', 0);
    document.getElementById('background').setAttribute('height', 0);
    drawing.restore({ zoom });
};

/** Make `next` the view's drawing, with the selection and keyboard focus that there were before. */
const handOver = (view, next, selected, focused) => {
    view.target = next;
    next.select(selected);
    const focus = focused.isConnected ? focused : landmarks(next).get(focused.dataset.block);
    focus?.focus({ preventScroll: true });
};

/**
 * Replace the view's drawing. Returns `{ layout }`, or null if the user cancelled a long layout, and
 * the old drawing stays.
 *
 *   graph      what to draw; by default the current graph
 *   anchor     the landmark (see place.js) to keep in its place on the screen
 *   successor  gives the object of `graph` that stands for one of the current graph, or null
 *   commit     is called just before the change shows
 *   anew       lays the graph out even if it is wired as before
 */
export const redraw = async (view, options = {}) => {
    const { graph = view.activeTarget, anchor, successor = (item) => item, commit, anew } = options;
    const previous = view.target;
    const next = new previous.constructor(view, graph.groups || false);
    // These are Netron's: the subgraphs that are drawn inside their nodes.
    next.blocks = new Set([...previous.blocks].flatMap((subgraph) => successor(subgraph) ?? []));
    next.add(graph, view.activeSignature);
    next.values.forEach((value) => value.build());
    const alike = !anew && isWiredAlike(previous, next);
    const taken = alike && next.blocks.size === 0 ? reuseElements(previous, next) : null;

    const origin = document.getElementById('origin');
    const stale = [...origin.children];
    const fresh = () => [...origin.children].filter((layer) => !stale.includes(layer));
    const discard = () => fresh().forEach((layer) => layer.remove());
    const layout = await arrange(view, next, alike).catch((error) => {
        discard();
        throw error;
    });
    if (layout === null || view.target !== previous) {
        discard();
        return null;
    }

    const place = layout && notePlace(previous, anchor);
    const selected = [...previous.selection].map(({ value }) => successor(value) ?? value);
    const focused = document.activeElement;
    commit?.();
    if (taken) {
        mergeLayers(stale, fresh(), taken);
        next._tunnelGroup = previous._tunnelGroup;
    } else {
        stale.forEach((layer) => layer.remove());
    }
    next.update();
    if (layout) {
        fitCanvas(next, previous.zoom);
        returnTo(next, place, successor);
    } else {
        Object.assign(next, { _width: previous._width, _height: previous._height, _zoom: previous.zoom });
    }
    handOver(view, next, selected, focused);
    return { layout };
};
