// What there is to draw of a graph whose nodes and ports are partly inside closed blocks.

import { Block } from './block.js';
import { countParameters } from './parameters.js';
import { valuesIn } from './wiring.js';

/** The values that cross the border of a block of nodes, and the number of parameters inside. */
const borderOf = (block, { reads, writes, producers, consumers }, graphOutputs) => {
    const inside = new Set(block.members());
    const [entering, leaving] = [new Set(), []];
    const isReadOutside = (name) => graphOutputs.has(name) || consumers.get(name)?.some((node) => !inside.has(node));
    for (const node of inside) {
        for (const value of reads.get(node)) {
            if (!value.initializer && !inside.has(producers.get(value.name))) {
                entering.add(value);
            }
        }
        for (const value of writes.get(node)) {
            if (isReadOutside(value.name)) {
                leaving.push(value);
            }
        }
    }
    return { entering: [...entering], leaving, parameters: countParameters(inside, { reads }) };
};

const borderOfPorts = (block) => {
    const values = valuesIn(block.members()).filter(({ initializer }) => !initializer);
    return block.kind === 'input' ? { entering: [], leaving: values } : { entering: values, leaving: [] };
};

/** Make a closed block pass for a node that reads and writes the values which cross its border. */
const asNode = (block, wiring, graphOutputs) => {
    const { entering, leaving, parameters } =
        block.holdsPorts ? borderOfPorts(block) : borderOf(block, wiring, graphOutputs);
    return Object.assign(block, {
        type: { name: 'Block' },
        inputs: [{ name: '', value: entering }],
        outputs: [{ name: '', value: leaving }],
        parameters,
    });
};

/**
 * `nodes` has the visible nodes and the closed blocks, and `frames` the open blocks. `inputs` and `outputs` are those
 * of `ports`, the graph or a signature, that are visible. `parents` gives the open block that any of these is in.
 */
export const project = (outline, ports) => {
    const { wiring } = outline;
    const graphOutputs = new Set(valuesIn(ports.outputs).map(({ name }) => name));
    const [nodes, frames, parents] = [[], [], new Map()];
    const visit = (item, parent) => {
        parents.set(item, parent);
        if (item instanceof Block && outline.isOpen(item)) {
            frames.push(item);
            item.children.forEach((child) => visit(child, item));
        } else if (item instanceof Block) {
            nodes.push(asNode(item, wiring, graphOutputs));
        } else if (wiring.reads.has(item)) {
            nodes.push(item);
        }
    };
    outline.items.forEach((item) => visit(item, null));
    const visible = (list) => ports === outline.graph ? list?.filter((port) => parents.has(port)) : list;
    return { nodes, frames, parents, inputs: visible(ports.inputs), outputs: visible(ports.outputs) };
};
