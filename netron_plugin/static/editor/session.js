// The page's side of the session. The server holds the model; this asks it, and draws what it answers.

import { viewer } from '../overlay/viewer.js';

/** Text from a field, for the server to read as 'one' number, a 'list' of them, 'words', or 'any' value. */
export const typed = (kind, text) => ({ $typed: kind, text });

const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? '' : '.');

const request = async (url, options) => {
    const response = await fetch(`session/${url}`, options).catch((cause) => {
        throw new Error('The server does not answer. Is `pzkm view` still running?', { cause });
    });
    const body = await response.json().catch(() => ({ error: `the server answered with status ${response.status}` }));
    if (body.error) {
        throw Object.assign(new Error(sentence(body.error)), { state: body.state });
    }
    return body;
};

/**
 * Sends 'state' when the history or the problems have changed, 'busy' when `busy` has, and 'failure' if a check
 * fails. A state is `inPlace` if it comes of an edit that moved no node, so that the old drawing's positions hold.
 */
class Session extends EventTarget {

    constructor() {
        super();
        this.state = null;
        /** Awaited after each new drawing, with the operation that caused it, if one did. */
        this.afterDrawing = async () => {};
        /** Whether a change is on its way to the page. Its check comes afterwards. */
        this.busy = false;
        this._queue = Promise.resolve();
    }

    async start() {
        const { token, ...state } = await request('state');
        this._token = token;
        await viewer.ready;
        // Another tab may have made an edit while this one was loading.
        this.state = state;
        await this.catchUp();
        this._check();
    }

    /** Show what other tabs have done. */
    catchUp() {
        return this._inTurn(async () => this._adopt(await request('state')), { quietly: true });
    }

    /** Ask one of the questions in details.py about the model on show. */
    async ask(question, about) {
        const { revision } = this.state;
        try {
            return await request(`ask/${question}?with=${encodeURIComponent(JSON.stringify({ ...about, revision }))}`);
        } catch (error) {
            if (error.state) {
                this.catchUp().catch(() => {});
            }
            throw error;
        }
    }

    /** Apply one operation of the edit list. Resolves, once it shows, to its warnings. */
    async edit(operation) {
        const { steps } = await this.act('edit', { operation });
        return steps.at(-1).warnings.map(sentence).join(' ');
    }

    /** Ask the server to change or write something. Resolves to its answer, once that shows. */
    act(action, members = {}) {
        return this._inTurn(async () => {
            const body = JSON.stringify({ ...members, revision: this.state.revision });
            const headers = { 'Content-Type': 'application/json', 'PzkM-Token': this._token };
            const answer = await request(`do/${action}`, { method: 'POST', headers, body }).catch(async (error) => {
                await this._adopt(error.state ?? this.state);
                throw error;
            });
            await this._adopt(answer, members.operation);
            return answer;
        });
    }

    async _adopt(state, operation) {
        const earlier = this.state;
        if (state.serial < earlier.serial) {
            return;
        }
        this.state = state;
        this.dispatchEvent(new CustomEvent('state', { detail: { inPlace: Boolean(operation) && state.inPlace } }));
        if (state.drawing !== earlier.drawing) {
            // A check that ends meanwhile, for any tab, may replace the model while it is being read.
            await viewer.reload().catch(() => viewer.reload());
            await this.afterDrawing(operation);
        }
        if (state.revision !== earlier.revision) {
            this._check();
        }
    }

    /** Finding problems takes longer than drawing, so it comes second, and gives way to a quick next edit. */
    _check() {
        clearTimeout(this._timer);
        this._timer = setTimeout(async () => {
            if (this.busy) {
                this._check();
                return;
            }
            try {
                const state = await request('check');
                await this._inTurn(() => this._adopt(state), { quietly: true });
            } catch (error) {
                this.dispatchEvent(new CustomEvent('failure', { detail: error }));
            }
        }, 50);
    }

    _inTurn(work, { quietly = false } = {}) {
        const result = this._queue.then(work);
        const queue = this._queue = result.catch(() => {}).then(() => queue === this._queue && this._setBusy(false));
        this._setBusy(this.busy || !quietly);
        return result;
    }

    _setBusy(busy) {
        this.busy = busy;
        this.dispatchEvent(new Event('busy'));
    }
}

export const session = new Session();
