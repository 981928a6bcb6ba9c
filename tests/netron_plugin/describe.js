// node describe.js NETRON_FOLDER < paths.json
// Opens each file as Netron does, and prints everything that its drawing and sidebars can show, as JSON.

import { readFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { pathToFileURL } from 'node:url';

const folder = process.argv[2];
const load = (id) => import(pathToFileURL(join(folder, `${id}.js`)));
const { BinaryStream, Tensor } = await load('base');
const { Formatter, ModelFactoryService, Quantization } = await load('view');

const streamOf = async (path) => new BinaryStream(new Uint8Array(await readFile(path)));
const host = { type: 'Test', require: load, asset: (file) => readFile(join(folder, file), 'utf-8'), event() {} };
const service = new ModelFactoryService(host);

const entries = (list) => Object.fromEntries((list ?? []).map(({ name, value }) => [name, value]));
const all = (list, describe) => Promise.all((list ?? []).map(describe));

const describeType = (type) =>
    type && { text: String(type), layout: type.layout || null, denotation: type.denotation || null };

const valuesOf = async (tensor) => {
    try {
        if (!tensor.peek()) {
            await tensor.read();
        }
        const decoder = new Tensor(tensor);
        return decoder.empty ? null : decoder.toString().replace(/\n */g, '');
    } catch (error) {
        return `error: ${error.message}`;
    }
};

const describeTensor = async (tensor) => tensor && {
    name: tensor.name,
    category: tensor.category,
    type: describeType(tensor.type),
    location: tensor.location || null,
    description: tensor.description || null,
    metadata: entries(tensor.metadata),
    values: await valuesOf(tensor),
    drawn: Formatter.tensor(tensor),
};

const describeValue = async (value) => {
    await value.prepare?.();
    return {
        name: value.name,
        type: describeType(value.type),
        description: value.description || null,
        metadata: entries(value.metadata),
        quantization: value.quantization && String(new Quantization(value.quantization)),
        initializer: await describeTensor(value.initializer),
    };
};

const describePorts = (ports) =>
    all(ports, async ({ name, value }) => ({ name, value: await all(value, describeValue) }));

const describeAttribute = async ({ name, type, value, description, visible }) => {
    const describe = { graph: describeGraph, tensor: describeTensor }[type?.replace('[]', '')];
    return {
        name,
        type: type ?? null,
        description: description || null,
        visible: visible !== false,
        value: describe ? await all([value].flat(), describe) : new Formatter(value, type).toString(),
    };
};

const describeOperator = ({ name, identifier, module, version, category, description, type }) =>
    ({ name: identifier || name, module, version, category, type, description: description?.slice(0, 80) || null });

const describeNode = async (node) => ({
    name: node.name,
    type: describeOperator(node.type),
    description: node.description || null,
    metadata: entries(node.metadata),
    inputs: await describePorts(node.inputs),
    outputs: await describePorts(node.outputs),
    attributes: await all(node.attributes, describeAttribute),
    chain: await all(node.chain, describeNode),
});

const describeGraph = async (graph) => graph && {
    name: graph.name,
    description: graph.description || null,
    metadata: entries(graph.metadata),
    inputs: await describePorts(graph.inputs),
    outputs: await describePorts(graph.outputs),
    attributes: await all(graph.attributes, describeAttribute),
    nodes: await all(graph.nodes, describeNode),
};

const describeFile = async (path) => {
    const model = await service.open({
        identifier: basename(path),
        stream: await streamOf(path),
        require: load,
        asset: host.asset,
        fetch: (file) => streamOf(join(dirname(path), file)),
        error() {},
    });
    const fields = ['format', 'producer', 'name', 'version', 'description', 'domain', 'imports', 'source'];
    return {
        ...Object.fromEntries(fields.map((field) => [field, model[field] || null])),
        metadata: entries(model.metadata),
        graphs: await all(model.modules, describeGraph),
        functions: await all(model.functions, describeGraph),
    };
};

for (const path of await json(process.stdin)) {
    const description = await describeFile(path).catch(({ message, cause }) =>
        ({ error: message, unexpected: cause && !cause.name.includes('PzkM') ? cause.stack : null }));
    console.log(JSON.stringify(description));
}
