// The module of the original program that each node came from.

import { LIST_ITEM, MAX_DEPTH, TORCH_NO_MODULE, TORCH_SCOPES } from '../pzkm-scopes.js';

export const commonStart = (one, other) => {
    const length = one.findIndex((part, i) => part !== other[i]);
    return length < 0 ? one : one.slice(0, length);
};

/** The scope that a node's metadata or name states, as `module_path` of pzkm/_graph/modules.py gives it. */
export const statedScope = (node, wiring) => {
    const recorded = node.metadata?.find?.(({ name }) => name === TORCH_SCOPES);
    if (!recorded) {
        const name = String(node.name || wiring.writes.get(node)[0]?.name || '');
        return name.split('/').slice(0, -1).filter(Boolean).slice(0, MAX_DEPTH);
    }
    const listed = (String(recorded.value).match(LIST_ITEM) ?? []).slice(0, -1).map((item) => item.slice(1, -1));
    const paths = listed.filter((path) => path && path !== TORCH_NO_MODULE).slice(0, MAX_DEPTH);
    return paths.map((path, i) => path.startsWith(`${paths[i - 1]}.`) ? path.slice(paths[i - 1].length + 1) : path);
};

/** The scope that a weight's name tells, up to its layer's number: `encoder`, `layer.0`. Empty if it tells none. */
const scopeOfWeight = ({ name }) => {
    const modules = String(name).split(/\.(?!\d+\.)/, MAX_DEPTH + 1).slice(0, -1);
    return modules.slice(0, Math.max(1, modules.findIndex((module) => /\.\d+$/.test(module)) + 1));
};

/**
 * Older exporters name only some weights by their module, as in `encoder.layer.0.output.dense.bias`. The nodes
 * between two scopes stay in the first, up to one that reads a matrix, which begins the second.
 */
const scopesFromWeights = (order, wiring) => {
    const weightsOf = (node) => wiring.reads.get(node).filter(({ initializer }) => initializer);
    const isMatrix = ({ initializer }) => initializer.type?.shape?.dimensions?.length > 1;
    const scopes = new Map(order.map((node) => [node, []]));
    let [current, between] = [[], []];
    for (const node of order) {
        between.push(node);
        const next = weightsOf(node).map(scopeOfWeight).find((scope) => scope.length > 0);
        if (next) {
            const start = between.findIndex((other) => other === node || weightsOf(other).some(isMatrix));
            between.forEach((other, i) => scopes.set(other, i < start ? current : next));
            [current, between] = [next, []];
        }
    }
    return scopes;
};

/** Each node's scope as a list of names, in running order. */
export const findScopes = (wiring) => {
    const order = wiring.sorted();
    const scopes = new Map(order.map((node) => [node, statedScope(node, wiring)]));
    if (order.every((node) => scopes.get(node).length === 0)) {
        return scopesFromWeights(order, wiring);
    }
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
