// The viewer as the rest of the overlay, and the editor, see it.

import { viewport } from './dom.js';
import { need, wrap } from './hooks.js';
import { counterpart } from './identity.js';
import { Outline } from './outline.js';
import { findDrawingClass, redraw } from './redraw.js';
import { nestedDrawings, targetsFor, trailTo } from './subgraphs.js';
import { fit, forgetScroll } from './zoom.js';

/** Sends 'draw' after every drawing, and 'jump' with the element that `reveal` has gone to. */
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
        need(view, '_worker', '_path', '_updateTarget', '_modelFactoryService', 'render');
        this.view = view;
        /** Netron's class of drawn graphs. */
        this.Drawing = await findDrawingClass(view);
        need(this.Drawing?.prototype, 'restore', 'scrollTo', 'find');
        need(new this.Drawing(view, false), '_table', '_focusable', '_focused', 'blocks', 'values');
        // Netron's worker leaves the page in its notification state, even if it has shown none.
        wrap(view._worker, 'request', (request, ...args) => {
            const { className } = document.body;
            return request(...args).finally(() => {
                document.body.className = className;
            });
        });
        wrap(view, '_updatePath', (original, ...args) => {
            const drawing = original(...args).then(() => this._drawn());
            // Netron's own drawing waits for nothing, but what follows waits for it.
            this._inTurn(() => drawing).catch(() => {});
            return drawing;
        });
        // Netron draws again when a subgraph is opened or an option is changed, and then loses the user's place.
        wrap(view, 'refresh', (original, anchor) => this.repaint(() => {}, anchor?.value));
        wrap(view, '_reload', () => view.target && this.repaint(() => {}));
    }

    /** Note that a PzkM model is on show, and how to read it again. */
    opened(readModel) {
        this._readModel = readModel;
        this._resolveReady();
    }

    /**
     * Read the model again and show it, keeping the zoom, position, selection, open blocks and current subgraph.
     * If what is drawn is wired as before there is no new layout, and a node that looks the same keeps its
     * element. The sidebar is left as it is, with the earlier model's objects. Resolves to `{ layout }`.
     */
    reload() {
        return this._inTurn(async () => {
            const { view } = this;
            const model = await this._readModel();
            const successor = (item) => counterpart(item, model);
            for (const earlier of view.model.allGraphs) {
                Outline.carryOver(earlier, successor);
            }
            const moved = (state) => state && {
                zoom: state.zoom,
                context: successor(state.context),
                blocks: new Set([...state.blocks ?? []].flatMap((graph) => successor(graph) ?? [])),
            };
            const path = view._path.map(({ target, state }) =>
                ({ target: successor(target), signature: null, state: moved(state) }));
            const commit = () => {
                view.model = model;
                view._path = path;
                view._select.update(model, path);
            };
            const stays = view.target && path.length > 0 && path.every(({ target }) => target);
            const result = stays && await this._redraw({ graph: path[0].target, successor, commit });
            if (!result) {
                await view._updateTarget(model, model.modules.map((target) => ({ target, signature: null })));
            }
            return result || { layout: true };
        });
    }

    /** The graph, node, input or output on show that stands for one from before a `reload`; null if it has gone. */
    counterpart(item) {
        return counterpart(item, this.view.model);
    }

    /**
     * Open the blocks and subgraphs around a node, block, port, value or weight's argument, select it and scroll to it.
     * `graph` is the one that it is in, if that is neither its own `graph` nor the current one.
     */
    reveal(item, { activate = false, centre = false, graph } = {}) {
        const request = { item, activate, centre: centre || this._request?.centre };
        this._request = request;
        return this._inTurn(async () => {
            // Stepping through search results asks for many in a row, and only the last matters.
            if (this._request !== request) {
                return;
            }
            request.graph = graph ?? (item.graph?.nodes ? item.graph : this.view.activeTarget);
            if (await this._uncover(item, request.graph)) {
                request.centre = true;
            }
            if (this._request === request) {
                this._request = null;
                this._point(request);
            }
        });
    }

    /** Whether a `reveal` is under way. */
    get revealing() {
        return Boolean(this._request);
    }

    /** Draw `item`, which is in `graph`. Returns whether that took a new drawing. */
    async _uncover(item, graph) {
        const { view } = this;
        const isElsewhere = !trailTo(view.activeTarget, graph);
        if (isElsewhere) {
            await view._updateTarget(view.model, targetsFor(view.model, graph));
        }
        const trail = trailTo(view.activeTarget, graph) ?? [];
        const wanted = new Map(trail.map((step) => [Outline.of(step.graph), [step.holder]]));
        wanted.set(Outline.of(graph), Outline.of(graph).holdersOf(item));
        const hiding = [...wanted.keys()].filter((outline) => wanted.get(outline).some((held) => outline.hiding(held)));
        const collapsed = trail.filter(({ subgraph }) => !view.target.blocks.has(subgraph));
        if (hiding.length + collapsed.length === 0) {
            return isElsewhere;
        }
        collapsed.forEach(({ subgraph }) => view.target.blocks.add(subgraph));
        await this._change(hiding, () => hiding.forEach((outline) => outline.borrow(wanted.get(outline))));
        return true;
    }

    _point({ item, graph, activate, centre }) {
        const { target } = this.view;
        // A subgraph that is drawn inside its node has a drawing of its own.
        const drawing = target && nestedDrawings(target).find((inner) => inner.target === graph);
        if (!drawing) {
            return;
        }
        const frame = drawing.frames.get(item);
        const selected = activate ? drawing.activate(item, 'sidebar') : drawing.select([item], 'sidebar');
        // An edge may be longer than the screen, so its start is shown.
        const start = drawing._table.get(item)?.to && drawing._table.get(Outline.of(graph).holdersOf(item)[0]);
        const element = (frame?.heading ?? start)?.element ?? selected[0];
        if (element && centre) {
            this.scrollTo(element);
        } else if (element) {
            target.scrollTo([element], 'instant');
        }
        this.dispatchEvent(new CustomEvent('jump', { detail: frame?.element ?? element }));
    }

    /** Bring an element of the drawing to the middle of the screen. `scrollIntoView` could move the page too. */
    scrollTo(element) {
        const container = viewport();
        const [box, screen] = [element, container].map((part) => part.getBoundingClientRect());
        const offset = (start, length) =>
            box[start] - screen[start] - Math.max(screen[length] - box[length], screen[length] / 5) / 2;
        container.scrollBy({ left: offset('x', 'width'), top: offset('y', 'height'), behavior: 'instant' });
        forgetScroll(this.view.target);
    }

    /** The SVG element of a node, or of the closed block that hides it; null if neither is drawn. */
    element(node) {
        const { target, activeTarget } = this.view;
        const outline = Outline.of(node.graph ?? activeTarget);
        return target?.find(outline.hiding(node) ?? node)?.element ?? null;
    }

    /** Open a closed block, or close an open one. */
    toggleBlock(outline, block) {
        const opening = !outline.isOpen(block);
        return this._inTurn(() => this._change([outline], () => outline.setOpen(block, opening), block.id));
    }

    /** Close every block of the graphs that these frames are in, and show the whole. */
    closeBlocks(frames) {
        const outlines = [...new Set(frames.map(({ outline }) => outline))];
        return this._inTurn(async () => {
            await this._change(outlines, () => outlines.forEach((outline) => outline.closeAll()));
            fit(this.view.target);
        });
    }

    /** Switch the current graph between blocks and all of its nodes. */
    toggleGrouping() {
        return this._inTurn(() => {
            const outline = Outline.of(this.view.activeTarget);
            return this._change([outline], () => outline.toggleGrouping());
        });
    }

    /** Make a `change` to how nodes look, and draw them again. `anchor` is that of `redraw`. */
    repaint(change, anchor) {
        return this._inTurn(() => this._change([], change, anchor));
    }

    /** Change outlines and draw them. If the user cancels the layout, or it fails, they are put back. */
    async _change(outlines, change, anchor) {
        const states = outlines.map(({ state }) => state);
        change();
        const drawn = await this._redraw({ anchor, anew: true })
            .catch((error) => this.view.error(error).then(() => null));
        if (!drawn) {
            outlines.forEach((outline, i) => {
                outline.state = states[i];
            });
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
        const result = this._queue.then(work);
        const queue = result.catch(() => {}).then(() => {
            if (queue === this._queue) {
                viewport().removeAttribute('aria-busy');
            }
        });
        this._queue = queue;
        viewport().setAttribute('aria-busy', 'true');
        return result;
    }
}

export const viewer = new Viewer();
