// The page's side of the session. The server holds the model; this asks it, and draws what it answers.

import { viewer } from '../overlay/viewer.js';
import { Connection, sentence } from './connection.js';

const WATCH_INTERVAL = 1500;

/** Text from a field, for the server to read. form_values.py lists the kinds. */
export const typed = (kind, text) => ({ $typed: kind, text });

/**
 * Sends these events:
 *
 *   state    the history or the problems have changed. `detail.inPlace` is the operation that caused it, if that
 *            moved no node, so that the old drawing's positions hold.
 *   busy     `busy` has changed
 *   trouble  `connection.status`, `drawingError` or `changedFile` may have changed
 *   failure  a check has failed, with the error in `detail`
 */
class Session extends EventTarget {

    constructor() {
        super();
        this.connection = new Connection();
        this.state = null;
        /** Awaited after each new drawing, with the operation that caused it, if one did. */
        this.afterDrawing = async () => {};
        /** Why the drawing is out of date, if the last attempt to renew it failed. */
        this.drawingError = null;
        /** The model's file or data file that has changed on disk, if one has. */
        this.changedFile = null;
        /** Whether the page is being loaded again on purpose. */
        this.leaving = false;
        this._queue = Promise.resolve();
        this._underWay = 0;
        this._foreignChanges = 0;
        this._wasLost = false;
        this.connection.addEventListener('change', () => this._reportTrouble());
    }

    async start() {
        this.state = await this.connection.open();
        this._drawn = { drawing: this.state.drawing, revision: this.state.revision };
        this._reportTrouble({ changedFile: this.state.changedFile });
        await viewer.ready;
        // Another tab may have made an edit while this one was loading.
        await this.catchUp();
        this._check();
        this._watch();
    }

    /** Whether a change is on its way to the page. Its check comes afterwards. */
    get busy() {
        return this._underWay > 0;
    }

    /** Be busy until `work`, which leads to a change, is done. */
    async busyWith(work) {
        this._countBusy(1);
        try {
            return await work();
        } finally {
            this._countBusy(-1);
        }
    }

    /** Whether a node's position in the drawing is its position in the server's model. */
    get positionsHold() {
        return this._drawn.revision === this.state.revision;
    }

    /** The JSON that `pzkm edit` replays, of the edits that this page lists. */
    get editList() {
        const lines = this.state.steps.map(({ id }) => `  ${this.connection.entries[id]}`);
        return `[\n${lines.join(',\n')}\n]\n`;
    }

    /** Resolves once all that has been asked for so far shows, or has been refused. */
    settled() {
        return this._queue;
    }

    /** Show what other tabs have done, and renew a drawing that is out of date. */
    catchUp() {
        return this._inTurn(async () => this._adopt(await this.connection.get('state')));
    }

    /** Ask one of the questions in details.py about the model on show. */
    async ask(question, about) {
        const query = encodeURIComponent(JSON.stringify({ ...about, revision: this.state.revision }));
        try {
            return await this.connection.get(`ask/${question}?with=${query}`);
        } catch (error) {
            if (error.state) {
                this.catchUp().catch(() => {});
            }
            throw error;
        }
    }

    /** Apply one operation of the edit list. Resolves, once it shows, to its warnings. */
    async edit(operation) {
        const { steps, unchanged } = await this.act('edit', { operation });
        const notes = unchanged ? ['this changes nothing, so it is not listed'] : steps.at(-1).warnings;
        return notes.map((text) => sentence(text)).join(' ');
    }

    /** Ask the server to change or write something. Resolves to its answer, once that shows. */
    act(action, members = {}) {
        const seen = this._foreignChanges;
        const send = async () => {
            if (seen !== this._foreignChanges) {
                throw new Error('The model was changed in another tab; this one now shows it.');
            }
            const body = { ...members, revision: this.state.revision };
            const answer = await this.connection.post(`do/${action}`, body).catch(async (error) => {
                if (error.state) {
                    await this._adopt(error.state);
                }
                throw error;
            });
            await this._adopt(answer, { own: true, operation: members.operation });
            return answer;
        };
        return this.busyWith(() => this._inTurn(send));
    }

    /** Give the run that has taken the server's place those of this page's edits that it lacks. */
    async handOver() {
        const connection = new Connection();
        const { revision } = await connection.open();
        await connection.post('do/restore', { edits: this.editList, revision });
        this.reloadPage();
    }

    reloadPage() {
        this.leaving = true;
        window.location.reload();
    }

    async _adopt(state, { own = false, operation = null } = {}) {
        const earlier = this.state;
        if (state.serial < earlier.serial) {
            return;
        }
        const revised = state.revision !== earlier.revision;
        const inPlace = revised && state.inPlace && this.positionsHold ? operation : null;
        this.state = state;
        this._foreignChanges += revised && !own ? 1 : 0;
        if (inPlace) {
            this._drawn.revision = state.revision;
        }
        this._reportTrouble({ changedFile: state.changedFile });
        this.dispatchEvent(new CustomEvent('state', { detail: { inPlace } }));
        const redrawn = state.drawing !== this._drawn.drawing && await this._redraw();
        if (redrawn || state.unchanged) {
            await this.afterDrawing(operation);
        }
        if (revised) {
            this._check();
        }
    }

    /** Resolves to whether the drawing is now that of `state`. */
    async _redraw() {
        const { drawing, revision } = this.state;
        try {
            // A check that ends meanwhile, for any tab, may replace the model while it is being read.
            await viewer.reload().catch(() => viewer.reload());
        } catch (error) {
            this._reportTrouble({ drawingError: error.message });
            return false;
        }
        this._drawn = { drawing, revision };
        this._reportTrouble({ drawingError: null });
        return true;
    }

    /** Finding problems takes longer than drawing, so it comes second, and gives way to a quick next edit. */
    _check() {
        clearTimeout(this._checkTimer);
        this._checkTimer = setTimeout(async () => {
            if (this.busy) {
                this._check();
                return;
            }
            try {
                const state = await this.connection.get('check');
                await this._inTurn(() => this._adopt(state));
            } catch (error) {
                if (this.connection.status === 'open') {
                    this.dispatchEvent(new CustomEvent('failure', { detail: error }));
                }
            }
        }, 50);
    }

    /** Make up for whatever a lost connection made the page miss. */
    async reconnect() {
        this._wasLost = false;
        await this.catchUp();
        this._check();
    }

    /** Notice a lost or new server, and a changed file, without waiting for the user's next action. */
    _watch() {
        const look = async () => {
            const { changedFile } = await this.connection.get('watch');
            this._reportTrouble({ changedFile });
            if (!this.busy && (this.drawingError || this._wasLost)) {
                await this.reconnect();
            }
        };
        setTimeout(async () => {
            if (!document.hidden) {
                await look().catch(() => {}); // the connection's status tells of it
            }
            this._watch();
        }, WATCH_INTERVAL);
    }

    _reportTrouble(changes = {}) {
        Object.assign(this, changes);
        this._wasLost ||= this.connection.status === 'lost';
        this.dispatchEvent(new Event('trouble'));
    }

    _inTurn(work) {
        const result = this._queue.then(work);
        this._queue = result.catch(() => {});
        return result;
    }

    _countBusy(step) {
        this._underWay += step;
        this.dispatchEvent(new Event('busy'));
    }
}

export const session = new Session();
