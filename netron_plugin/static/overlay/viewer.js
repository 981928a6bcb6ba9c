// The viewer as the rest of the overlay, and the editor, see it.

import { need, wrap } from './hooks.js';
import { Outline } from './outline.js';
import { findDrawingClass, redraw } from './redraw.js';

/** For each graph of `earlier`, the same graph in `model`: by the names that lead to it, or else by position. */
const matchGraphs = (earlier, model) => {
    const byKey = new Map(model.allGraphs.map((graph) => [graph.key, graph]));
    const byPath = new Map(model.allGraphs.map((graph) => [JSON.stringify(graph.path), graph]));
    return new Map(earlier.allGraphs.map((graph) => [graph, byKey.get(graph.key) ?? byPath.get(JSON.stringify(graph.path))]));
};

const inheritOutline = (earlier, graph) => {
    const [before, after] = [Outline.of(earlier), Outline.of(graph)];
    after.inherit(before);
    const same = (node, index) => node.name === earlier.nodes[index].name || node.outputNames[0] === earlier.nodes[index].outputNames[0];
    if (before.grouped && graph.nodes.length === earlier.nodes.length && graph.nodes.every(same)) {
        after.keepBlocks(before);
    }
};

/** Sends a 'draw' event after every drawing. */
class Viewer extends EventTarget {

    constructor() {
        super();
        /** Netron's `View`. */
        this.view = null;
        /** Resolves once the first PzkM model is drawn. */
        this.ready = new Promise((resolve) => {
            this._resolveReady = resolve;
        });
        this._queue = Promise.resolve();
    }

    async attach(view) {
        need(view, '_worker', '_path', '_updateTarget', 'render');
        this.view = view;
        /** Netron's class of drawn graphs. */
        this.Drawing = await findDrawingClass(view);
        need(this.Drawing?.prototype, 'addTunnels', 'updateTunnels', 'restore', 'scrollTo', 'find');
        for (const name of ['_updatePath', 'refresh']) {
            wrap(view, name, async (original, ...args) => {
                await original(...args);
                this._drawn();
            });
        }
    }

    /** Note that a PzkM model is on show, and how to read it again. */
    opened(readModel) {
        this._readModel = readModel;
        this._resolveReady();
    }

    /**
     * Read the model again and show it, keeping the zoom, position, open blocks, current subgraph and sidebar.
     * If what is drawn is wired as before there is no new layout. Resolves to `{ layout }`.
     */
    reload() {
        return this._inTurn(async () => {
            const { view } = this;
            const model = await this._readModel();
            const matches = matchGraphs(view.model, model);
            matches.forEach((graph, earlier) => graph && inheritOutline(earlier, graph));
            const moved = (graphs) => new Set([...graphs ?? []].flatMap((graph) => matches.get(graph) ?? []));
            const path = view._path.map(({ target, state }) =>
                ({ target: matches.get(target), signature: null, state: state && { zoom: state.zoom, blocks: moved(state.blocks) } }));
            const commit = () => {
                view.model = model;
                view._path = path;
                view._select.update(model, path);
            };
            const kept = view.target && path.length > 0 && path.every(({ target }) => target);
            const result = kept && await this._redraw({ graph: path[0].target, expanded: moved(view.target.blocks), commit });
            if (!result) {
                await view._updateTarget(model, model.modules.map((target) => ({ target, signature: null })));
            }
            return result || { layout: true };
        });
    }

    /** Open the blocks around a node, a value or a weight's port of the current graph, select it, and scroll to it. */
    reveal(item, { activate = false } = {}) {
        this._wanted = item;
        return this._inTurn(async () => {
            // Stepping through search results asks for many in a row, and only the last matters.
            if (this._wanted !== item) {
                return;
            }
            const outline = Outline.of(this.view.activeTarget);
            const holders = outline.grouped ? outline.holdersOf(item) : [];
            if (holders.some((node) => outline.hiding(node))) {
                await this._change(outline, () => {
                    outline.borrowed.forEach((id) => outline.open.delete(id));
                    const ids = holders.flatMap((node) => outline.around(node)).map(({ id }) => id);
                    outline.borrowed = new Set(ids.filter((id) => !outline.open.has(id)));
                    ids.forEach((id) => outline.open.add(id));
                });
            }
            const { target } = this.view;
            if (target._table.has(item)) {
                target.scrollTo(activate ? target.activate(item, 'sidebar') : target.select([item], 'sidebar'), 'instant');
            }
        });
    }

    /** The SVG element of a node, or of the closed block that hides it; null if neither is drawn. */
    element(node) {
        const { target, activeTarget } = this.view;
        const outline = Outline.of(node.graph ?? activeTarget);
        return target?.find(outline.hiding(node) ?? node)?.element ?? null;
    }

    toggleBlock(outline, block) {
        const opening = !outline.open.has(block.id);
        return this._inTurn(() => this._change(outline, () => {
            outline.open[opening ? 'add' : 'delete'](block.id);
            // What the user has worked in stays open.
            outline.borrowed = new Set();
        }, block));
    }

    /** Switch the current graph between blocks and all of its nodes. */
    toggleGrouping() {
        return this._inTurn(() => {
            const outline = Outline.of(this.view.activeTarget);
            return this._change(outline, () => {
                outline.grouped = !outline.grouped;
            });
        });
    }

    /** Change an outline and draw it, or put it back if the user cancels the layout. */
    async _change(outline, change, block) {
        const { grouped, open, borrowed } = outline;
        outline.open = new Set(open);
        change();
        if (!await this._redraw({ block })) {
            Object.assign(outline, { grouped, open, borrowed });
        }
    }

    async _redraw(options) {
        const result = await redraw(this.view, options);
        if (result) {
            this._drawn();
        }
        return result;
    }

    _drawn() {
        if (this.view.target) {
            this.dispatchEvent(new Event('draw'));
        }
    }

    /** Run `work` after whatever is being drawn, and mark the page as busy meanwhile. */
    _inTurn(work) {
        const target = document.getElementById('target');
        const result = this._queue.then(work);
        const queue = this._queue = result.catch(() => {}).then(() => queue === this._queue && target.removeAttribute('aria-busy'));
        target.setAttribute('aria-busy', 'true');
        return result;
    }
}

export const viewer = new Viewer();
