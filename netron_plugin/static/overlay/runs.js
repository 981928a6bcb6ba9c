// Blocks of consecutive items, for where there are no scopes, or too many items side by side.

import { Block, totalSize } from './block.js';
import { elementCount } from './wiring.js';

// Layout time grows faster than the number of nodes, so no block has more children than this.
const MAX_CHILDREN = 100;
const MAX_RUN = 60;
// A node with a weight of this many elements, such as an embedding, is a layer of its own.
const LARGE_WEIGHT = 2 ** 22;

const runLabel = (items, position, kind) => {
    const scopes = items.filter((item) => item instanceof Block && item.name.startsWith('/'));
    if (scopes.length > 0) {
        return scopes.length > 1 ? `${scopes[0].label} \u2013 ${scopes.at(-1).label}` : `${scopes[0].label} \u2026`;
    }
    return `${kind === 'run' ? 'node' : kind}s ${position + 1}\u2013${position + totalSize(items)}`;
};

/** Split `items` into `count` runs of about the same length. `position` counts the nodes before them. */
export const intoRuns = (id, items, count, kind = 'run', position = 0) => Array.from({ length: count }, (_, i) => {
    const part = items.slice(Math.floor(i * items.length / count), Math.floor((i + 1) * items.length / count));
    const start = position;
    position += totalSize(part);
    if (part.length === 1) {
        return part[0];
    }
    const runId = `${id}//${i} of ${count}`;
    const label = runLabel(part, start, kind);
    return new Block({ id: runId, kind, label, children: bounded(runId, part, kind, start) });
});

/** The items as they are, or if they are too many for one block, in nested runs. */
export const bounded = (id, items, kind = 'run', position = 0) => {
    if (items.length <= MAX_CHILDREN) {
        return items;
    }
    const levels = Math.ceil(Math.log(items.length) / Math.log(MAX_RUN));
    return intoRuns(id, items, Math.ceil(items.length ** (1 / levels)), kind, position);
};

/** Close each run of at least `length` nodes that lies between the blocks of a scope. */
export const closeLooseRuns = (id, items, length, wiring) => {
    if (!items.some((item) => item instanceof Block)) {
        return items;
    }
    const isLarge = ({ initializer }) => initializer && elementCount(initializer) >= LARGE_WEIGHT;
    const stretches = [[]];
    for (const item of items) {
        if (item instanceof Block || wiring.reads.get(item).some(isLarge)) {
            stretches.push([item], []);
        } else {
            stretches.at(-1).push(item);
        }
    }
    return stretches.flatMap((run, i) => {
        if (run.length < length) {
            return run;
        }
        const runId = `${id}//${length} or more at ${i}`;
        const label = `${run[0].type.name} \u2026 ${run.at(-1).type.name}`;
        return new Block({ id: runId, kind: 'run', label, children: bounded(runId, run) });
    });
};
