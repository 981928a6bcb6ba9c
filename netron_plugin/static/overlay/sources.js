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
        /** What the first answer had: its `version`, and the `bytes` that were read at its `offset`. */
        this._first = null;
        this.size = null;
        this.unchecked = false;
    }

    async read(offset, length) {
        if (length === 0) {
            return new Uint8Array(0);
        }
        const answer = await this._fetch(offset, length);
        if (!this._first) {
            this._first = answer;
            Object.assign(this, { size: answer.size, unchecked: answer.checksums === 'graph' });
        } else if (!answer.version || answer.version !== this._first.version) {
            await this._checkSameFile(answer);
        }
        return answer.bytes;
    }

    /**
     * Our own server gives each state of a model its version. Another may give one file several, or none, so there
     * the file's header decides, whose checksums cover all the rest.
     */
    async _checkSameFile({ checksums }) {
        const { offset, bytes } = this._first;
        if (checksums || String((await this._fetch(offset, bytes.length)).bytes) !== String(bytes)) {
            throw new PzkmError('The model has changed since it was opened. Reload the page.');
        }
    }

    async _fetch(offset, length) {
        try {
            const range = `bytes=${offset}-${offset + length - 1}`;
            const response = await fetch(this._url, { headers: { Range: range }, cache: 'no-store' });
            const { headers, status } = response;
            const checksums = headers.get('PzkM-Checksums');
            if (status === 416) {
                return { offset, bytes: new Uint8Array(0), size: null };
            }
            if (!response.ok) {
                throw new PzkmError(checksums ? await response.text() : `The server answered with status ${status}.`);
            }
            const whole = headers.has('Content-Encoding') ? null : headers.get('Content-Length');
            const size = status === 206 ? headers.get('Content-Range')?.match(/\/(\d+)$/)?.[1] : whole;
            // A server that does not know Range sends the file from its start.
            const bytes = await readBody(response.body, status === 206 ? 0 : offset, length);
            return { offset, bytes, checksums, size: size ? Number(size) : null, version: headers.get('ETag') };
        } catch (error) {
            if (error instanceof PzkmError) {
                throw error;
            }
            throw new PzkmError('The server did not answer in full. Is it still running?', { cause: error });
        }
    }
}
