// What there is to draw of a graph whose nodes are partly inside closed blocks.

import { Block } from './block-tree.js';
import { valuesIn } from './wiring.js';

// A model that exposes every tensor has as many outputs as nodes. Beyond this, ports too go inside their blocks.
const MAX_PORTS = 100;

const countElements = ({ type }) =>
    (type?.shape?.dimensions ?? []).reduce((product, length) => product * Number(length), 1) || 0;

const namesIn = (ports) => new Set(valuesIn(ports).map(({ name }) => name));

/** The distinct values that `lists` has for the nodes. */
const union = (nodes, lists) => {
    const values = new Set();
    nodes.forEach((node) => lists.get(node).forEach((value) => values.add(value)));
    return [...values];
};

/** For each port that only the nodes of one closed block use, that block. */
const hidePorts = (outline, ports, usersOf) => new Map((ports.length > MAX_PORTS ? ports : []).flatMap((port) => {
    const users = valuesIn([port]).flatMap(({ name }) => usersOf(name));
    const [block, ...others] = new Set(users.map((node) => outline.hiding(node)));
    return block && others.length === 0 ? [[port, block]] : [];
}));

/** Make a closed block pass for a node that has the values crossing its border, and give it its `counts`. */
const standIn = (block, { reads, writes, producers, consumers }, hiddenInputs, drawnOutputs) => {
    const nodes = [...block.nodes()];
    const inside = new Set(nodes);
    const [read, written] = [union(nodes, reads), union(nodes, writes)];
    const enters = ({ name, initializer }) =>
        !initializer && !inside.has(producers.get(name)) && !hiddenInputs.has(name);
    const leaves = ({ name }) =>
        drawnOutputs.has(name) || [...consumers.get(name) ?? []].some((node) => !inside.has(node));
    const weights = new Set(read.map(({ initializer }) => initializer).filter((tensor) => tensor));
    return Object.assign(block, {
        type: { name: 'Block' },
        inputs: [{ name: '', value: read.filter(enters) }],
        outputs: [{ name: '', value: written.filter(leaves) }],
        counts: { node: block.size, parameter: [...weights].reduce((sum, tensor) => sum + countElements(tensor), 0) },
    });
};

/**
 * `items` lists each visible node or closed block with the open block that it is in, and `frames` does so
 * for the open blocks. `inputs` and `outputs` are those of `ports`, the graph or a signature, that are visible.
 */
export const project = (outline, ports) => {
    const { wiring } = outline;
    const hidden = {
        input: hidePorts(outline, ports.inputs ?? [], (name) => [...wiring.consumers.get(name) ?? []]),
        output: hidePorts(outline, ports.outputs ?? [], (name) => wiring.producers.get(name) ?? []),
    };
    const inputs = ports.inputs?.filter((port) => !hidden.input.has(port));
    const outputs = ports.outputs?.filter((port) => !hidden.output.has(port));
    const [hiddenInputs, drawnOutputs] = [namesIn([...hidden.input.keys()]), namesIn(outputs)];
    const items = [];
    const frames = [];
    const visit = (block, parent) => {
        for (const child of block.children) {
            if (!(child instanceof Block)) {
                items.push({ node: child, parent });
            } else if (outline.isOpen(child)) {
                frames.push({ block: child, parent });
                visit(child, child);
            } else {
                items.push({ node: standIn(child, wiring, hiddenInputs, drawnOutputs), parent });
            }
        }
    };
    visit(outline.root, null);
    for (const [noun, blocks] of Object.entries(hidden)) {
        blocks.forEach(({ counts }) => {
            counts[noun] = (counts[noun] ?? 0) + 1;
        });
    }
    return { items, frames, inputs, outputs };
};
