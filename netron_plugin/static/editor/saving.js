// Save, Download and Export edits.

import { button, explained, line, make, say, select } from './controls.js';
import { applyDrafts, drafts } from './drafts.js';
import { session } from './session.js';

const download = (href, name = '') => make('a', { href, download: name }).click();

/** The list is the page's own copy, so it can be had whatever has become of the server. */
export const exportButton = (text) => button(text, async () => {
    await session.settled();
    const url = URL.createObjectURL(new Blob([session.editList], { type: 'application/json' }));
    download(url, 'edits.json');
    setTimeout(() => URL.revokeObjectURL(url), 60000);
}, { title: 'For pzkm edit --edits' });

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
        this.elements = [line(this._buttons, this._format), this._choice];
    }

    save() {
        return this._write('save', ({ path }) => `Saved to ${path}`);
    }

    async _write(action, report) {
        if (this._writing) {
            return;
        }
        this._writing = true;
        const members = { format: this._format.value, overwrite: this._overwrite.checked };
        const write = async () => {
            await applyDrafts();
            const answer = await session.act(action, members);
            const left = drafts().map(({ dataset }) => `“${dataset.key}”`).join(', ');
            say('drafts', left && `What is typed in ${left} was not applied, and is not in the file.`, 'warning');
            return report(answer);
        };
        await session.busyWith(() => explained('session', write, 'success'));
        this._writing = false;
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
