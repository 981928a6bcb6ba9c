// Requests to the editor's routes, and what they tell of the server.

/** Make a message a sentence. A first word that is not plain English, such as a path or a type, keeps its case. */
export const sentence = (text, startsWithPath = false) => {
    const start = !startsWithPath && /^[a-z]+ /.test(text) ? text[0].toUpperCase() : text[0];
    return start + text.slice(1) + (/[.?]$/.test(text) ? '' : '.');
};

/** Sends 'change' when `status` has changed. */
export class Connection extends EventTarget {

    constructor() {
        super();
        /** 'open'; 'lost' while the server does not answer; 'restarted' once another run answers in its place. */
        this.status = 'open';
        /** The JSON of every operation of the run, by its id. The page keeps it so that it outlives the server. */
        this.entries = [];
        this._headers = {};
    }

    /** Tie this connection to the run that answers now, and return its state. */
    async open() {
        const { token, run, ...state } = await this.get('state');
        this._headers = { 'PzkM-Token': token, 'PzkM-Run': run };
        return state;
    }

    get(url) {
        return this._request(url, {});
    }

    post(url, body) {
        return this._request(url, { method: 'POST', body: JSON.stringify(body) });
    }

    async _request(url, options) {
        const known = this.entries.length;
        const headers = { ...this._headers, 'Content-Type': 'application/json', 'PzkM-Entries': known };
        const response = await fetch(`session/${url}`, { ...options, headers }).catch((cause) => {
            this._setStatus('lost');
            throw new Error('The server does not answer.', { cause });
        });
        const body = await response.json()
            .catch(() => ({ error: `the server answered with status ${response.status}` }));
        this._setStatus(body.restarted ? 'restarted' : 'open');
        (body.state ?? body).entries?.forEach((entry, number) => {
            this.entries[known + number] = entry;
        });
        if (body.error) {
            const { error, located, state, loadRefusal } = body;
            throw Object.assign(new Error(sentence(error, located)), { state, loadRefusal });
        }
        return body;
    }

    _setStatus(status) {
        if (status !== this.status) {
            this.status = status;
            this.dispatchEvent(new Event('change'));
        }
    }
}
