// Which blocks of a graph are open, and so what there is to draw.

import { Block, buildTree } from './block-tree.js';
import { Wiring, valuesIn } from './wiring.js';

const MAX_FLAT_NODES = 1000;

const outlines = new WeakMap();

export class Outline {

    static of(graph) {
        return outlines.get(graph) ?? outlines.set(graph, new Outline(graph)).get(graph);
    }

    constructor(graph) {
        this.graph = graph;
        this.grouped = graph.nodes.length > MAX_FLAT_NODES;
        /** The ids of the open blocks. */
        this.open = new Set();
        /** Those of them that were opened only to show a search result. */
        this.borrowed = new Set();
    }

    /** Carry on from the outline of the same graph before an edit. */
    inherit(earlier) {
        Object.assign(this, { grouped: earlier.grouped, open: earlier.open, borrowed: earlier.borrowed });
        this._started = earlier._started;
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

    /** Keep the blocks of `earlier`, whose graph has the same nodes in the same order, though their names may differ. */
    keepBlocks(earlier) {
        const nodes = new Map(earlier.graph.nodes.map((node, index) => [node, this.graph.nodes[index]]));
        const copy = (item) => item instanceof Block ? new Block(item.id, item.label, item.children.map(copy)) : nodes.get(item);
        this._plant(copy(earlier.root));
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
        // A block that is nearly the whole graph would hide everything and tell nothing.
        if (!this._started) {
            this._started = true;
            root.children.filter((child) => child.size > 0.9 * root.size).forEach(({ id }) => this.open.add(id));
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
        return this.grouped ? this.around(node).find(({ id }) => !this.open.has(id)) : undefined;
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

    /** The number of elements in the weights that a block's nodes read. */
    parameters(block) {
        const weights = new Set();
        for (const node of block.nodes()) {
            this.wiring.reads.get(node).forEach(({ initializer }) => initializer && weights.add(initializer));
        }
        const count = ({ type }) => (type?.shape?.dimensions ?? []).reduce((product, length) => product * Number(length), 1) || 0;
        return [...weights].reduce((sum, tensor) => sum + count(tensor), 0);
    }

    /**
     * What to draw: `items` lists each visible node or closed block with the open block that it is in, and
     * `frames` does so for the open blocks. A closed block comes as a node that has the values crossing its border.
     */
    project() {
        const items = [];
        const frames = [];
        const outputs = new Set(valuesIn(this.graph.outputs).map(({ name }) => name));
        const visit = (block, parent) => {
            for (const child of block.children) {
                if (child instanceof Block && this.open.has(child.id)) {
                    frames.push({ block: child, parent });
                    visit(child, child);
                } else {
                    items.push({ node: child instanceof Block ? this._standIn(child, outputs) : child, parent });
                }
            }
        };
        visit(this.root, null);
        return { items, frames };
    }

    _standIn(block, outputs) {
        const { reads, writes, producers, consumers } = this.wiring;
        const inside = new Set(block.nodes());
        const enters = ({ name, initializer }) => !initializer && !inside.has(producers.get(name));
        const leaves = ({ name }) => outputs.has(name) || [...consumers.get(name) ?? []].some((node) => !inside.has(node));
        const crossing = (values, test) => [{ name: '', value: [...new Set([...inside].flatMap((node) => values.get(node)))].filter(test) }];
        return Object.assign(block, {
            name: block.id.includes('\n') ? block.label : block.id,
            type: { name: 'Block' },
            inputs: crossing(reads, enters),
            outputs: crossing(writes, leaves),
        });
    }
}
