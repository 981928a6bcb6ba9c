// Equal blocks in a row, such as the layers of a transformer, as one block.

import { Block } from './block.js';
import { bounded } from './runs.js';
import { elementCount } from './wiring.js';

const MIN_REPEATS = 3;
// Smaller constants are shapes, axes and the like.
const MIN_WEIGHT_ELEMENTS = 16;
// An exporter computes what all layers share, such as a mask, in the first, and so that has a few more nodes.
const MIN_SHARED = { operators: 0.85, weights: 0.95 };

/** A label without its numbers. torch adds `_1`, `_2` to a module that is called again. */
const stemOf = ({ label }) => label.replace(/(?<=\d)_\d+$/, '').replace(/\d+/g, '#');

/** What a block is made of: its nodes by operator, and the elements of its weights by their type and reader. */
const describe = (block, wiring) => {
    const [operators, weights] = [new Map(), new Map()];
    const add = (tally, key, amount) => tally.set(key, (tally.get(key) ?? 0) + amount);
    for (const node of block.members()) {
        add(operators, node.type.name, 1);
        for (const { initializer } of wiring.reads.get(node)) {
            if (initializer && elementCount(initializer) >= MIN_WEIGHT_ELEMENTS) {
                add(weights, `${node.type.name} ${initializer.type}`, elementCount(initializer));
            }
        }
    }
    return { operators, weights };
};

const sum = (numbers) => [...numbers].reduce((total, number) => total + number, 0);

const isAlike = (one, other) => Object.entries(MIN_SHARED).every(([part, share]) => {
    const shared = sum(Array.from(one[part], ([key, amount]) => Math.min(amount, other[part].get(key) ?? 0)));
    return shared >= share * Math.max(sum(one[part].values()), sum(other[part].values()));
});

/** `layers.0–29` for the labels `layers.0` and `layers.29`. */
const rangeLabel = (first, last) => {
    const start = first.replace(/\d+$/, '');
    const end = last.slice(start.length);
    return last.startsWith(start) && /^\d+$/.test(end) ? `${first}\u2013${end}` : `${first} \u2013 ${last}`;
};

const repeatOf = (blocks) => {
    const [first, last] = [blocks[0], blocks.at(-1)];
    const id = `${first.id}//repeated`;
    const [label, name] = [rangeLabel(first.label, last.label), rangeLabel(first.name, last.name)];
    return new Block({ id, kind: 'repeat', label, name, times: blocks.length, children: bounded(id, blocks) });
};

/** Replace each row of numbered blocks that have nearly the same operators and weights by one. */
export const foldRepeats = (items, wiring) => {
    const descriptions = new Map();
    const described = (block) => descriptions.get(block) ?? descriptions.set(block, describe(block, wiring)).get(block);
    const continues = (first, item) => first instanceof Block && item instanceof Block &&
        stemOf(first) === stemOf(item) && isAlike(described(first), described(item));
    const rows = [];
    for (const item of items) {
        if (continues(rows.at(-1)?.[0], item)) {
            rows.at(-1).push(item);
        } else {
            rows.push([item]);
        }
    }
    return rows.flatMap((row) => row.length < MIN_REPEATS ? row : repeatOf(row));
};
