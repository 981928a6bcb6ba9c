// Constants. Netron calls `read()` when one is opened, unless `peek()` says that its values are at hand.

import { TensorError, quoted } from './pzkm-error.js';
import { TensorType, countOf, dimensionsOf, elementOf } from './pzkm-types.js';

// Netron shows 10,000 values at most, so a tensor that would strain the browser is only previewed.
const MAX_BYTES = 2 ** 29;
const PREVIEW_ELEMENTS = 1000;
// Netron turns a sparse tensor into a dense array to show it.
const MAX_DENSE_ELEMENTS = 2 ** 25;

export const metadataOf = (entries) => entries.map(({ key, value }) => ({ name: key ?? '', value: value ?? '' }));

const cannotShow = (name, cause, options) => new TensorError(`Cannot show tensor ${quoted(name)}: ${cause}.`, options);

/** ONNX's typed field holds a 6-bit float in each number. */
const packSixBits = (numbers) => {
    const bytes = new Uint8Array(Math.ceil(numbers.length * 6 / 8) + 1);
    numbers.forEach((number, i) => {
        const shifted = (number & 63) << (i * 6 % 8);
        bytes[Math.floor(i * 6 / 8)] |= shifted;
        bytes[Math.floor(i * 6 / 8) + 1] |= shifted >> 8;
    });
    return bytes;
};

class DenseTensor {

    constructor(context, record, category) {
        const { weights } = record;
        this.name = record.name ?? '';
        this.category = category;
        this.description = record.doc_string;
        this.metadata = metadataOf(record.metadata_props);
        this._context = context;
        this._element = elementOf(record);
        this.type = new TensorType(this._element.name, dimensionsOf(record.shape));
        this.encoding = '<';
        this._segment = weights && weights.segment !== null ? context.file.segment(weights.segment) : null;
        this._values = weights?.buffer?.length ? weights.buffer : null;
        if (weights && !this._segment && !this._values) {
            this._takeTypedField(weights);
        }
        this._fault = this._findFault();
    }

    _takeTypedField({ string_data, float_data, int32_data, int64_data, double_data, uint64_data }) {
        const fields = [string_data, float_data, int32_data, int64_data, double_data, uint64_data];
        const values = fields.find(({ length }) => length > 0);
        if (values === int32_data && this._element.bits === 6) {
            this._values = packSixBits(values);
        } else if (values) {
            [this._values, this.encoding] = [values, '|'];
        }
    }

    /** Netron formats scalars while it draws, so values that it would choke on must never count as at hand. */
    _findFault() {
        const { bits, name } = this._element;
        const count = countOf(this.type);
        const length = this._segment?.raw ?? this._values?.length ?? 0;
        if (!this._segment && !this._values) {
            return null;
        }
        if (this.encoding === '|' ? name !== 'string' && (bits < 8 || name.startsWith('complex')) : bits === 0) {
            return `values of type ${name} cannot be shown in this form`;
        }
        const fits = this.encoding === '|' ? length === count : count > 0 && length >= Math.ceil(count * bits / 8);
        const unit = this.encoding === '|' ? 'values' : 'bytes';
        return fits ? null : `it has ${length} ${unit}, which do not fit ${this.type}`;
    }

    peek() {
        return !this._segment && !this._fault;
    }

    read() {
        this._reading ??= this._read().catch((error) => {
            this._reading = null;
            throw error;
        });
        return this._reading;
    }

    async _read() {
        if (this._fault) {
            throw cannotShow(this.name, this._fault);
        }
        const named = (error) => {
            const cause = error.message.replace(/^[A-Z]/, (letter) => letter.toLowerCase()).replace(/\.$/, '');
            throw cannotShow(this.name, cause, { cause: error });
        };
        if (this._segment?.raw > MAX_BYTES) {
            // Netron puts an error's message where the values go, and then offers no export or statistics of a part.
            throw new TensorError(await this._preview().catch(named));
        }
        if (this._segment) {
            this._values = await this._context.file.read(this._segment).catch(named);
            this._segment = null;
        }
    }

    async _preview() {
        const { bits, name } = this._element;
        const values = await this._context.file.readStart(this._segment, PREVIEW_ELEMENTS * bits / 8);
        const type = new TensorType(name, [PREVIEW_ELEMENTS]);
        return [
            `The first ${PREVIEW_ELEMENTS} values, not checked against the checksum.`,
            'Read the rest with pzkm.open().',
            new this._context.Decoder({ type, encoding: '<', values }).toString(),
        ].join('\n');
    }

    get values() {
        if (!this.peek()) {
            throw cannotShow(this.name, this._fault ?? 'it has not been read');
        }
        return this._values;
    }
}

export class SparseTensor {

    constructor(context, { values, indices, dims }, category, name = values?.name) {
        this.name = name ?? '';
        this.category = category;
        this.type = new TensorType(values ? elementOf(values).name : 'undefined', dims, 'sparse');
        this.values = values && new DenseTensor(context, values, null);
        this.indices = indices && new DenseTensor(context, indices, null);
        this._read = false;
    }

    peek() {
        return this._read;
    }

    async read() {
        if (!(countOf(this.type) <= MAX_DENSE_ELEMENTS)) {
            throw cannotShow(this.name, `its dense form, ${this.type}, is too large`);
        }
        await Promise.all([this.values?.read(), this.indices?.read()]);
        if (this.values?.values && !this.indices?.values) {
            throw cannotShow(this.name, 'it has values but no indices');
        }
        this._read = true;
    }
}

/** The constant in a `Tensor` table. `context` has the `file` and Netron's `Decoder` of values. */
export const createTensor = (context, record, category = null) => record.sparse
    ? new SparseTensor(context, record.sparse, category, record.name)
    : new DenseTensor(context, record, category);
