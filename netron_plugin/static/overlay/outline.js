// Which blocks of a graph are open.

import { Block, buildTree } from './block-tree.js';
import { Wiring } from './wiring.js';

const MAX_FLAT_NODES = 1000;
// A block that is this much of its parent would hide everything and tell nothing, so it opens with that.
const DOMINANT = 0.9;

const outlines = new WeakMap();

const dominantIds = (block) => block.children
    .filter((child) => child.size > DOMINANT * block.size)
    .flatMap((child) => [child.id, ...dominantIds(child)]);

export class Outline {

    static of(graph) {
        return outlines.get(graph) ?? outlines.set(graph, new Outline(graph)).get(graph);
    }

    /** Let the graph that `successor` gives for `earlier` carry on from its outline. */
    static carryOver(earlier, successor) {
        const before = outlines.get(earlier);
        const graph = before && successor(earlier);
        if (!graph) {
            return;
        }
        const after = Outline.of(graph);
        after.state = before.state;
        // Renaming a node should not move it to another block, which would take a new layout.
        const inPlace = (node, index) => successor(node) === graph.nodes[index];
        if (before.grouped && graph.nodes.length === earlier.nodes.length && earlier.nodes.every(inPlace)) {
            after._plant(before.root.map(successor));
        }
    }

    constructor(graph) {
        this.graph = graph;
        /**
         * Replaced on every change. `open` has the ids of the open blocks, once there are blocks, and
         * `borrowed` those of them that were opened only to show a search result.
         */
        this.state = { grouped: graph.nodes.length > MAX_FLAT_NODES, open: null, borrowed: [] };
    }

    get grouped() {
        return this.state.grouped;
    }

    toggleGrouping() {
        this.state = { ...this.state, grouped: !this.grouped };
    }

    isOpen(block) {
        return this._open.has(block.id);
    }

    setOpen(block, opening) {
        const open = new Set([...this._open, block.id, ...dominantIds(block)]);
        if (!opening) {
            open.delete(block.id);
        }
        // What the user has worked in stays open.
        this.state = { ...this.state, open, borrowed: [] };
    }

    /** Open the blocks around `nodes` until the next call. */
    borrow(nodes) {
        const kept = new Set(this._open);
        this.state.borrowed.forEach((id) => kept.delete(id));
        const borrowed = nodes.flatMap((node) => this.around(node)).map(({ id }) => id).filter((id) => !kept.has(id));
        this.state = { ...this.state, open: new Set([...kept, ...borrowed]), borrowed };
    }

    get _open() {
        return this.state.open ??= new Set(dominantIds(this.root));
    }

    get wiring() {
        return this._wiring ??= new Wiring(this.graph);
    }

    get root() {
        if (!this._root) {
            this._plant(buildTree(this.wiring));
        }
        return this._root;
    }

    _plant(root) {
        this._root = root;
        this._parents = new Map();
        const blocks = [root];
        for (const block of blocks) {
            for (const child of block.children) {
                this._parents.set(child, block);
                if (child instanceof Block) {
                    blocks.push(child);
                }
            }
        }
    }

    /** The blocks around a node, outermost first. */
    around(node) {
        const blocks = [];
        const { root } = this;
        for (let block = this._parents.get(node); block && block !== root; block = this._parents.get(block)) {
            blocks.unshift(block);
        }
        return blocks;
    }

    /** The closed block that is drawn in place of a node, if there is one. */
    hiding(node) {
        return this.grouped ? this.around(node).find((block) => !this.isOpen(block)) : undefined;
    }

    /** The nodes that must be drawn for a node, a value or a weight's port to be. */
    holdersOf(item) {
        const { reads, producers, consumers } = this.wiring;
        if (reads.has(item)) {
            return [item];
        }
        const value = Array.isArray(item.value) ? item.value[0] : item;
        const readers = [...consumers.get(value?.name) ?? []];
        if (value !== item) {
            return readers.filter((node) => node.inputs.includes(item));
        }
        return [producers.get(value.name), readers[0]].filter((node) => node);
    }
}
