// Files of the first generation, whose layers are Arm NN's. docs/format.md lists their quirks.

import { decodeAttribute } from './pzkm-2021-attributes.js';
import { damaged, quoted } from './pzkm-error.js';
import { Graph } from './pzkm-graph.js';
import { loadCatalogue } from './pzkm-operators.js';
import { DataLayout } from './pzkm-schema.js';
import { createTensor } from './pzkm-tensor.js';
import { typeOfTensor } from './pzkm-types.js';
import { Value } from './pzkm-value.js';

const unquoted = (text) => (text ?? '').replace(/^"(.*)"$/s, '$1');

const createNode = (context, graph, layer, index, valueOf) => {
    const name = unquoted(layer.type);
    const connect = (connection, position) =>
        ({ name: unquoted(connection.name) || String(position), value: [valueOf(connection.tensor_id)] });
    const attributes = (layer.attrs?.buffer ?? []).filter(({ buffer }) => buffer?.length).map((record) => {
        const key = unquoted(record.key);
        return { name: key, ...decodeAttribute(key, record, context.Decoder) };
    });
    return {
        graph,
        index,
        name: layer.name ?? '',
        type: { name, category: context.catalogue.get(name)?.[0].category },
        inputs: layer.input_id.map(connect),
        outputs: layer.output_id.map(connect),
        attributes,
        outputNames: layer.output_id.map(({ tensor_id }) => valueOf(tensor_id).name),
    };
};

/** The values by id. Netron joins edges by name, and hides what follows a line break in one. */
const createValues = (context, tensors) => {
    const values = new Map();
    const names = new Set(['']);
    for (const tensor of tensors) {
        if (values.has(tensor.id)) {
            throw damaged(`tensor ${quoted(tensor.name ?? '')} repeats id ${tensor.id}`);
        }
        const name = tensor.name || `tensor_${tensor.id}`;
        const value = new Value(names.has(name) ? `${name}\n${tensor.id}` : name);
        names.add(name);
        value.initializer = tensor.weights?.buffer?.length ? createTensor(context, tensor, 'Initializer') : null;
        value.type = value.initializer?.type ?? typeOfTensor(tensor);
        value.type.denotation = Object.keys(DataLayout).find((key) => DataLayout[key] === tensor.data_layout);
        values.set(tensor.id, value);
    }
    return values;
};

export const loadFirstGeneration = async (context, netron) => {
    const record = context.file.model;
    context.catalogue = await loadCatalogue(netron, 'armnn-metadata.json');
    const values = createValues(context, record.tensor_buffer);
    const valueOf = (id) => {
        if (!values.has(id)) {
            throw damaged(`the graph refers to tensor ${id}, which does not exist`);
        }
        return values.get(id);
    };
    const graph = new Graph(context, null, [], 'main');
    const port = (id) => ({ graph, name: valueOf(id).name.split('\n')[0], value: [valueOf(id)] });
    graph.name = record.model_name ?? '';
    graph.inputs = record.model_runtime_input_id.map(port);
    graph.outputs = record.model_runtime_output_id.map(port);
    graph.nodes = record.layer_buffer.map((layer, index) => createNode(context, graph, layer, index, valueOf));
    return { modules: [graph] };
};
