// The container: header, checksums and segments.
//
// A source gives a file's bytes. It has
//   read(offset, length)  a promise of those bytes, or of fewer at the end of the file
//   size                  the file's length, or null; valid after the first read
//   unchecked             true if the segments carry no checksums, because the server made them up from another file

import { crc32, decodeSegment, transpose } from './pzkm-codec.js';
import { PzkmError, damaged, quoted } from './pzkm-error.js';
import { decode } from './pzkm-flatbuffer.js';
import { restoreLists } from './pzkm-packed.js';
import { CODECS, Codec, FEATURES, FIRST_GENERATION_SLOTS, HEADER, IDENTIFIER, LIMITS, PModel } from './pzkm-schema.js';

const text = (bytes, start, end) => String.fromCharCode(...bytes.subarray(start, end));
const notPzkm = () => new PzkmError('This is not a PzkM file.');
const tooNew = (need) => new PzkmError(`The file needs ${need}, which this viewer lacks. Upgrade pzkm.`);
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** The source for a Netron stream that holds the whole file. */
export class StreamSource {

    constructor(stream) {
        this._stream = stream;
        this.size = stream.length;
    }

    async read(offset, length) {
        this._stream.seek(Math.min(offset, this.size));
        const bytes = this._stream.read(Math.min(length, this.size - this._stream.position));
        this._stream.seek(0);
        return bytes;
    }
}

const readExactly = async (source, offset, length) => {
    const bytes = await source.read(offset, length);
    if (bytes.length < length) {
        throw new PzkmError('The file is truncated.');
    }
    return bytes;
};

/** Refuse what cannot be a 2021 file, before all of it is read. */
const checkFirstGeneration = (start, size) => {
    const opening = text(start, 0, HEADER.length).trimStart().toLowerCase();
    if (start.length === 0) {
        throw new PzkmError('The file is empty.');
    }
    if (opening.startsWith('version https://git-lfs')) {
        throw new PzkmError('This is a Git LFS pointer, not the model. Run `git lfs pull`.');
    }
    if (opening.startsWith('<!doctype') || opening.startsWith('<html')) {
        throw new PzkmError('This is an HTML page, not a model.');
    }
    const root = start.length < 8 ? 0 : viewOf(start).getUint32(0, true);
    if (root < 4 || root % 4 || root >= (size ?? LIMITS.length) || size > LIMITS.length) {
        throw text(start, 4, 8) === IDENTIFIER ? damaged('its header is not valid') : notPzkm();
    }
};

const openFirstGeneration = async (source, start) => {
    checkFirstGeneration(start, source.size);
    const bytes = await source.read(0, source.size ?? LIMITS.length);
    const model = decode(bytes, PModel).root;
    const view = viewOf(bytes);
    const root = view.getUint32(0, true);
    const slots = view.getUint16(root - view.getInt32(root, true), true) / 2 - 2;
    if (model.format_version !== 0) {
        throw damaged('its header is not valid');
    }
    // With no checksum and perhaps no identifier, only its form tells a model from any other FlatBuffer.
    const empty = model.tensor_buffer.length === 0 && model.layer_buffer.length === 0;
    if (text(start, 4, 8) !== IDENTIFIER && (empty || slots > FIRST_GENERATION_SLOTS)) {
        throw notPzkm();
    }
    return { model, version: null, graphLength: bytes.length, length: bytes.length };
};

const openCurrent = async (source, start) => {
    if (start.length < HEADER.length) {
        throw new PzkmError('The file is truncated inside its header.');
    }
    const view = viewOf(start);
    const headerLength = view.getUint32(12, true);
    if (headerLength < HEADER.length || headerLength > HEADER.maxLength) {
        throw damaged('its header is not valid');
    }
    // A copy, since its checksum is blanked.
    const header = Uint8Array.from(headerLength === HEADER.length ? start : await readExactly(source, 0, headerLength));
    if (crc32(header.fill(0, 20, 24)) !== view.getUint32(20, true)) {
        throw damaged('the checksum of its header does not match');
    }
    const [major, minor] = [view.getUint16(16, true), view.getUint16(18, true)];
    if (major !== HEADER.major) {
        throw tooNew(`format version ${major}.${minor}`);
    }
    const [graphLength, length] = [24, 32].map((at) => Number(view.getBigUint64(at, true)));
    if (source.size !== null && source.size < length) {
        throw new PzkmError(`The file is truncated: it has ${source.size} of ${length} bytes.`);
    }
    if (source.size > length) {
        throw damaged(`it has ${source.size - length} bytes after its end`);
    }
    if (graphLength <= headerLength || graphLength > Math.min(length, LIMITS.length)) {
        throw damaged('its header gives an impossible length for the graph');
    }
    const bytes = await readExactly(source, 0, graphLength);
    if (crc32(bytes.subarray(headerLength)) !== view.getUint32(40, true)) {
        throw damaged('the checksum of its graph does not match');
    }
    const { root: model, packedHolders, expand } = decode(bytes, PModel);
    const lacking = model.required_features.find((name) => !FEATURES.includes(name));
    if (lacking !== undefined) {
        throw tooNew(`the feature ${quoted(lacking)}`);
    }
    await restoreLists(packedHolders, expand);
    return { model, version: `${major}.${minor}`, graphLength, length };
};

