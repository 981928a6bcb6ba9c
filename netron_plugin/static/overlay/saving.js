// Saving a weight as .npy, for the types whose values Netron's own writer does not know.

import { TensorSidebar } from '../view.js';
import { TensorType } from '../pzkm-types.js';
import { wrap } from './hooks.js';

const complex = (descr, Parts) => (values) =>
    ({ descr, data: Parts.from(values.flatMap((value) => [value.real ?? value, value.imaginary ?? 0])) });
const widened = (descr, Wider) => (values) => ({ descr, data: Wider.from(values, Number) });

const strings = (values) => {
    const points = values.map((text) => Array.from(text, (letter) => letter.codePointAt(0)));
    const width = points.reduce((most, { length }) => Math.max(most, length), 1);
    const data = new Uint32Array(points.length * width);
    points.forEach((text, i) => data.set(text, i * width));
    return { descr: `<U${width}`, data };
};

const ENCODERS = new Map([
    ['complex<float32>', complex('<c8', Float32Array)],
    ['complex<float64>', complex('<c16', Float64Array)],
    ['uint4', widened('|u1', Uint8Array)],
    ['uint2', widened('|u1', Uint8Array)],
    ['int2', widened('|i1', Int8Array)],
    // Its range is beyond that of float16, which Netron would write.
    ['float8e8m0', widened('<f4', Float32Array)],
    ['string', strings],
]);

/** Version 1.0 of the format, as numpy.lib.format describes it. */
const npy = ({ descr, data }, dimensions) => {
    const shape = dimensions.map((length) => `${length},`).join(' ');
    const header = `{'descr': '${descr}', 'fortran_order': False, 'shape': (${shape}), }`;
    const length = Math.ceil((10 + header.length + 1) / 64) * 64 - 10;
    const parts = [Uint8Array.of(0x93), 'NUMPY', Uint8Array.of(1, 0, length & 255, length >> 8)];
    return new Blob([...parts, `${header.padEnd(length - 1)}\n`, data], { type: 'application/octet-stream' });
};

/** Netron does not export the class that shows values, so let a sidebar make one. */
const findTensorView = (view) => {
    const initializer = { type: new TensorType('float32', []), peek: () => false, read: () => new Promise(() => {}) };
    const model = { attachment: { metadata: { tensor: () => [] } } };
    const sidebar = new TensorSidebar({ host: view.host, model }, { value: [{ name: '', initializer }] });
    let found = null;
    sidebar.addEntry = (name, item) => {
        found = name === 'value' ? item.constructor : found;
    };
    sidebar.render();
    return found;
};

export const installSaving = (view) => wrap(findTensorView(view)?.prototype, 'export', async function (save) {
    const { name, type } = this._tensor;
    const encode = ENCODERS.get(type.dataType);
    if (!encode) {
        return save();
    }
    const file = await view.host.save('NumPy Array', 'npy', name.replace(/[/:.]/g, '_') || 'tensor');
    return view.host.export(file, npy(encode(this._tensor.value.flat(Infinity)), type.shape.dimensions));
});
