// Grouping a graph's nodes into nested blocks by their scopes.

import { Block, dominantIn } from './block.js';
import { foldRepeats } from './repeats.js';
import { bounded, closeLooseRuns } from './runs.js';
import { commonStart } from './scopes.js';

// A scope this small takes less room drawn than closed.
const MIN_NODES = 3;
// More nodes than this between the blocks of a scope would push those off the screen, so their runs are closed too.
const MAX_LOOSE = 20;
const MIN_LOOSE_RUN = 12;

const scopeBlock = (id, label, children) => {
    const [only] = children;
    if (children.length === 1 && only.kind === 'repeat') {
        return new Block({ ...only, id, label: `${label}/${only.label}` });
    }
    return new Block({ id, kind: 'scope', label, name: id, children: bounded(id, children) });
};

/** The nodes that depend on an input. The others, which only prepare weights, may stand anywhere in the order. */
const findActive = (order, wiring) => {
    const active = new Set();
    for (const node of order) {
        if (wiring.readsInput(node) || wiring.predecessors(node).some((other) => active.has(other))) {
            active.add(node);
        }
    }
    return active;
};

/** The node whose turn a scope takes: its middle one. */
const leaderOf = (nodes, active) => {
    const candidates = nodes.filter((node) => active.has(node));
    return candidates[candidates.length >> 1] ?? nodes[0];
};

/** The children of the scope `id`, whose `nodes` share their first `depth` names. */
const group = (id, nodes, depth, graph) => {
    const { scopes, wiring, active } = graph;
    const keyOf = (node) => scopes.get(node)[depth] ?? node;
    const members = Map.groupBy(nodes, keyOf);
    const leaders = new Set(Array.from(members.values(), (inside) => leaderOf(inside, active)));
    const items = nodes.flatMap((node) => {
        const key = keyOf(node);
        const inside = members.get(key);
        if (inside.length < MIN_NODES) {
            return node;
        }
        if (!leaders.has(node)) {
            return [];
        }
        // Scopes that hold nothing but one other scope make one block.
        const shared = inside.map((node) => scopes.get(node)).reduce(commonStart);
        const label = [key, ...shared.slice(depth + 1)].join('/');
        const path = `${id}/${label}`;
        return scopeBlock(path, label, group(path, inside, shared.length, graph));
    });
    const folded = foldRepeats(items, wiring);
    const loose = folded.filter((item) => !(item instanceof Block));
    return loose.length > MAX_LOOSE ? closeLooseRuns(id, folded, MIN_LOOSE_RUN, wiring) : folded;
};

/** The block that holds all the nodes of a graph. It may have any number of children. */
export const buildTree = (wiring, scopes) => {
    const order = [...scopes.keys()];
    const graph = { wiring, scopes, active: findActive(order, wiring) };
    const children = group('', order, 0, graph);
    const root = new Block({ id: '', kind: 'scope', label: '', children });
    // A frame around nearly the whole graph would tell nothing.
    for (const wrapper of dominantIn(root)) {
        root.children = root.children.flatMap((child) => child === wrapper ? wrapper.children : child);
    }
    return root;
};