const checkSegments = (segments, graphLength, length) => {
    let previous = { offset: 0, stored: graphLength };
    for (const segment of segments.filter(({ stored }) => stored > 0).sort((a, b) => a.offset - b.offset)) {
        const same = Object.keys(segment).every((key) => segment[key] === previous[key]);
        if (segment.offset < graphLength || segment.offset + segment.stored > length) {
            throw damaged('a weight lies outside the weights of the file');
        }
        if (!same && segment.offset < previous.offset + previous.stored) {
            throw damaged('two weights overlap');
        }
        previous = segment;
    }
};

/** Give each segment that holds a transpose the `matrix` that is stored. */
const markTransposes = (segments, transposes) => {
    for (const { rows, columns, width, segment: index } of transposes) {
        const [segment, matrix] = [segments[index], { rows: Number(rows), columns: Number(columns), width }];
        if (!segment || segment.matrix) {
            throw damaged(`segment ${index} is transposed twice, or does not exist`);
        }
        if (![1, 2, 4, 8, 16].includes(width) || !segment.raw || matrix.rows * matrix.columns * width !== segment.raw) {
            throw damaged(`segment ${index} is transposed by a shape that does not fit it`);
        }
        segment.matrix = matrix;
    }
};

export class PzkmFile {

    /** Read and check the graph, and no weight. */
    static async open(source) {
        const start = await source.read(0, HEADER.length);
        const open = text(start, 8, 12) === HEADER.magic ? openCurrent : openFirstGeneration;
        return new PzkmFile(source, await open(source, start));
    }

    constructor(source, { model, version, graphLength, length }) {
        this._source = source;
        /** The root table. */
        this.model = model;
        /** The format version, such as '1.0'; null for a 2021 file. */
        this.version = version;
        this._segments = model.segments.map(({ offset, stored_length, raw_length, codec, crc32 }) =>
            ({ offset: Number(offset), stored: Number(stored_length), raw: Number(raw_length), codec, crc32 }));
        checkSegments(this._segments, graphLength, length);
        markTransposes(this._segments, model.transposes);
    }

    /** The segment's place and its `raw` length. */
    segment(index) {
        if (index >= this._segments.length) {
            throw damaged(`a tensor refers to segment ${index}, which does not exist`);
        }
        return this._segments[index];
    }

    /** The raw bytes of a segment, checked. An error's message is the cause alone: the caller names the tensor. */
    async read(segment) {
        const { codec, stored: length, raw } = segment;
        if (codec === Codec.STORED ? length !== raw : length > 8 * raw + 4096) {
            throw new PzkmError('its stored length does not fit its raw length');
        }
        const stored = await readExactly(this._source, segment.offset, length);
        if (!this._source.unchecked && crc32(stored) !== segment.crc32) {
            throw new PzkmError('its checksum does not match, so the file is damaged');
        }
        const bytes = await this._decode(segment, stored, raw, false);
        return segment.matrix ? transpose(bytes, segment.matrix) : bytes;
    }

    /** A source that reads parts of a segment, unchecked; null if the segment is compressed. */
    sourceOf({ offset: start, stored: size, codec, matrix }) {
        const read = (at, length) => this._source.read(start + at, Math.max(0, Math.min(length, size - at)));
        return codec === Codec.STORED && !matrix ? { size, read } : null;
    }

    /** At least the first `length` raw bytes of a much longer segment. The checksum cannot cover them. */
    async readStart(segment, length) {
        if (segment.matrix) {
            throw new PzkmError('it is stored as the transpose of another weight, and is too large to turn here');
        }
        const needed = segment.codec === Codec.STORED ? length : 2 * length + (1 << 20);
        const stored = await readExactly(this._source, segment.offset, Math.min(segment.stored, needed));
        return this._decode(segment, stored, length, true);
    }

    _decode({ codec }, stored, length, partial) {
        if (!CODECS.has(codec)) {
            throw new PzkmError(`it uses codec ${codec}, which this viewer lacks`);
        }
        const { lastFilter } = CODECS.get(codec);
        return lastFilter === null ? stored : decodeSegment(stored, length, lastFilter, partial);
    }
}
