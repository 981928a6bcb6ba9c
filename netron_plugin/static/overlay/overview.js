// The first screen: choosing blocks, and which of them start open, so that the whole graph can be read at once.

import { Block, dominantIn } from './block.js';
import { closeLooseRuns, intoRuns } from './runs.js';

const MAX_ITEMS = 60;
const MAX_UNWIRED_NODES = 1000;
// A drawing must stay within the first limits, and is not opened beyond the second. Heights are estimates, in pixels.
const LEGIBLE = { items: MAX_ITEMS, height: 1100 };
const COMFORTABLE = { items: 24, height: 900 };
const MAX_FLAT_HEIGHT = 1400;
const HEIGHTS = { ports: 130, frame: 90, block: 76, node: 48, weight: 15 };
// Smaller scopes are details.
const MIN_OPEN_SHARE = 0.4;
const LOOSE_RUNS = [[12, COMFORTABLE], [6, COMFORTABLE], [3, LEGIBLE], [2, LEGIBLE]];
const RUN_COUNTS = [14, 12, 10, 8, 6, 4];

const visibleItems = (block, open) =>
    block.children.flatMap((child) => open.includes(child) ? visibleItems(child, open) : child);

/** The height of the longest path through `items`, which are in running order. */
const estimateHeight = (items, wiring) => {
    const bottoms = new Map();
    let height = 0;
    for (const item of items) {
        const nodes = item instanceof Block ? item.members() : [item];
        let top = 0;
        for (const node of nodes) {
            for (const { name } of wiring.reads.get(node)) {
                top = Math.max(top, bottoms.get(wiring.producers.get(name)) ?? 0);
            }
        }
        const weights = wiring.reads.get(item)?.filter(({ initializer }) => initializer).length;
        const bottom = top + (item instanceof Block ? HEIGHTS.block : HEIGHTS.node + weights * HEIGHTS.weight);
        nodes.forEach((node) => bottoms.set(node, bottom));
        height = Math.max(height, bottom);
    }
    return height + HEIGHTS.ports;
};

export class Overview {

    /** `portCount` is the number of items that the graph's inputs and outputs make. */
    constructor(wiring, portCount) {
        this._wiring = wiring;
        this._portCount = portCount;
    }

    _fits(root, open, limits) {
        const items = visibleItems(root, open);
        return this._portCount + items.length + open.length <= limits.items &&
            estimateHeight(items, this._wiring) + open.length * HEIGHTS.frame <= limits.height;
    }

    /** Whether a graph is better shown node by node: it is small, and either fits or has no scopes to go by. */
    suitsFlat(root) {
        // A file of weights alone, which Netron opens too, has no structure for blocks to show.
        if (this._wiring.producers.size === 0) {
            return root.size <= MAX_UNWIRED_NODES;
        }
        if (this._portCount + root.size > MAX_ITEMS) {
            return false;
        }
        const hasScopes = root.children.some((child) => child instanceof Block);
        return !hasScopes || estimateHeight(root.members(), this._wiring) <= MAX_FLAT_HEIGHT;
    }

    /** Close runs of the children of `root` until they fit: first of the nodes between blocks, then of anything. */
    shorten(root) {
        for (const [length, limits] of LOOSE_RUNS) {
            if (!this._fits(root, [], limits)) {
                root.children = closeLooseRuns('', root.children, length, this._wiring);
            }
        }
        const { children } = root;
        for (const count of RUN_COUNTS.filter((count) => count < children.length)) {
            if (!this._fits(root, [], LEGIBLE)) {
                root.children = intoRuns('', children, count);
            }
        }
    }

    /** The blocks that start open: the largest scopes, while there is room. */
    choose(root) {
        const open = [];
        const tried = new Set();
        const isCandidate = (item) =>
            item.kind === 'scope' && item.size >= MIN_OPEN_SHARE * root.size && !tried.has(item);
        for (;;) {
            const [largest] = visibleItems(root, open).filter(isCandidate).sort((a, b) => b.size - a.size);
            if (!largest) {
                return open;
            }
            tried.add(largest);
            const opened = [largest, ...dominantIn(largest)];
            if (this._fits(root, [...open, ...opened], COMFORTABLE)) {
                open.push(...opened);
            }
        }
    }
}
