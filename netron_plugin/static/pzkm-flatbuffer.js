// A FlatBuffer reader for untrusted bytes. Netron's own checks no bounds, and expands shared tables without limit.

import { PzkmError, damaged } from './pzkm-error.js';
import { LIMITS } from './pzkm-schema.js';

const WIDTHS = { bool: 1, byte: 1, ubyte: 1, ushort: 2, int: 4, uint: 4, float: 4, long: 8, ulong: 8, double: 8 };
const NONE = Object.freeze([]);

const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** Netron joins edges by name, so bytes that are not UTF-8 become escapes, which keeps different names apart. */
export const decodeText = (bytes) => {
    try {
        return utf8.decode(bytes);
    } catch {
        const spell = (byte) => byte < 0x80 ? String.fromCharCode(byte) : `\\x${byte.toString(16)}`;
        return Array.from(bytes, spell).join('');
    }
};

class Reader {

    constructor(bytes) {
        this._bytes = bytes;
        this._view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
        this._decoded = new Map();
        this._visitsLeft = LIMITS.decoded(bytes.length);
        this._expansionLeft = LIMITS.expanded(bytes.length);
        this._depth = 0;
        this._deepest = 0;
        this.packedHolders = [];
    }

    bool(at) { return this._view.getUint8(at) !== 0; }
    byte(at) { return this._view.getInt8(at); }
    ubyte(at) { return this._view.getUint8(at); }
    ushort(at) { return this._view.getUint16(at, true); }
    int(at) { return this._view.getInt32(at, true); }
    uint(at) { return this._view.getUint32(at, true); }
    long(at) { return this._view.getBigInt64(at, true); }
    ulong(at) { return this._view.getBigUint64(at, true); }
    float(at) { return this._view.getFloat32(at, true); }
    double(at) { return this._view.getFloat64(at, true); }

    scalar(table, slot, type, absent) {
        const at = this._field(table, slot);
        return at ? this[type](at) : absent;
    }

    string(table, slot) {
        const at = this._target(table, slot);
        return at ? this._string(at) : null;
    }

    table(table, slot, type) {
        const at = this._target(table, slot);
        return at ? this.tableAt(at, type) : null;
    }

    bytes(table, slot) {
        const at = this._target(table, slot);
        if (!at) {
            return null;
        }
        const length = this._length(at, 1);
        this.expand(length);
        return this._bytes.subarray(at + 4, at + 4 + length);
    }

    numbers(table, slot, type) {
        const at = this._target(table, slot);
        if (!at) {
            return NONE;
        }
        return this._once(type, at, () => {
            const values = this._vector(at, WIDTHS[type], (element) => this[type](element));
            this.expand(values.length * WIDTHS[type]);
            return values;
        });
    }

    strings(table, slot) {
        const at = this._target(table, slot);
        return at ? this._vector(at, 4, (element) => this._string(this._follow(element))) : NONE;
    }

    tables(table, slot, type) {
        const at = this._target(table, slot);
        return at ? this._vector(at, 4, (element) => this.tableAt(this._follow(element), type)) : NONE;
    }

    structs(table, slot, type) {
        const at = this._target(table, slot);
        return at ? this._vector(at, type.size, (element) => type.read(this, element)) : NONE;
    }

    tableAt(at, type) {
        return type.shared ? this._once(type, at, () => this._table(at, type)) : this._table(at, type);
    }

    _table(at, type) {
        this._visit(4);
        this.expand(LIMITS.tableSize);
        this._reach(++this._depth);
        const value = type.read(this, at);
        this._depth--;
        if (value.packed) {
            this.packedHolders.push(value);
        }
        return value;
    }

    _field(table, slot) {
        const vtable = table - this.int(table);
        const entry = 4 + 2 * slot;
        const offset = entry < this.ushort(vtable) ? this.ushort(vtable + entry) : 0;
        return offset && table + offset;
    }

    _follow(at) {
        return at + this.uint(at);
    }

    _target(table, slot) {
        const at = this._field(table, slot);
        return at && this._follow(at);
    }

    _length(vector, width) {
        const length = this.uint(vector);
        if (vector + 4 + length * width > this._bytes.length) {
            throw damaged('a list or string runs past the end of the graph');
        }
        return length;
    }

    _vector(at, width, read) {
        const length = this._length(at, width);
        this._visit(length * width);
        const values = [];
        for (let i = 0; i < length; i++) {
            values.push(read(at + 4 + i * width));
        }
        return values;
    }

    _string(at) {
        const decoded = this._decodedAs('string');
        let text = decoded.get(at);
        if (text === undefined) {
            const length = this._length(at, 1);
            this._visit(length);
            text = decodeText(this._bytes.subarray(at + 4, at + 4 + length));
            decoded.set(at, text);
        }
        this.expand(text.length);
        return text;
    }

    _decodedAs(type) {
        return this._decoded.get(type) ?? this._decoded.set(type, new Map()).get(type);
    }

    /** Decode a shared object once, but count its size and depth at every use: the model built from it repeats it. */
    _once(type, at, decode) {
        const decoded = this._decodedAs(type);
        const known = decoded.get(at);
        if (known) {
            this.expand(known.cost);
            this._reach(this._depth + known.height);
            return known.value;
        }
        const [left, deepest] = [this._expansionLeft, this._deepest];
        this._deepest = this._depth;
        const value = decode();
        decoded.set(at, { value, cost: left - this._expansionLeft, height: this._deepest - this._depth });
        this._reach(deepest);
        return value;
    }

    _visit(count) {
        if ((this._visitsLeft -= count) < 0) {
            throw damaged('its tables overlap, and expand to far more than the file holds');
        }
    }

    expand(count) {
        if ((this._expansionLeft -= count) < 0) {
            throw new PzkmError('Its shared tables or packed lists expand to far more than the file holds.');
        }
    }

    _reach(depth) {
        if (depth > LIMITS.depth) {
            throw new PzkmError(`Its tables are nested more than ${LIMITS.depth} deep.`);
        }
        this._deepest = Math.max(this._deepest, depth);
    }
}

/**
 * Decode a whole FlatBuffer into plain objects, with the field names of `type` from pzkm-schema.js.
 * Absent strings, tables and bytes are null, and absent lists are empty. Shared objects must not be changed.
 * Returns the `root`, the `packedHolders` whose lists are still compressed, and `expand` to count their sizes.
 */
export const decode = (bytes, type) => {
    const reader = new Reader(bytes);
    try {
        const root = reader.tableAt(reader.uint(0), type);
        return { root, packedHolders: reader.packedHolders, expand: (count) => reader.expand(count) };
    } catch (error) {
        // DataView does the bounds checks of scalars.
        throw error instanceof RangeError ? damaged('an offset points outside the graph') : error;
    }
};
