// Graphs and functions, as Netron presents ONNX's.

import { damaged } from './pzkm-error.js';
import { Node, constantOf, createAttribute } from './pzkm-node.js';
import { createTensor, metadataOf } from './pzkm-tensor.js';
import { typeOf, typeOfTensor } from './pzkm-types.js';
import { Value } from './pzkm-value.js';

const tally = (lists) => {
    const counts = new Map();
    for (const names of lists) {
        for (const name of names) {
            counts.set(name, (counts.get(name) ?? 0) + 1);
        }
    }
    return counts;
};

export class Graph {

    /**
     * `path` says where the graph is in the model, by positions. `key` says it by names, and so
     * survives the insertion of nodes.
     */
    constructor(context, parent, path, key) {
        this._context = context;
        this.parent = parent;
        this.path = path;
        this.key = key;
        this.values = new Map();
        this.inputs = [];
        this.outputs = [];
        this.nodes = [];
        /** The number of layers, with the Constant nodes that are shown as weights. */
        this.layerCount = 0;
        context.graphs.push(this);
    }

    /** Take the contents of a `Graph` table. */
    load(record) {
        this.name = record.name ?? '';
        this.description = record.doc_string ?? '';
        this.metadata = metadataOf(record.metadata_props);
        this._declare(record);
        this._addNodes(record);
        return this;
    }

    /** The value of a name. One that this graph does not define may be a constant of an enclosing graph. */
    value(name) {
        let value = this.values.get(name);
        if (!value) {
            value = new Value(name);
            this.values.set(name, value);
            this._setConstant(value, this._constant(name));
        }
        return value;
    }

    subgraph(record, node, attribute, index) {
        const path = [...this.path, { layer: node.index, attribute, index }];
        const key = `${this.key}/${JSON.stringify([node.outputNames[0] ?? node.name, attribute, index])}`;
        return new Graph(this._context, this, path, key).load(record);
    }

    /** Add a node that the file does not have. Its `attributes` and `metadata` are Netron's plain entries. */
    addNode({ index, name, opType, domain, inputNames, outputNames, attributes, metadata }) {
        const layer = { name, type: opType, domain, metadata_props: [] };
        const node = new Node(this._context, this, index, layer, { inputNames, outputNames });
        this.nodes.push(Object.assign(node, { attributes, metadata }));
        return node;
    }

    _constant(name) {
        return this._constants?.get(name) ?? this.parent?._constant(name) ?? null;
    }

    _setConstant(value, tensor) {
        value.initializer = tensor;
        value.type = tensor?.type ?? null;
    }

    _tensor(id) {
        if (id >= this._tensors.length) {
            throw damaged(`the graph refers to tensor ${id}, which does not exist`);
        }
        return this._tensors[id];
    }

    _declare(record) {
        this._tensors = record.tensor_buffer;
        this._constants = new Map();
        for (const id of [...record.initializer, ...record.sparse_initializer]) {
            const tensor = createTensor(this._context, this._tensor(id), 'Initializer');
            this._constants.set(tensor.name, tensor);
            this.value(tensor.name); // so that one which no node reads can be found
        }
        const declare = ({ tensor_id, type, untyped, doc_string, metadata_props }) => {
            const tensor = this._tensor(tensor_id);
            const value = this.value(tensor.name ?? '');
            if (!value.initializer && !untyped) {
                value.type = type ? typeOf(type) : typeOfTensor(tensor);
            }
            value.description = doc_string ?? value.description;
            if (metadata_props.length > 0) {
                value.metadata = metadataOf(metadata_props);
            }
            return { graph: this, name: value.name, value: [value] };
        };
        record.value_info.forEach(declare);
        this.inputs = record.input.map(declare).filter(({ value }) => !value[0].initializer);
        this.outputs = record.output.map(declare);
        for (const { tensor_name, quant_parameter_tensor_names: entries } of record.quantization_annotation) {
            const names = new Map(metadataOf(entries).map(({ name, value }) => [name, value]));
            this.value(tensor_name ?? '').annotate(names, (name) => this._constant(name), this._context.Decoder);
        }
    }

    _addNodes({ layer_buffer: layers }) {
        const namesOf = (connections) => connections.map(({ tensor_id }) => this._tensor(tensor_id).name ?? '');
        const ports = layers.map(({ input_id, output_id }) =>
            ({ inputNames: namesOf(input_id), outputNames: namesOf(output_id) }));
        const reads = tally(ports.map(({ inputNames }) => inputNames));
        const writes = tally(ports.map(({ outputNames }) => outputNames));
        const outer = new Set([...this.inputs, ...this.outputs].map(({ name }) => name));
        // Like Netron, show a Constant node that has one use as a weight of that node.
        const fold = ({ type, attrs }, index) => {
            const { inputNames, outputNames } = ports[index];
            const name = outputNames[0];
            const isSource = inputNames.length === 0 && outputNames.length <= 1;
            const simple = type === 'Constant' && attrs?.buffer.length === 1 && isSource;
            const once = simple && reads.get(name) === 1 && writes.get(name) === 1 && !outer.has(name);
            const tensor = once && constantOf(this._context, attrs.buffer[0]);
            if (tensor) {
                tensor.layer = index;
                this._setConstant(this.value(name), tensor);
            }
            return Boolean(tensor);
        };
        const folded = layers.map(fold);
        this.layerCount = layers.length;
        layers.forEach((layer, index) => {
            if (!folded[index]) {
                this.nodes.push(new Node(this._context, this, index, layer, ports[index]));
            }
        });
    }

    toString() {
        return `graph(${this.name})`;
    }
}

/** A function is both a graph and the type of its calls. Its body comes second, as functions may call each other. */
export class FunctionGraph extends Graph {

    constructor(context, record, index) {
        const [name, domain, overload] = [record.name ?? '', record.domain ?? '', record.overload ?? ''];
        super(context, null, [{ function: index }], JSON.stringify([domain, name, overload]));
        this._record = record;
        this.type = 'function';
        this.name = name;
        this.module = domain;
        this.overload = overload;
        this.identifier = overload ? `${name}:${overload}` : name;
        this.description = record.doc_string ?? '';
        this.metadata = metadataOf(record.metadata_props);
        this.attributes = [];
        if (record.body) {
            this._declare(record.body);
        }
    }

    loadBody() {
        const { attribute, attribute_proto, body } = this._record;
        const owner = { index: -1, name: '', outputNames: [] };
        this.attributes = [
            ...attribute.map((name, position) => ({ name: String(position), value: name })),
            ...attribute_proto.map((record) => {
                const subgraph = (graph, index) => this.subgraph(graph, owner, record.key, index);
                return createAttribute(this._context, record, null, subgraph);
            }),
        ];
        if (body) {
            this._addNodes(body);
        }
    }
}
