// An ONNX file that Netron reads by itself may come without its data file. Netron then calls the weights empty.

import { TensorError, quoted } from '../pzkm-error.js';
import { wrap } from './hooks.js';
import { Wiring, elementCount } from './wiring.js';

export const DATA_EXTENSIONS = ['.data', '.onnx_data'];

/** Of files that are picked together, Netron opens the `first` that it knows, which may be the data file. */
export const modelAmong = (first, files) => {
    const isData = DATA_EXTENSIONS.some((extension) => first.name.toLowerCase().endsWith(extension));
    return (isData && files.find(({ name }) => name.toLowerCase().endsWith('.onnx'))) || first;
};

const explainWhenMissing = (tensor) => {
    let isMissing = false;
    wrap(tensor, 'peek', (peek) => !isMissing && peek());
    wrap(tensor, 'read', async (read) => {
        await read();
        isMissing = !tensor.values;
        if (isMissing) {
            throw new TensorError(`The values are in ${quoted(tensor.location)}, which is missing or too short. ` +
                'Open that file together with the model, or use `pzkm view`.');
        }
    });
};

export const watchExternalData = ({ modules, functions }) => {
    const values = [...modules, ...functions ?? []].flatMap((graph) => [...new Wiring(graph).reads.values()].flat());
    const isExternal = (tensor) => tensor?.location && tensor.peek?.() === false && elementCount(tensor) > 0;
    new Set(values.map(({ initializer }) => initializer).filter(isExternal)).forEach(explainWhenMissing);
};
