// Sources (see pzkm-file.js) that read parts of a file from a URL or from the user's disk.

import { PzkmError } from '../pzkm-error.js';

export class BlobSource {

    constructor(blob) {
        this._blob = blob;
        this.size = blob.size;
    }

    async read(offset, length) {
        try {
            return new Uint8Array(await this._blob.slice(offset, offset + length).arrayBuffer());
        } catch (error) {
            throw new PzkmError('The file has changed or gone since it was opened. Open it again.', { cause: error });
        }
    }
}

/** Collect `length` bytes of a body after `skip` others, and drop the connection there. Memory follows what arrives. */
const readBody = async (body, skip, length) => {
    const reader = body.getReader();
    const pieces = [];
    let filled = 0;
    while (filled < length) {
        const { done, value } = await reader.read();
        if (done) {
            break;
        }
        const piece = value.subarray(skip, skip + length - filled);
        skip = Math.max(0, skip - value.length);
        if (piece.length > 0) {
            pieces.push(piece);
            filled += piece.length;
        }
    }
    // A response that is complete by now keeps its connection.
    reader.read().then(({ done }) => done || reader.cancel()).catch(() => {});
    const bytes = new Uint8Array(filled);
    let at = 0;
    for (const piece of pieces) {
        bytes.set(piece, at);
        at += piece.length;
    }
    return bytes;
};

export class HttpSource {

    constructor(url) {
        this._url = url;
        this._tag = undefined;
        this.size = null;
        this.unchecked = false;
    }

    async read(offset, length) {
        if (length === 0) {
            return new Uint8Array(0);
        }
        try {
            const range = `bytes=${offset}-${offset + length - 1}`;
            const response = await fetch(this._url, { headers: { Range: range }, cache: 'no-store' });
            if (response.status === 416) {
                return new Uint8Array(0);
            }
            await this._accept(response);
            // A server that does not know Range sends the file from its start.
            return await readBody(response.body, response.status === 206 ? 0 : offset, length);
        } catch (error) {
            if (error instanceof PzkmError) {
                throw error;
            }
            throw new PzkmError('The server did not answer in full. Is it still running?', { cause: error });
        }
    }

    async _accept(response) {
        const { headers, status } = response;
        const ours = headers.get('PzkM-Checksums');
        if (!response.ok) {
            throw new PzkmError(ours ? await response.text() : `The server answered with status ${status}.`);
        }
        const tag = ours && headers.get('ETag');
        if (this._tag !== undefined && tag !== this._tag) {
            await response.body.cancel();
            throw new PzkmError('The model has changed since it was opened. Reload the page.');
        }
        const whole = headers.has('Content-Encoding') ? null : headers.get('Content-Length');
        const size = status === 206 ? headers.get('Content-Range')?.match(/\/(\d+)$/)?.[1] : whole;
        this._tag = tag;
        this.size = size ? Number(size) : null;
        this.unchecked = ours === 'graph';
    }
}
