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

/** The oldest ONNX files give no kind, and the field that is set tells it. */
const kindOf = (record) => KINDS.get(record.type) ??
    [...KINDS.values()].find(({ field, type }) => type.endsWith('[]') ? record[field].length > 0 : record[field] !== null);

/** The constant that a Constant node's only attribute holds, or null. */
export const constantOf = (context, record) => {
    const field = record.ref_attr_name ? null : kindOf(record)?.field;
    if (record.key === 'value' && field === 't' && record.t) {
        return createTensor(context, record.t, 'Constant');
    }
    const sparse = record.key === 'sparse_value' && field === 'sparse_tensor' && record.sparse_tensor;
    return sparse ? new SparseTensor(context, sparse, 'Constant') : null;
};

/** `schema` is the operator's description of the attribute, and `subgraph(record, index)` builds a graph in it. */
export const createAttribute = (context, record, schema, subgraph) => {
    const attribute = { name: record.key ?? '', type: null, value: null, description: record.doc_string, visible: true };
    if (record.ref_attr_name) {
        return { ...attribute, type: 'reference', value: record.ref_attr_name };
    }
    const kind = kindOf(record);
    if (!kind) {
        return attribute;
    }
    const stored = record[kind.field] ?? kind.absent;
    const convert = {
        graph: subgraph,
        type: typeOf,
        tensor: (item) => kind.field.startsWith('sparse') ? new SparseTensor(context, item, null) : createTensor(context, item),
    }[kind.type.replace('[]', '')];
    attribute.type = stored === null && kind.type === 'tensor' ? null : kind.type;
    attribute.value = stored;
    if (convert && stored !== null) {
        attribute.value = Array.isArray(stored) ? stored.map((item, index) => convert(item, index)) : convert(stored, 0);
    }
    if (schema) {
        attribute.visible = stored !== (kind.field === 'i' && Number.isInteger(schema.default) ? BigInt(schema.default) : schema.default);
        if (schema.type === 'DataType' && kind.field === 'i') {
            [attribute.type, attribute.value] = [schema.type, onnxElement(stored).name];
        }
    }
    return attribute;
};

/** Deal names out to an operator's ports. A port that takes a list gets all that remain. */
const connect = (graph, names, ports = []) => {
    const connections = [];
    for (let i = 0; i < names.length;) {
        const port = ports[i] ?? { name: String(i) };
        const taken = names.slice(i, port.list ? names.length : i + 1);
        connections.push({ name: port.name, value: taken.filter((name) => name !== '').map((name) => graph.value(name)) });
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
        const activation = fused && this.attributes.find(({ name, type }) => name === 'activation' && type === 'string');
        if (activation) {
            const type = context.operators.type('', activation.value, '');
            this.chain.push({ name: '', type, inputs: [], outputs: [], attributes: [] });
        }
    }
}
