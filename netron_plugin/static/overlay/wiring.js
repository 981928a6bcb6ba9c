// What a node of any of Netron's formats reads and writes.

/** The values in a node's inputs or outputs. Ports with a type hold plain attributes. */
export const valuesIn = (ports) => {
    // This runs twice for each node after every edit, and `flatMap` takes several times as long.
    const values = [];
    for (const { type, value } of ports ?? []) {
        if ((!type || type.endsWith('*')) && Array.isArray(value)) {
            value.forEach((item) => item && (item.name || item.initializer) && values.push(item));
        }
    }
    return values;
};

/** The number of elements in a weight; 0 if that is unknown. */
export const elementCount = ({ type }) =>
    (type?.shape?.dimensions ?? []).reduce((product, length) => product * Number(length), 1) || 0;

const holdsGraphs = ({ type, value }) => value && (type === 'graph' || type === 'graph[]');

export const subgraphsOf = ({ attributes, blocks }) => attributes?.some(holdsGraphs) || blocks?.some(holdsGraphs)
    ? [...attributes ?? [], ...blocks ?? []].filter(holdsGraphs).flatMap(({ value }) => value)
    : [];

const writesOf = (node) =>
    valuesIn(node.chain?.at(-1)?.outputs?.length ? node.chain.at(-1).outputs : node.outputs);

const captures = new WeakMap();

/** The values that a subgraph reads and does not write: its weights, and tensors of the graphs around it. */
export const capturesOf = (graph) => {
    if (!captures.has(graph)) {
        const own = new Set([...valuesIn(graph.inputs), ...graph.nodes.flatMap(writesOf)].map(({ name }) => name));
        const used = [...graph.nodes.flatMap(readsOf), ...valuesIn(graph.outputs)];
        captures.set(graph, [...new Set(used)].filter(({ name }) => !own.has(name)));
    }
    return captures.get(graph);
};

/** The values that a node reads, with its weights and what its subgraphs capture. */
const readsOf = (node) => {
    const reads = valuesIn(node.inputs);
    node.controlDependencies?.forEach((value) => reads.push(value));
    subgraphsOf(node).forEach((graph) => capturesOf(graph).forEach((value) => reads.push(value)));
    return reads;
};

/** Who writes and who reads each value of a graph. */
export class Wiring {

    constructor(graph) {
        this.reads = new Map();
        this.writes = new Map();
        this.producers = new Map();
        this.consumers = new Map();
        for (const node of graph.nodes) {
            const [reads, writes] = [readsOf(node), writesOf(node)];
            this.reads.set(node, reads);
            this.writes.set(node, writes);
            for (const { name } of writes) {
                this.producers.set(name, node);
            }
            for (const { name } of reads) {
                const readers = this.consumers.get(name);
                if (!readers) {
                    this.consumers.set(name, [node]);
                } else if (readers.at(-1) !== node) {
                    readers.push(node);
                }
            }
        }
    }

    /** Whether a node reads a value that is neither a weight nor written in this graph. */
    readsInput(node) {
        return this.reads.get(node).some(({ name, initializer }) => !initializer && !this.producers.has(name));
    }

    predecessors(node) {
        const computed = this.reads.get(node).filter(({ initializer }) => !initializer);
        return computed.flatMap(({ name }) => this.producers.get(name) ?? []);
    }

    successors(node) {
        return this.writes.get(node).flatMap(({ name }) => this.consumers.get(name) ?? []);
    }

    /** The nodes in running order. A graph that is in that order keeps it, and a cycle is cut anywhere. */
    sorted() {
        const order = [];
        const seen = new Set();
        const enter = (node) => seen.add(node) && [node, this.predecessors(node).values()];
        for (const start of this.reads.keys()) {
            const stack = seen.has(start) ? [] : [enter(start)];
            while (stack.length > 0) {
                const [node, waiting] = stack.at(-1);
                const { done, value } = waiting.next();
                if (done) {
                    order.push(node);
                    stack.pop();
                } else if (!seen.has(value)) {
                    stack.push(enter(value));
                }
            }
        }
        return order;
    }
}
