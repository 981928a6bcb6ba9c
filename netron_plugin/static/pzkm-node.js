// Nodes and their attributes.

import { AttributeType } from './pzkm-schema.js';
import { SparseTensor, createTensor, metadataOf } from './pzkm-tensor.js';
import { onnxElement, typeOf } from './pzkm-types.js';

// For each kind of attribute: its field, Netron's type, and the value of the field when absent.
const KINDS = new Map(Object.entries({
    INTS: ['ints', 'int64[]'], FLOATS: ['floats', 'float32[]'], STRINGS: ['strings', 'string[]'],
    GRAPHS: ['graphs', 'graph[]'], TENSORS: ['tensors', 'tensor[]'], SPARSE_TENSORS: ['sparse_tensors', 'tensor[]'],
    TYPE_PROTOS: ['type_protos', 'type[]'],
    STRING: ['s', 'string', ''], FLOAT: ['f', 'float32', 0], INT: ['i', 'int64', 0n], TENSOR: ['t', 'tensor'],
    GRAPH: ['g', 'graph'], SPARSE_TENSOR: ['sparse_tensor', 'tensor'], TYPE_PROTO: ['tp', 'type'],
}).map(([name, [field, type, absent = null]]) => [AttributeType[name], { field, type, absent }]));

const isSet = (record, { field, type }) => type.endsWith('[]') ? record[field].length > 0 : record[field] !== null;

/** The oldest ONNX files give no kind, and the field that is set tells it. */
const kindOf = (record) => KINDS.get(record.type) ?? [...KINDS.values()].find((kind) => isSet(record, kind));

/** The constant that a Constant node's only attribute holds, or null. */
export const constantOf = (context, record) => {
    const field = record.ref_attr_name ? null : kindOf(record)?.field;
    if (record.key === 'value' && field === 't' && record.t) {
        return createTensor(context, record.t, 'Constant');
    }
    const sparse = record.key === 'sparse_value' && field === 'sparse_tensor' && record.sparse_tensor;
    return sparse ? new SparseTensor(context, sparse, 'Constant') : null;
};

const isDefault = (stored, schema) => schema.default === (typeof stored === 'bigint' ? Number(stored) : stored);

/** `schema` is the operator's description of the attribute, and `subgraph(record, index)` builds a graph in it. */
export const createAttribute = (context, record, schema, subgraph) => {
    const attribute = (type, value, visible = true) =>
        ({ name: record.key ?? '', type, value, description: record.doc_string, visible });
    if (record.ref_attr_name) {
        return attribute('reference', record.ref_attr_name);
    }
    const kind = kindOf(record);
    const stored = kind ? record[kind.field] ?? kind.absent : null;
    if (stored === null) {
        // Netron cannot list a tensor that is not there.
        return attribute(kind && kind.type !== 'tensor' ? kind.type : null, null);
    }
    const tensor = (item) =>
        kind.field.startsWith('sparse') ? new SparseTensor(context, item, null) : createTensor(context, item);
    const convert = { graph: subgraph, type: typeOf, tensor }[kind.type.replace('[]', '')];
    if (convert) {
        return attribute(kind.type, Array.isArray(stored) ? stored.map(convert) : convert(stored, 0));
    }
    const visible = !schema || !isDefault(stored, schema);
    if (schema?.type === 'DataType' && kind.field === 'i') {
        return attribute(schema.type, onnxElement(stored).name, visible);
    }
    return attribute(kind.type, stored, visible);
};

/** Deal names out to an operator's ports. A port that takes a list gets all that remain. */
const connect = (graph, names, ports = []) => {
    const connections = [];
    for (let i = 0; i < names.length;) {
        const port = ports[i] ?? { name: String(i) };
        const taken = names.slice(i, port.list ? names.length : i + 1);
        const value = taken.filter((name) => name !== '').map((name) => graph.value(name));
        connections.push({ name: port.name, value });
        i += taken.length;
    }
    return connections;
};

/** PyTorch's exporter records the port names of operators that ONNX does not have. */
const recordedPorts = ({ name, value }) => {
    const names = name === 'input_names' && /^\[.*\]$/.test(value) ? value.slice(1, -1).split(', ') : [''];
    return names.every((item) => /^'.*'$/.test(item)) ? names.map((item) => ({ name: item.slice(1, -1) })) : null;
};

export class Node {

    /** `layer` is the table at `index` in `graph`, and `ports` has its `inputNames` and `outputNames`. */
    constructor(context, graph, index, layer, { inputNames, outputNames }) {
        this.graph = graph;
        this.index = index;
        this.name = layer.name ?? '';
        this.description = layer.doc_string ?? '';
        this.opType = layer.type ?? '';
        this.domain = layer.domain ?? '';
        this.inputNames = inputNames;
        this.outputNames = outputNames;
        this.type = context.operators.type(this.domain, this.opType, layer.overload ?? '');
        this.metadata = metadataOf(layer.metadata_props);
        const recorded = !this.type.inputs && this.metadata.find(recordedPorts);
        if (recorded) {
            this.type = { ...this.type, inputs: recordedPorts(recorded) };
            this.metadata = this.metadata.filter((entry) => entry !== recorded);
        }
        this.inputs = connect(graph, inputNames, this.type.inputs);
        this.outputs = connect(graph, outputNames, this.type.outputs);
        this.attributes = (layer.attrs?.buffer ?? []).map((record) => {
            const schema = context.operators.attribute(this.type, record.key);
            const subgraph = (body, position) => graph.subgraph(body, this, record.key ?? '', position);
            return createAttribute(context, record, schema, subgraph);
        });
        this.chain = [];
        const fused = this.domain === 'com.microsoft' && this.opType === 'FusedConv';
        const activation = fused && this.attributes.find(({ name }) => name === 'activation');
        if (activation?.type === 'string') {
            const type = context.operators.type('', activation.value, '');
            this.chain.push({ name: '', type, inputs: [], outputs: [], attributes: [] });
        }
    }
}
