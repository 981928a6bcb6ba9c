// CRC-32 and compressed chunks, as docs/format.md defines them.

import { PzkmError } from './pzkm-error.js';
import { Filter } from './pzkm-schema.js';

const MAX_CHUNK = 1 << 20;
// No deflate stream inflates to more than this many times its length.
const MAX_RATIO = 1032;

// Four tables, for four bytes a step.
const CRC = new Int32Array(1024);
for (let byte = 0; byte < 256; byte++) {
    let crc = byte;
    for (let bit = 0; bit < 8; bit++) {
        crc = crc & 1 ? 0xEDB88320 ^ (crc >>> 1) : crc >>> 1;
    }
    CRC[byte] = crc;
}
for (let i = 256; i < CRC.length; i++) {
    CRC[i] = CRC[CRC[i - 256] & 255] ^ (CRC[i - 256] >>> 8);
}

export const crc32 = (bytes) => {
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    let crc = -1;
    let i = 0;
    for (; i + 4 <= bytes.length; i += 4) {
        crc ^= view.getInt32(i, true);
        crc = CRC[768 + (crc & 255)] ^ CRC[512 + ((crc >>> 8) & 255)] ^
            CRC[256 + ((crc >>> 16) & 255)] ^ CRC[crc >>> 24];
    }
    for (; i < bytes.length; i++) {
        crc = CRC[(crc ^ bytes[i]) & 255] ^ (crc >>> 8);
    }
    return ~crc >>> 0;
};

const malformed = (cause) => new PzkmError(`a compressed chunk ${cause}`);

/** Inflate to exactly `length` bytes, and stop as soon as there are more. */
const inflate = async (stored, length) => {
    const plane = new Uint8Array(length);
    const reader = new Response(stored).body.pipeThrough(new DecompressionStream('deflate-raw')).getReader();
    let filled = 0;
    for (;;) {
        const { done, value } = await reader.read().catch(() => {
            throw malformed('is not valid deflate data');
        });
        if (done) {
            break;
        }
        if (filled + value.length > length) {
            reader.cancel().catch(() => {});
            throw malformed('inflates past its stated size');
        }
        plane.set(value, filled);
        filled += value.length;
    }
    if (filled < length) {
        throw malformed('inflates to less than its stated size');
    }
    return plane;
};

/** The chunks of `stored`, up to the one that brings the raw length to `wanted`; all if that is null. */
export const readChunks = (stored, wanted, lastFilter) => {
    const view = new DataView(stored.buffer, stored.byteOffset, stored.length);
    const chunks = [];
    let at = 0;
    let total = 0;
    const take = (count) => {
        if (at + count > stored.length) {
            throw malformed('is cut short');
        }
        return (at += count) - count;
    };
    while (wanted === null ? at < stored.length : total < wanted) {
        const start = take(8);
        const [length, width, filter] = [view.getUint32(start, true), stored[start + 4], stored[start + 5]];
        const fits = length > 0 && length <= MAX_CHUNK && length % width === 0;
        if (![1, 2, 4, 8].includes(width) || filter > lastFilter || !fits) {
            throw malformed('has an invalid header');
        }
        const table = take(4 * width);
        const planes = Array.from({ length: width }, (_, k) => {
            const size = view.getUint32(table + 4 * k, true);
            if (size > length / width || size * MAX_RATIO < length / width) {
                throw malformed('has a plane of an impossible size');
            }
            return stored.subarray(take(size), at);
        });
        chunks.push({ offset: total, length, filter, planes });
        total += length;
    }
    return { chunks, total, rest: stored.length - at };
};

/** Undo the ZIGZAG or DELTA filter in place. Storing into a typed array wraps round, as the filters do. */
const restoreIntegers = (bytes, width, filter) => {
    const words = new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: BigUint64Array }[width](bytes.buffer);
    const [zero, one, two] = [0, 1, 2].map(width === 8 ? BigInt : Number);
    const unzigzag = (code) => code % two === zero ? code / two : -(code + one) / two;
    let previous = zero;
    for (let i = 0; i < words.length; i++) {
        if (filter === Filter.ZIGZAG) {
            words[i] = unzigzag(words[i]);
        } else if (words[i] !== zero) {
            words[i] = previous + unzigzag(words[i] - one);
            previous = words[i];
        }
    }
};

const decodeChunk = async ({ length, filter, planes: stored }) => {
    const width = stored.length;
    const count = length / width;
    const planes = await Promise.all(stored.map((plane) => plane.length === count ? plane : inflate(plane, count)));
    const bytes = new Uint8Array(length);
    planes.forEach((plane, k) => {
        // Rotating right moves the lowest bit of each byte to the top of the byte below it.
        const above = planes[(k + 1) % width];
        for (let i = 0, at = k; i < count; i++, at += width) {
            bytes[at] = filter === Filter.ROTATE ? (plane[i] >>> 1) | (above[i] << 7) : plane[i];
        }
    });
    if (filter === Filter.ZIGZAG || filter === Filter.DELTA) {
        restoreIntegers(bytes, width, filter);
    }
    return bytes;
};

/** The raw bytes of what `readChunks` gave. */
export const decodeChunks = async ({ chunks, total }) => {
    const output = new Uint8Array(total);
    for (const chunk of chunks) {
        output.set(await decodeChunk(chunk), chunk.offset);
    }
    return output;
};

/** Decode a segment to `length` bytes. With `partial`, `stored` is its start, and at least `length` are returned. */
export const decodeSegment = async (stored, length, lastFilter, partial) => {
    // All headers are checked first, so that a false length allocates nothing.
    const found = readChunks(stored, length, lastFilter);
    if (!partial && (found.total !== length || found.rest > 0)) {
        throw malformed('does not fit the length of its segment');
    }
    return await decodeChunks(found);
};

/** The transpose of a matrix whose elements have `width` bytes. */
export const transpose = (bytes, { rows, columns, width }) => {
    const output = new Uint8Array(bytes.length);
    // Bands of rows keep both sides in the cache.
    for (let top = 0; top < rows; top += 32) {
        const bottom = Math.min(top + 32, rows);
        for (let column = 0; column < columns; column++) {
            for (let row = top, to = (column * rows + top) * width; row < bottom; row++) {
                for (let from = (row * columns + column) * width, end = from + width; from < end;) {
                    output[to++] = bytes[from++];
                }
            }
        }
    }
    return output;
};
