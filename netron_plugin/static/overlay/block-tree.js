// Grouping a graph's nodes into nested blocks: by name scope, and by consecutive runs where that leaves too many.

// Layout time grows faster than the number of nodes, so no block has more children than this.
const MAX_CHILDREN = 100;
const MAX_RUN = 60;
// A scope this small takes less room drawn than closed.
const MIN_NODES = 3;
const MAX_SCOPE_DEPTH = 12;

export class Block {

    /** `id` is unique in the graph, and the same for the same scope after an edit. `children` are nodes and blocks. */
    constructor(id, label, children) {
        this.id = id;
        this.label = label;
        this.children = children;
        this.size = children.reduce((sum, child) => sum + sizeOf(child), 0);
    }

    *nodes() {
        for (const child of this.children) {
            yield* child instanceof Block ? child.nodes() : [child];
        }
    }
}

const sizeOf = (item) => item instanceof Block ? item.size : 1;

const commonStart = (one, other) => {
    const length = one.findIndex((part, i) => part !== other[i]);
    return length < 0 ? one : one.slice(0, length);
};

/** Each node's scope as a list of names. */
const findScopes = (order, wiring) => {
    const scopes = new Map(order.map((node) => {
        const name = String(node.name || wiring.writes.get(node)[0]?.name || '');
        return [node, name.split('/', MAX_SCOPE_DEPTH + 2).slice(0, -1).filter((part) => part)];
    }));
    // Exporters leave the nodes that they add themselves without a scope. Those that feed or lie within one belong to it.
    const named = new Map([...scopes].filter(([, scope]) => scope.length > 0));
    const upstream = new Map();
    for (const node of order.filter((node) => !named.has(node))) {
        const around = wiring.predecessors(node).map((other) => named.get(other) ?? upstream.get(other)).filter((scope) => scope);
        const fromInput = wiring.reads.get(node).some(({ name, initializer }) => !initializer && !wiring.producers.has(name));
        upstream.set(node, fromInput ? [] : around.length > 0 ? around.reduce(commonStart) : null);
    }
    for (const [node, before] of [...upstream].reverse()) {
        const after = wiring.successors(node).map((other) => scopes.get(other));
        scopes.set(node, after.length > 0 ? [...after, before ?? after[0]].reduce(commonStart) : []);
    }
    return scopes;
};

/** Split `items` into nested runs, so that `levels` levels hold them all. `first` counts the nodes before them. */
const intoRuns = (id, items, levels, first = 0) => {
    if (levels === 1) {
        return items;
    }
    const count = Math.min(Math.ceil(items.length ** (1 / levels)), Math.floor(items.length / 2) || 1);
    return Array.from({ length: count }, (_, i) => {
        const part = items.slice(Math.floor(i * items.length / count), Math.floor((i + 1) * items.length / count));
        const runId = `${id}\n${i}`;
        const run = new Block(runId, '', intoRuns(runId, part, levels - 1, first));
        const [start, end] = [part[0], part.at(-1)];
        const scoped = start instanceof Block && end instanceof Block;
        run.label = scoped ? `${start.label} \u2013 ${end.label}` : `nodes ${first + 1}\u2013${first + run.size}`;
        first += run.size;
        return run;
    });
};

const bounded = (id, items) =>
    items.length > MAX_CHILDREN ? intoRuns(id, items, Math.ceil(Math.log(items.length) / Math.log(MAX_RUN))) : items;

/** The children of the scope `id`, whose `nodes` share their first `depth` names. */
const group = (id, nodes, depth, scopes) => {
    const members = new Map();
    for (const node of nodes) {
        const key = scopes.get(node)[depth] ?? node;
        (members.get(key) ?? members.set(key, []).get(key)).push(node);
    }
    return [...members].flatMap(([key, inside]) => {
        if (inside.length < MIN_NODES) {
            return inside;
        }
        // Scopes that hold nothing but one other scope make one block.
        const shared = inside.map((node) => scopes.get(node)).reduce(commonStart);
        const label = [key, ...shared.slice(depth + 1)].join('/');
        const path = `${id}/${label}`;
        return new Block(path, label, bounded(path, group(path, inside, shared.length, scopes)));
    });
};

/** The block that holds a whole graph. */
export const buildTree = (wiring) => {
    const order = wiring.sorted();
    const items = group('', order, 0, findScopes(order, wiring));
    const plain = items.length > 1 && items.length <= MAX_CHILDREN && !items.some((item) => item instanceof Block);
    return new Block('', '', plain ? intoRuns('', items, 2) : bounded('', items));
};
