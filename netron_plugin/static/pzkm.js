// Generated from schema/pzkm.fbs by netron_plugin/templates/pzkm.js.j2. Do not edit.

import { Bundle, openBundle } from './pzkm-bundle.js';
import { PzkmError } from './pzkm-error.js';
import { PzkmFile, StreamSource } from './pzkm-file.js';
import { openModel } from './pzkm-model.js';

export const EXTENSIONS = ['.pzkm', '.pmodelmeta'];
export const SIGNATURE = /^[^]{4}PZKM/;

/** Whether a file with this name, which starts with `bytes`, is meant to be PzkM. 2021 files have no identifier. */
export const isPzkm = (name, bytes) =>
    SIGNATURE.test(String.fromCharCode(...bytes.subarray(0, 8))) ||
    EXTENSIONS.some((extension) => name.toLowerCase().endsWith(extension));

/** Netron's entry point. A stream with a `source` holds only the file's start, and the rest is read from there. */
export class ModelFactory {

    async match(context) {
        const { identifier, stream } = context;
        if (stream && (stream.source || isPzkm(identifier, stream.peek(Math.min(stream.length, 8))))) {
            return context.set('pzkm');
        }
        return null;
    }

    async open(context) {
        const { identifier, stream } = context;
        try {
            const file = await PzkmFile.open(stream.source ?? new StreamSource(stream));
            return await (Bundle.isIn(file) ? openBundle : openModel)(file, context);
        } catch (error) {
            throw new PzkmError(`${identifier}: ${error.message}`, { cause: error });
        }
    }
}
