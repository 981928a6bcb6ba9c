// Lists that are compressed inside the graph: the schema's `Packed`.

import { decodeChunks, readChunks } from './pzkm-codec.js';
import { PzkmError, damaged, quoted } from './pzkm-error.js';
import { decodeText } from './pzkm-flatbuffer.js';
import { AttributeType, Filter, LIMITS } from './pzkm-schema.js';

/** The contents of a field as a typed array. `expand` counts a size against the limit, before it is allocated. */
const decodeField = async (stored, Type, expand) => {
    const found = readChunks(stored ?? new Uint8Array(0), null, Filter.DELTA);
    if (found.total % Type.BYTES_PER_ELEMENT) {
        throw new PzkmError('it ends in the middle of a number');
    }
    expand(found.total);
    return new Type((await decodeChunks(found)).buffer);
};

/** The list that `packed` makes of its `values`, each use of which counts as `sizeOf` it. */
const pick = async (packed, values, sizeOf, expand) => {
    if (!packed.indices?.length) {
        return Array.from(values);
    }
    const indices = await decodeField(packed.indices, Uint32Array, expand);
    if (indices.some((index) => index >= values.length)) {
        throw new PzkmError('an index is out of range');
    }
    expand(indices.reduce((total, index) => total + sizeOf(index), 0));
    return Array.from(indices, (index) => values[index]);
};

const numbers = async (packed, Type, expand) => {
    if (packed.lengths?.length) {
        throw new PzkmError('it has strings where numbers belong');
    }
    return pick(packed, await decodeField(packed.values, Type, expand), () => Type.BYTES_PER_ELEMENT, expand);
};

const strings = async (packed, expand) => {
    const bytes = await decodeField(packed.values, Uint8Array, expand);
    const lengths = await decodeField(packed.lengths, Uint32Array, expand);
    expand(LIMITS.tableSize * lengths.length);
    if (lengths.reduce((total, length) => total + length, 0) !== bytes.length) {
        throw new PzkmError('the lengths of its strings do not add up');
    }
    let at = 0;
    const texts = Array.from(lengths, (length) => decodeText(bytes.subarray(at, at += length)));
    return pick(packed, texts, (index) => lengths[index], expand);
};

const restoreAttribute = async (record, expand) => {
    const { packed, type } = record;
    if (type === AttributeType.INTS && record.ints.length === 0) {
        record.ints = await numbers(packed, BigInt64Array, expand);
    } else if (type === AttributeType.FLOATS && record.floats.length === 0) {
        record.floats = await numbers(packed, Float32Array, expand);
    } else if (type === AttributeType.STRINGS && record.strings.length === 0) {
        record.strings = await strings(packed, expand);
    } else {
        throw new PzkmError("it does not fit the attribute's other fields");
    }
};

const restoreWeights = async (record, expand) => {
    const { packed } = record;
    const isPlain = !packed.lengths?.length && !packed.indices?.length;
    if (packed.lengths?.length && record.string_data.length === 0) {
        record.string_data = await strings(packed, expand);
    } else if (isPlain && !record.buffer?.length && record.segment === null) {
        record.buffer = await decodeField(packed.values, Uint8Array, expand);
    } else {
        throw new PzkmError("it does not fit the tensor's other fields");
    }
};

/** Put each packed list back into its usual field. `holders` and `expand` are what `decode` gave. */
export const restoreLists = async (holders, expand) => {
    for (const record of holders) {
        const isAttribute = 'key' in record;
        try {
            await (isAttribute ? restoreAttribute : restoreWeights)(record, expand);
        } catch (error) {
            const what = isAttribute ? `attribute ${quoted(record.key ?? '')}` : 'a tensor';
            throw error instanceof PzkmError ? damaged(`the packed list of ${what}: ${error.message}`) : error;
        }
    }
};
