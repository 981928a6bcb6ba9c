// The strip beside the graph: the main buttons, the problems and the history.

import { viewer } from '../overlay/viewer.js';
import { button, explained, heading, hint, make, note, select } from './controls.js';
import { marks, nodeFinder, withHolders } from './marks.js';
import { session } from './session.js';
import { showAddNode } from './sidebars.js';

const line = (...children) => make('div', { className: 'editor-line' }, children);

const download = (href) => make('a', { href, download: '' }).click();

export const act = (action, members) => {
    // A form's warning may be about the very edit that is undone. The history keeps those that still hold.
    document.querySelectorAll('.editor-note.warning').forEach((element) => element.replaceChildren());
    return explained('session', () => session.act(action, members));
};

/** Go into the graphs around a node, and open its sidebar. */
const showNode = async (position) => {
    const { view } = viewer;
    const find = nodeFinder();
    const nodes = withHolders(position).map(find).filter((node) => node);
    if (nodes[0] && nodes[0].graph !== view.activeTarget) {
        await view.pushTarget(nodes[0].graph, nodes[1] ?? null);
    }
    if (nodes[0]) {
        await viewer.reveal(nodes[0], { activate: true });
    }
};

const problemItem = ({ message, node }) =>
    make('li', {}, node ? button(message, () => showNode(node), { className: 'editor-link' }) : message);

const stepItem = ({ op, label, warnings }, position) => make('li', {},
    make('span', { title: label }, label),
    op === 'remove_nodes' && button('Recover', () => act('recover', { position }), { title: 'Bring these nodes back' }),
    warnings.map((text) => make('p', { className: 'editor-note warning' }, text)));

class Saving {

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
        this.elements = [line(this._buttons, this._format), this._choice];
    }

    save() {
        return this._write('save', ({ path }) => `Saved to ${path}`);
    }

    _write(action, report) {
        const members = { format: this._format.value, overwrite: this._overwrite.checked };
        return explained('session', async () => report(await session.act(action, members)), 'success');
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

export class Dock {

    constructor() {
        this.saving = new Saving();
        this._undo = button('Undo', () => act('undo'), { title: 'Ctrl+Z' });
        this._redo = button('Redo', () => act('redo'), { title: 'Ctrl+Shift+Z' });
        this._reset = button('Reset', () => act('reset'), { title: 'Back to the source; Undo brings the edits back' });
        this._export = button('Export edits', () => download('session/edits.json'), { title: 'For pzkm edit --edits' });
        this._status = make('span', { className: 'editor-hint' });
        this._problemsHeading = heading('Problems');
        this._problems = make('ul', { className: 'editor-problems', 'aria-label': 'Problems' });
        this._steps = make('ol', { className: 'editor-history', 'aria-label': 'History' });
        this._empty = hint('No edits yet. Click a node, an edge or a weight to change it.');
        this._revision = session.state.revision;
        this.element = make('aside', { id: 'editor-dock', className: 'editor', 'aria-label': 'Editor' },
            make('header', {}, make('h1', {}, 'Editor'), this._status),
            line(button('Add node', showAddNode), button('Model', () => viewer.view.showModelProperties())),
            this.saving.elements, note('session'),
            this._problemsHeading, this._problems,
            heading('History'), line(this._undo, this._redo, this._reset),
            this._empty, this._steps, line(this._export));
        session.addEventListener('state', () => this.update());
        session.addEventListener('busy', () => this._showStatus());
        this.update();
    }

    _showStatus() {
        const { busy, state } = session;
        const checking = state.problems === null;
        this.element.setAttribute('aria-busy', busy);
        this.element.dataset.checked = !checking;
        this._status.textContent = busy ? 'working…' : checking ? 'checking…' : state.unsaved ? 'unsaved' : '';
    }

    update() {
        const { revision, steps, undone, canUndo, canRedo, problems, problemCount } = session.state;
        this._undo.disabled = !canUndo;
        this._redo.disabled = !canRedo;
        this._reset.disabled = this._export.disabled = steps.length === 0;
        this._empty.hidden = steps.length + undone.length > 0;
        this._steps.replaceChildren(...steps.map(stepItem),
            ...undone.map((label) => make('li', { className: 'undone' }, make('span', {}, label))));
        if (revision !== this._revision) {
            this._revision = revision;
            this._steps.children[steps.length - 1]?.scrollIntoView({ block: 'nearest' });
            this.element.querySelector('.editor-note.success')?.replaceChildren();
        }
        // Until the check is in, the old problems stay listed, but their positions may be out of date.
        if (problems) {
            this._problems.replaceChildren(...problems.map(problemItem));
            this._problemsHeading.textContent = `Problems (${problemCount})`;
        }
        this._problems.inert = !problems;
        this._problemsHeading.hidden = this._problems.hidden = this._problems.children.length === 0;
        marks.problems((problems ?? []).flatMap(({ node }) => node ?? []));
        this.saving.update();
        this._showStatus();
    }
}
