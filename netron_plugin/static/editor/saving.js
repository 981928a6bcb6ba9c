// Save, Download and Export edits.

import { make } from '../overlay/dom.js';
import { button, explained, line, note, say, select } from './controls.js';
import { applyDrafts, reportOmittedDrafts } from './drafts.js';
import { session } from './session.js';

const download = (href, name = '') => make('a', { href, download: name }).click();

/** The list is the page's own copy, so it can be had whatever has become of the server. */
export const exportButton = (text) => button(text, () => session.busyWith(() => explained('session', async () => {
    await (session.connection.status === 'open' ? applyDrafts() : session.settled());
    const url = URL.createObjectURL(new Blob([session.editList], { type: 'application/json' }));
    download(url, 'edits.json');
    setTimeout(() => URL.revokeObjectURL(url), 60000);
    reportOmittedDrafts();
})), { title: 'For pzkm edit --edits' });

export class Saving {

    constructor() {
        this._format = select('Format', [['pzkm', 'PzkM'], ['onnx', 'ONNX']], () => this.update());
        this._format.value = session.state.format;
        this._overwrite = make('input', { type: 'checkbox' });
        this._target = make('span');
        this._choice = make('label', { className: 'editor-hint' }, this._overwrite, this._target);
        this._buttons = [
            button('Save', () => this.save(), { title: 'Write a new file beside the source (Ctrl+S)' }),
            button('Download', () => this._write('download', ({ name }) => {
                download('session/download');
                return `Sent ${name} to the browser.`;
            })),
        ];
        this._writing = false;
        this._anyway = button('', () => {}, { hidden: true, title: 'For a model that is meant for another runtime' });
        const notes = [note('session'), this._anyway, note('drafts')];
        this.elements = [line(this._buttons, this._format), this._choice, notes];
    }

    save() {
        return this._write('save', ({ path }) => `Saved to ${path}`);
    }

    async _write(action, report, loadCheck = true) {
        if (this._writing) {
            return;
        }
        this._writing = true;
        const members = { format: this._format.value, overwrite: this._overwrite.checked, loadCheck };
        this._anyway.hidden = true;
        const write = async () => {
            await applyDrafts();
            const answer = await session.act(action, members).catch((error) => {
                Object.assign(this._anyway, {
                    hidden: !error.loadRefusal,
                    textContent: action === 'save' ? 'Save anyway' : 'Download anyway',
                    onclick: () => this._write(action, report, false),
                });
                throw error;
            });
            reportOmittedDrafts();
            return report(answer);
        };
        await session.busyWith(() => explained('session', write, 'success'));
        this._writing = false;
    }

    /** What was said of saving, or of a refusal, was about the model before. */
    forget() {
        say('session', '');
        say('drafts', '');
        this._anyway.hidden = true;
    }

    update() {
        const { replaceable, problemCount } = session.state;
        const name = replaceable[this._format.value];
        // Consent to overwrite is for one file.
        this._overwrite.checked &&= this._target.textContent === `Overwrite ${name}`;
        this._target.textContent = `Overwrite ${name}`;
        this._choice.hidden = !name;
        for (const element of this._buttons) {
            element.disabled = problemCount > 0;
        }
    }
}
