// The named values that join nodes, and their quantization parameters.

import { countOf } from './pzkm-types.js';

// Netron writes a line for each channel.
const MAX_CHANNELS = 2 ** 16;
const KEYS = ['SCALE_TENSOR', 'ZERO_POINT_TENSOR', 'AXIS_TENSOR'];

/** The numbers in a constant that is at hand. */
const numbersOf = (Decoder, tensor) => {
    const decoder = new Decoder(tensor);
    return decoder.empty ? [] : [decoder.value].flat(Infinity);
};

// Netron recognises this class by its name.
export class Value {

    constructor(name) {
        this.name = name;
        this.type = null;
        this.initializer = null;
        this.description = '';
        this.metadata = [];
        this._annotation = null;
    }

    /** `names` maps SCALE_TENSOR and the like to names, and `find` gives the constant of a name. */
    annotate(names, find, Decoder) {
        const [scale, offset, axis] = KEYS.map((key) => find(names.get(key)));
        const tensors = [scale, offset, axis].filter((tensor) => tensor);
        const listable = tensors.every(({ type }) => countOf(type) <= MAX_CHANNELS);
        const linear = Boolean(scale) && tensors.length === names.size && listable;
        this._annotation = { names, scale, offset, tensors: linear ? tensors : [], Decoder };
        if (linear && axis?.peek() && countOf(axis.type) === 1) {
            this.description = `${this.description} Quantized along axis ${numbersOf(Decoder, axis)}.`.trimStart();
        }
    }

    /** Fetch the quantization parameters that are too long to lie in the graph. Never fails. */
    async prepare() {
        await Promise.allSettled(this._annotation?.tensors.map((tensor) => tensor.read()) ?? []);
    }

    /** The parameters where they are at hand, and otherwise the names of their tensors. */
    get quantization() {
        if (!this._annotation) {
            return null;
        }
        const { names, scale, offset, tensors, Decoder } = this._annotation;
        if (tensors.length > 0 && tensors.every((tensor) => tensor.peek())) {
            const [scales, offsets] = [scale, offset].map((tensor) => tensor ? numbersOf(Decoder, tensor) : []);
            // Netron shows nothing at all for a scale of 1 with a zero point of 0, but does for the text '1'.
            return { type: 'linear', scale: scales.length === 1 && scales[0] === 1 ? ['1'] : scales, offset: offsets };
        }
        // Netron asks once when it lists a value and again when that is unfolded, by when these have arrived.
        this.prepare();
        return { type: 'annotation', value: names };
    }
}
