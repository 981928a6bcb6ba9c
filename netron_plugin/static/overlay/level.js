// The layout of what lies directly in one open block, or in the graph itself. An open block inside it is one box.

import { Graph } from '../grapher.js';
import { layOutColumn } from './column.js';
import { layOutDense } from './dense.js';

// An edge that crosses a block's border passes through a gate: a tiny box at the start or the end of the level.
const GATE = { width: 1, height: 1 };
const FRAME_MARGIN = 36;
const [FIRST, LAST] = [-1, 2 ** 30];
const WEIGHTS = { loose: 1, edge: 4, gate: 1000 };

export class Level extends Graph {

    /** `frame` is the open block, or null. `options` are those of Netron's view. */
    constructor(frame, options) {
        super(false);
        this.frame = frame;
        this.options = options;
        /** The box of each drawn node or frame. */
        this.boxes = new Map();
        /** Where the level's own origin is in the drawing. */
        this.offset = { x: 0, y: 0 };
        this._entries = new Map();
        this._exits = new Map();
    }

    boxOf(drawn) {
        return this._find(this.boxes, drawn, this.boxes.size);
    }

    /** The gate through which edges from `source` come in. */
    entryOf(source) {
        return this._find(this._entries, source, FIRST);
    }

    /** The gate through which edges leave. `end` is the source or the target that they share. */
    exitOf(end) {
        return this._find(this._exits, end, LAST);
    }

    /** The edge between two boxes, which all the drawing's edges that go that way share. */
    link(from, to, weight = WEIGHTS.edge) {
        this.setEdge({ v: from.name, w: to.name, from, to, weight, level: this });
        return this.edge(from.name, to.name).label;
    }

    /** Position the boxes and links, once every frame among them has its size. Returns Netron's status. */
    arrange(worker) {
        for (const [{ width, height, heading }, box] of this.boxes) {
            // The heading of a frame sits on its border, and edges need room to turn towards it.
            Object.assign(box, { width, height: height + (heading ? FRAME_MARGIN : 0) });
        }
        if (this.frame?.block.kind === 'repeat' || this.frame?.block.holdsPorts) {
            layOutColumn(this);
            return '';
        }
        this._pin(this._entries, 'to', (end, box, weight) => this.link(end, box, weight), FIRST - 1);
        this._pin(this._exits, 'from', (end, box, weight) => this.link(box, end, weight), LAST + 1);
        return layOutDense(this, () => this.layout(worker));
    }

    /** Keep gates at their end of the level: tie them tightly to one box there, and every loose end slackly. */
    _pin(gates, side, link, order) {
        if (gates.size === 0) {
            return;
        }
        const joined = new Set(Array.from(this.edges.values(), ({ label }) => label[side]));
        const end = this._add(order);
        gates.forEach((gate) => link(end, gate, WEIGHTS.gate));
        for (const box of this.boxes.values()) {
            if (!joined.has(box)) {
                link(end, box, WEIGHTS.loose).minlen = 2;
            }
        }
    }

    _find(boxes, key, order) {
        return boxes.get(key) ?? boxes.set(key, this._add(order)).get(key);
    }

    _add(order) {
        const box = { ...GATE, name: String(this.nodes.size), order, layout() {} };
        this.setNode(box);
        return box;
    }
}
