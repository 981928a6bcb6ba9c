// Files of the first generation, whose layers are Arm NN's. docs/format.md lists their quirks.

import { damaged, quoted } from './pzkm-error.js';
import { Graph } from './pzkm-graph.js';
import { loadCatalogue } from './pzkm-operators.js';
import { DataLayout } from './pzkm-schema.js';
import { createTensor } from './pzkm-tensor.js';
import { TensorType, typeOfTensor } from './pzkm-types.js';
import { Value } from './pzkm-value.js';

const unquoted = (text) => (text ?? '').replace(/^"(.*)"$/s, '$1');

const decodeAttribute = (context, { buffer, buffer_data }, declared) => {
    const numbers = (dataType, width) => {
        const type = new TensorType(dataType, [Math.floor(buffer.length / width)]);
        return new context.Decoder({ type, encoding: '<', values: buffer }).value;
    };
    const plain = (type, values) => values.length === 1 ? { type, value: values[0] } : { type: `${type}[]`, value: values };
    return plain('int32', numbers('int32', 4), buffer_data, declared);
};

const createNode = (context, graph, layer, index, valueOf) => {
    const name = unquoted(layer.type);
    const schema = context.catalogue.get(name)?.[0];
    const connect = (connection, position) =>
        ({ name: unquoted(connection.name) || String(position), value: [valueOf(connection.tensor_id)] });
    const attributes = (layer.attrs?.buffer ?? []).filter(({ buffer }) => buffer?.length).map((record) => {
        const key = unquoted(record.key);
        return { name: key, ...decodeAttribute(context, record, schema?.attributes?.find((known) => known.name === key)?.type) };
    });
    return {
        graph,
        index,
        name: layer.name ?? '',
        type: { name, category: schema?.category },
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
    const port = (id) => ({ name: valueOf(id).name.split('\n')[0], value: [valueOf(id)] });
    const graph = new Graph(context, null, [], 'main');
    graph.name = record.model_name ?? '';
    graph.inputs = record.model_runtime_input_id.map(port);
    graph.outputs = record.model_runtime_output_id.map(port);
    graph.nodes = record.layer_buffer.map((layer, index) => createNode(context, graph, layer, index, valueOf));
    return { modules: [graph] };
};
