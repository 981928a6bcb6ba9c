// Grouping a graph's nodes into nested blocks: by name scope, and by consecutive runs where that leaves too many.

// Layout time grows faster than the number of nodes, so no block has more children than this.
const MAX_CHILDREN = 100;
const MAX_RUN = 60;
// A scope this small takes less room drawn than closed.
const MIN_NODES = 3;
const MAX_SCOPE_DEPTH = 12;
// More nodes than this between the blocks of a scope would push those off the screen, so their runs are closed too.
const MAX_LOOSE = 20;
const MIN_LOOSE_RUN = 12;

export class Block {

    /**
     * `id` is unique in the graph, and the same for the same scope after an edit. `name` is the whole scope,
     * where there is one. `children` are nodes and blocks.
     */
    constructor(id, label, children, name = label) {
        this.id = id;
        this.label = label;
        this.name = name;
        this.children = children;
        this.size = children.reduce((sum, child) => sum + sizeOf(child), 0);
    }

    /** The same blocks around other nodes. */
    map(replace) {
        const children = this.children.map((child) => child instanceof Block ? child.map(replace) : replace(child));
        return new Block(this.id, this.label, children, this.name);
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
    // Exporters give no scope to the nodes that they add themselves. One that feeds or lies within a scope joins it.
    const named = new Map([...scopes].filter(([, scope]) => scope.length > 0));
    const upstream = new Map();
    for (const node of order.filter((node) => !named.has(node))) {
        const around = wiring.predecessors(node).map((other) => named.get(other) ?? upstream.get(other));
        const known = wiring.readsInput(node) ? [[]] : around.filter((scope) => scope);
        upstream.set(node, known.length > 0 ? known.reduce(commonStart) : null);
    }
    for (const [node, before] of [...upstream].reverse()) {
        const after = wiring.successors(node).map((other) => scopes.get(other));
        scopes.set(node, after.length > 0 ? [...after, before ?? after[0]].reduce(commonStart) : []);
    }
    return scopes;
};

const runLabel = (items, position) => {
    const [first, last] = [items[0], items.at(-1)];
    if ([first, last].every((item) => item instanceof Block && item.name === item.id)) {
        return `${first.label} \u2013 ${last.label}`;
    }
    const size = items.reduce((sum, item) => sum + sizeOf(item), 0);
    return `nodes ${position + 1}\u2013${position + size}`;
};

/** Split `items` into nested runs, so that `levels` levels hold them all. `position` counts the nodes before them. */
const intoRuns = (id, items, levels, position = 0) => {
    if (levels === 1) {
        return items;
    }
    const count = Math.min(Math.ceil(items.length ** (1 / levels)), Math.floor(items.length / 2) || 1);
    return Array.from({ length: count }, (_, i) => {
        const part = items.slice(Math.floor(i * items.length / count), Math.floor((i + 1) * items.length / count));
        const runId = `${id}//${i}`;
        const run = new Block(runId, runLabel(part, position), intoRuns(runId, part, levels - 1, position));
        position += run.size;
        return run;
    });
};

const bounded = (id, items) => {
    const levels = items.length > MAX_CHILDREN ? Math.ceil(Math.log(items.length) / Math.log(MAX_RUN)) : 1;
    return intoRuns(id, items, levels);
};

/** Close the long runs of nodes that lie between the blocks of a scope. `nodes` has all of the scope's, in order. */
const closeLooseRuns = (id, items, nodes) => {
    const loose = new Set(items.filter((item) => !(item instanceof Block)));
    if (loose.size <= MAX_LOOSE || loose.size === items.length) {
        return items;
    }
    const runs = [[]];
    for (const node of nodes) {
        if (loose.has(node)) {
            runs.at(-1).push(node);
        } else if (runs.at(-1).length > 0) {
            runs.push([]);
        }
    }
    const replacements = new Map();
    runs.filter((run) => run.length >= MIN_LOOSE_RUN).forEach((run, i) => {
        const runId = `${id}//between ${i}`;
        const label = `${run[0].type.name} \u2026 ${run.at(-1).type.name}`;
        run.forEach((node) => replacements.set(node, []));
        replacements.set(run[0], new Block(runId, label, bounded(runId, run)));
    });
    return items.flatMap((item) => replacements.get(item) ?? item);
};

/** The children of the scope `id`, whose `nodes` share their first `depth` names. */
const group = (id, nodes, depth, scopes) => {
    const members = new Map();
    for (const node of nodes) {
        const key = scopes.get(node)[depth] ?? node;
        (members.get(key) ?? members.set(key, []).get(key)).push(node);
    }
    const items = [...members].flatMap(([key, inside]) => {
        if (inside.length < MIN_NODES) {
            return inside;
        }
        // Scopes that hold nothing but one other scope make one block.
        const shared = inside.map((node) => scopes.get(node)).reduce(commonStart);
        const label = [key, ...shared.slice(depth + 1)].join('/');
        const path = `${id}/${label}`;
        return new Block(path, label, bounded(path, group(path, inside, shared.length, scopes)), path);
    });
    return closeLooseRuns(id, items, nodes);
};

/** The block that holds a whole graph. */
export const buildTree = (wiring) => {
    const order = wiring.sorted();
    const items = group('', order, 0, findScopes(order, wiring));
    // Someone who asks for the blocks of a small graph without scopes should get some.
    const plain = items.length > 1 && items.length <= MAX_CHILDREN && !items.some((item) => item instanceof Block);
    return new Block('', '', plain ? intoRuns('', items, 2) : bounded('', items));
};
