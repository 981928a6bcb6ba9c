// The blocks of a graph, and which of them are open.

import { Block, dominantIn, totalSize } from './block.js';
import { buildTree } from './block-tree.js';
import { Overview } from './overview.js';
import { groupPorts } from './ports.js';
import { intoRuns } from './runs.js';
import { findScopes } from './scopes.js';
import { Wiring, valuesIn } from './wiring.js';

const outlines = new WeakMap();

const idsOf = (blocks) => blocks.map(({ id }) => id);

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
        after._state = before._state;
        // Renaming a node should not move it to another block, which would take a new layout.
        const isInPlace = (node, i) => {
            const { index, outputNames: [output] } = graph.nodes[i];
            const writesSame = output && output === node.outputNames[0];
            return index === node.index && (writesSame || successor(node) === graph.nodes[i]);
        };
        if (before.grouped && graph.nodes.length === earlier.nodes.length && earlier.nodes.every(isInPlace)) {
            const byIndex = [];
            graph.nodes.forEach((node) => {
                byIndex[node.index] = node;
            });
            after._root = before.root.map(({ index }) => byIndex[index]);
        }
    }

    constructor(graph) {
        this.graph = graph;
        // With signatures, the ports on show are not the graph's own.
        const shown = (ports) =>
            graph.signatures?.length ? [] : (ports ?? []).filter(({ visible }) => visible !== false);
        /** The ports, and the blocks of their families. */
        this.inputs = groupPorts(shown(graph.inputs), 'input');
        this.outputs = groupPorts(shown(graph.outputs), 'output');
    }

    /**
     * Replaced on every change. `open` has the ids of the open blocks, and `borrowed` those of them that were
     * opened only to show a search result.
     */
    get state() {
        if (!this._state) {
            const { root } = this;
            const open = this._startsFlat ? [] : this._overview.choose(root);
            this._state = { grouped: !this._startsFlat, open: new Set(idsOf(open)), borrowed: [] };
        }
        return this._state;
    }

    set state(state) {
        this._state = state;
    }

    get grouped() {
        return this.state.grouped;
    }

    toggleGrouping() {
        this.state = { ...this.state, grouped: !this.grouped };
    }

    isOpen(block) {
        return this.state.open.has(block.id);
    }

    setOpen(block, opening) {
        const open = new Set([...this.state.open, block.id, ...idsOf(dominantIn(block))]);
        if (!opening) {
            open.delete(block.id);
        }
        // What the user has worked in stays open.
        this.state = { ...this.state, open, borrowed: [] };
    }

    closeAll() {
        this.state = { ...this.state, open: new Set(), borrowed: [] };
    }

    /** Open the blocks around `members`, which are nodes or ports, until the next call. */
    borrow(members) {
        const kept = new Set(this.state.open);
        this.state.borrowed.forEach((id) => kept.delete(id));
        const borrowed = idsOf(members.flatMap((member) => this.around(member))).filter((id) => !kept.has(id));
        this.state = { ...this.state, open: new Set([...kept, ...borrowed]), borrowed };
    }

    get wiring() {
        return this._wiring ??= new Wiring(this.graph);
    }

    get _scopes() {
        return this._scopesOf ??= findScopes(this.wiring);
    }

    /** The whole scope of a node, such as `model/layers.0/mlp`; '' if it has none. */
    scopeOf(node) {
        return this._scopes.get(node)?.join('/') ?? '';
    }

    get hasScopes() {
        return this._hasScopes ??= [...this._scopes.values()].some(({ length }) => length > 0);
    }

    get _overview() {
        return new Overview(this.wiring, this.inputs.length + this.outputs.length);
    }

    /** The block that holds all the nodes. */
    get root() {
        if (!this._root) {
            const root = this._root = buildTree(this.wiring, this._scopes);
            const portCount = totalSize([...this.inputs, ...this.outputs]);
            this._startsFlat = new Overview(this.wiring, portCount).suitsFlat(root);
            this._overview.shorten(root);
            // Someone who asks for the blocks of a small graph without scopes should get some.
            if (this._startsFlat && root.size > 3 && !root.children.some((child) => child instanceof Block)) {
                root.children = intoRuns('', root.children, Math.floor(Math.sqrt(root.size)));
            }
        }
        return this._root;
    }

    /** All that is drawn outside any block, in running order. */
    get items() {
        return [...this.inputs, ...this.root.children, ...this.outputs];
    }

    /** All the blocks, each before those inside it. */
    get blocks() {
        const blocksIn = (items) =>
            items.flatMap((item) => item instanceof Block ? [item, ...blocksIn(item.children)] : []);
        return this._blocks ??= blocksIn(this.items);
    }

    get _parents() {
        return this._parentOf ??= new Map(this.blocks.flatMap((block) => block.children.map((item) => [item, block])));
    }

    /** The blocks around a node or port, outermost first. */
    around(member) {
        const blocks = [];
        for (let block = this._parents.get(member); block; block = this._parents.get(block)) {
            blocks.unshift(block);
        }
        return blocks;
    }

    /** The closed block that is drawn in place of a node or port, if there is one. */
    hiding(member) {
        return this.grouped ? this.around(member).find((block) => !this.isOpen(block)) : undefined;
    }

    /** The node or input that a value comes from, and the nodes and outputs that it goes to. */
    endsOf({ name }) {
        const { producers, consumers } = this.wiring;
        const carrying = (ports) =>
            (ports ?? []).filter((port) => valuesIn([port]).some((value) => value.name === name));
        return {
            from: producers.get(name) ?? carrying(this.graph.inputs)[0],
            to: [...consumers.get(name) ?? [], ...carrying(this.graph.outputs)],
        };
    }

    /** The nodes and ports that must be drawn for a node, block, port, value or weight's argument to be. */
    holdersOf(item) {
        if (this.wiring.reads.has(item) || this._parents.has(item) || item instanceof Block) {
            return [item];
        }
        if (Array.isArray(item.value)) {
            const readers = this.wiring.consumers.get(item.value[0]?.name) ?? [];
            return [...readers].filter((node) => node.inputs.includes(item));
        }
        const { from, to } = this.endsOf(item);
        // An input or output is best shown by itself: its first reader, or its writer, may be far away.
        const port = [from, to.at(-1)].find((end) => end && !this.wiring.reads.has(end));
        return port ? [port] : [from, to[0]].filter(Boolean);
    }
}
