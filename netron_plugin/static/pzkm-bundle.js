// A bundle: its list of members, and each of its models as a file of its own.

import { PzkmError, damaged, quoted } from './pzkm-error.js';
import { PzkmFile } from './pzkm-file.js';
import { openModel } from './pzkm-model.js';
import { BUNDLE, LIMITS, MemberKind } from './pzkm-schema.js';

const inMemory = (bytes) => ({ size: bytes.length, read: async (at, length) => bytes.subarray(at, at + length) });

/** A member's graph with the bundle's segments, which answers as a `PzkmFile` does. */
const withWeights = (graph, bundle, weights) => ({
    model: graph.model,
    version: bundle.version,
    segment: (index) => {
        if (index >= weights.length) {
            throw damaged(`a tensor refers to segment ${index}, which does not exist`);
        }
        return bundle.segment(weights[index]);
    },
    read: (segment) => bundle.read(segment),
    readStart: (segment, length) => bundle.readStart(segment, length),
});

export class Bundle {

    static isIn(file) {
        return file.model.required_features.includes(BUNDLE.feature);
    }

    constructor(file) {
        const { members } = file.model;
        if (members.length > BUNDLE.maxMembers) {
            throw new PzkmError(`A bundle may have at most ${BUNDLE.maxMembers.toLocaleString('en')} members.`);
        }
        this._file = file;
        this._records = new Map(members.map((member) => [member.path ?? '', member]));
        if (this._records.size < members.length) {
            throw damaged('two members have the same path');
        }
        this.format = `PzkM v${file.version}`;
        /** Every file, as `{ path, size, isModel }`. */
        this.members = Array.from(this._records, ([path, { length, kind }]) =>
            ({ path, size: Number(length), isModel: kind !== MemberKind.FILE }));
        /** The paths of the models. */
        this.models = this.members.filter(({ isModel }) => isModel).map(({ path }) => path);
    }

    /** Read a model's graph, and no weight. `netron` is as for `openModel`. */
    async openModel(path, netron) {
        try {
            return await openModel(await this._modelFile(this._records.get(path)), netron);
        } catch (error) {
            throw new PzkmError(`Cannot open ${quoted(path)}: ${error.message}`, { cause: error });
        }
    }

    async _modelFile({ graph, rest, weights }) {
        const segment = this._file.segment(graph ?? rest);
        let source = graph === null ? this._file.sourceOf(segment) : null;
        if (!source && segment.raw > LIMITS.length) {
            throw new PzkmError('it is too large to decompress here');
        }
        source ??= inMemory(await this._file.read(segment));
        const file = await PzkmFile.open(source);
        return graph === null ? file : withWeights(file, this._file, weights);
    }
}

/** Every model as one of Netron's graphs, under its path. The other files are listed in the model's sidebar. */
const openAll = async (bundle, netron) => {
    const [modules, functions] = [[], []];
    for (const path of bundle.models) {
        const model = await bundle.openModel(path, netron);
        modules.push(...model.modules.map((graph) => Object.assign(graph, { name: path })));
        functions.push(...model.functions ?? []);
    }
    const files = bundle.members.filter(({ isModel }) => !isModel);
    const metadata = files.map(({ path, size }) => ({ name: path, value: `${size.toLocaleString('en')} bytes` }));
    return { format: bundle.format, modules, functions, metadata };
};

/**
 * Build Netron's object model of a bundle. A stream with a `source` is the overlay's, which shows one model at a time:
 * the stream's `member`, or the first. The result then has the `bundle` and the `member` too.
 */
export const openBundle = async (file, netron) => {
    const { source, member: wanted } = netron.stream;
    const bundle = new Bundle(file);
    if (!source) {
        return openAll(bundle, netron);
    }
    const member = bundle.models.includes(wanted) ? wanted : bundle.models[0];
    const model = member === undefined ? await openAll(bundle, netron) : await bundle.openModel(member, netron);
    return { allGraphs: [], ...model, bundle, member };
};
