// How a weight's values are distributed.

import { Tensor } from '../base.js';
import { TensorType, bitsOf, countOf } from '../pzkm-types.js';

export const OUTLIER_DEVIATIONS = 6;
const BINS = 64;
// A multiple of 8, so that a piece of a packed type begins at a byte.
const PIECE = 2 ** 18;
const TYPED_ARRAYS = { float32: Float32Array, float64: Float64Array, int8: Int8Array, uint8: Uint8Array };

const asNumber = (value) => typeof value === 'object' ? Math.hypot(value.real, value.imaginary) : Number(value);

/** The values as flat lists of numbers; of complex ones, the magnitudes. Netron decodes the rarer types. */
function* piecesOf(tensor) {
    const { dataType } = tensor.type;
    const bits = bitsOf(dataType);
    if (!bits || tensor.encoding !== '<' || tensor.stride || !(tensor.values instanceof Uint8Array)) {
        yield [new Tensor(tensor).value].flat(Infinity).map(asNumber);
        return;
    }
    const count = countOf(tensor.type);
    for (let start = 0; start < count; start += PIECE) {
        const length = Math.min(PIECE, count - start);
        // A copy, since a typed array must be aligned.
        const values = tensor.values.slice(start * bits / 8, Math.ceil((start + length) * bits / 8));
        const type = new TensorType(dataType, [length]);
        yield dataType in TYPED_ARRAYS
            ? new TYPED_ARRAYS[dataType](values.buffer)
            : new Tensor({ type, encoding: '<', values }).value.map(asNumber);
    }
}

/** Call `visit` with each piece, and let the page answer in between. */
const scan = async (tensor, visit) => {
    let since = performance.now();
    for (const piece of piecesOf(tensor)) {
        visit(piece);
        if (performance.now() - since > 50) {
            await new Promise((resolve) => setTimeout(resolve));
            since = performance.now();
        }
    }
};

const summarise = async (tensor) => {
    const found = { count: 0, finite: 0, zeros: 0, nans: 0, infinities: 0, min: Infinity, max: -Infinity };
    let [mean, squares, whole] = [0, 0, true];
    await scan(tensor, (values) => {
        found.count += values.length;
        for (const value of values) {
            if (Number.isFinite(value)) {
                // Welford's method, which keeps its precision where the mean is far from zero.
                const step = value - mean;
                mean += step / ++found.finite;
                squares += step * (value - mean);
                found.zeros += value === 0 ? 1 : 0;
                found.min = Math.min(found.min, value);
                found.max = Math.max(found.max, value);
                whole &&= Number.isInteger(value);
            } else {
                found[Number.isNaN(value) ? 'nans' : 'infinities']++;
            }
        }
    });
    return { ...found, mean, deviation: Math.sqrt(squares / found.finite), whole };
};

/**
 * The counts of values, zeros, NaNs, infinities and outliers, and the `bins` of the finite values, which are `width`
 * wide from `min` on. `outlierBins` counts the outliers in each.
 */
export const measureDistribution = async (tensor) => {
    const summary = await summarise(tensor);
    const { min, max, mean, deviation, finite, whole } = summary;
    // Bins that held different numbers of integers would look like a comb.
    const width = whole ? Math.ceil((max - min + 1) / BINS) : max / BINS - min / BINS || 1;
    const length = finite === 0 ? 0 : Math.min(BINS, Math.floor(max / width - min / width) + 1);
    const [bins, outlierBins] = [new Array(length).fill(0), new Array(length).fill(0)];
    await scan(tensor, (values) => {
        for (const value of values) {
            if (Number.isFinite(value)) {
                const bin = Math.min(length - 1, Math.floor((value - min) / width));
                bins[bin]++;
                outlierBins[bin] += Math.abs(value - mean) > OUTLIER_DEVIATIONS * deviation ? 1 : 0;
            }
        }
    });
    return { ...summary, width, bins, outlierBins, outliers: outlierBins.reduce((sum, count) => sum + count, 0) };
};
