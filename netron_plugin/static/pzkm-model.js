// The model as Netron wants it.

import { loadFirstGeneration } from './pzkm-2021.js';
import { damaged } from './pzkm-error.js';
import { FunctionGraph, Graph } from './pzkm-graph.js';
import { Operators, loadCatalogue } from './pzkm-operators.js';
import { metadataOf } from './pzkm-tensor.js';

// Netron refuses a whole file if its producer has any other character.
const PLAIN_PRODUCER = /^[\x20-\x7E\u00C0-\u00FF\u0370-\u03FF]*$/;

const formatTime = ({ year, month, day, hour, min, sec }) => {
    const two = (number) => String(number).padStart(2, '0');
    return `${year}-${two(month)}-${two(day)} ${two(hour)}:${two(min)}:${two(sec)}`;
};

/** What the model's sidebar shows. */
const describe = ({ model: record, version }) => {
    const { producer_name: tool, producer_version: toolVersion } = record;
    const producer = tool && toolVersion ? `${tool} ${toolVersion}` : tool ?? '';
    const properties = metadataOf(record.metadata_props);
    const source = properties.findLast(({ name }) => name === 'converted_from');
    const onnxVersion = record.model_version === null ? '' : String(record.model_version);
    const own = Object.entries({
        author: record.author,
        created: record.create_time && formatTime(record.create_time) + (version ? ' UTC' : ''),
        producer: PLAIN_PRODUCER.test(producer) ? null : producer,
        model_version: record.version && record.version !== onnxVersion ? onnxVersion : null,
        ir_version: record.ir_version?.toString(),
    }).filter(([, value]) => value);
    // Netron shows one entry for each name, and neither the file's field nor ONNX's metadata may hide the other.
    const taken = new Map(properties.map(({ name, value }) => [name, value]));
    const named = ([name, value]) =>
        ({ name: taken.has(name) && taken.get(name) !== value ? `${name} (PzkM)` : name, value });
    return {
        format: version ? `PzkM v${version}` : 'PzkM v2021',
        producer: PLAIN_PRODUCER.test(producer) && producer ? producer : null,
        name: record.model_name,
        version: record.version || onnxVersion,
        description: record.doc_string || null,
        domain: record.domain || null,
        source: source?.value,
        metadata: [...own.map(named), ...properties.filter((entry) => entry !== source)],
    };
};

const loadCurrent = async (context, netron) => {
    const record = context.file.model;
    context.operators = new Operators(await loadCatalogue(netron, 'onnx-metadata.json'), record.opset_import);
    const main = new Graph(context, null, [], 'main');
    const functions = record.functions.map((func, index) => new FunctionGraph(context, func, index));
    functions.forEach((func) => context.operators.define(func));
    functions.forEach((func) => func.loadBody());
    const { graph, model_name, tensor_buffer, layer_buffer } = record;
    if (graph) {
        main.load({ ...graph, name: model_name, tensor_buffer, layer_buffer });
    } else if (layer_buffer.length > 0) {
        throw damaged('it has layers but no graph');
    }
    const imports = Array.from(context.operators.versions, ([domain, version]) => `${domain} v${version}`);
    return { modules: graph ? [main] : [], functions, imports: imports.length > 0 ? imports : null };
};

/** Build Netron's object model of a `PzkmFile`. `netron` is a context of Netron's, for its modules and metadata. */
export const openModel = async (file, netron) => {
    const context = { file, graphs: [], Decoder: (await netron.require('./base')).Tensor };
    const contents = await (file.version ? loadCurrent : loadFirstGeneration)(context, netron);
    return { ...describe(file), ...contents, allGraphs: context.graphs };
};
