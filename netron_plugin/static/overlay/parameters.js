// Counting parameters as `pzkm info` does, by the rule in pzkm/_core/packed_weights.py.

import { PACKED_WEIGHT_INPUT, TRAITS } from '../pzkm-traits.js';
import { elementCount } from './wiring.js';

/** The parameters in those weights of a node whose elements are not one each. */
const unpackedCounts = ({ type, inputs, attributes }) => {
    const tensors = inputs.map(({ value }) => value[0]?.initializer);
    const number = (name) => Number(attributes.find((attribute) => attribute.name === name)?.value ?? 0);
    const counts = new Map(tensors.slice(2, 5).map((tensor) => [tensor, 0])); // scales, zero points and groups
    const weight = tensors[PACKED_WEIGHT_INPUT.get(type.name)];
    if (TRAITS.get(type.name).includes('PRODUCT')) {
        counts.set(weight, number('K') * number('N'));
    } else if (weight?.type?.dataType === 'uint8') {
        counts.set(weight, elementCount(weight) * 8 / (number('bits') || 4));
    }
    return counts;
};

/** The number of parameters in the weights that `nodes` read. One that they share counts once. */
export const countParameters = (nodes, { reads }) => {
    const counts = new Map();
    for (const node of nodes) {
        const unpacked = PACKED_WEIGHT_INPUT.has(node.type.name) ? unpackedCounts(node) : null;
        for (const { initializer } of reads.get(node)) {
            if (initializer) {
                counts.set(initializer, unpacked?.get(initializer) ?? elementCount(initializer));
            }
        }
    }
    return [...counts.values()].reduce((sum, count) => sum + count, 0);
};
