// The strip beside the graph: the main buttons, the problems and the history.

import { make } from '../overlay/dom.js';
import { viewer } from '../overlay/viewer.js';
import { button, explained, fileButton, heading, hint, line } from './controls.js';
import { marks, nodesAt, withHolders } from './marks.js';
import { Saving, exportButton } from './saving.js';
import { session } from './session.js';
import { showAddNode } from './sidebars.js';

export const act = (action, members) => {
    // A form's warning may be about the very edit that is undone. The history keeps those that still hold.
    document.querySelectorAll('.editor-note.warning').forEach((element) => element.replaceChildren());
    return explained('session', () => session.act(action, members));
};

/** Go into the graphs around a node, and open its sidebar. */
const showNode = async (position) => {
    const { view } = viewer;
    const nodes = nodesAt(withHolders(position));
    if (nodes[0] && nodes[0].graph !== view.activeTarget) {
        await view.pushTarget(nodes[0].graph, nodes[1] ?? null);
    }
    if (nodes[0]) {
        await viewer.reveal(nodes[0], { activate: true });
    }
};

const problemItem = ({ message, node }) =>
    make('li', {}, node ? button(message, () => showNode(node), { className: 'editor-link' }) : message);

const stepItem = ({ id, op, label, warnings }) => make('li', {},
    make('span', { title: label }, label),
    op === 'remove_nodes' && button('Recover', () => act('recover', { id }), { title: 'Bring these nodes back' }),
    warnings.map((text) => make('p', { className: 'editor-note warning' }, text)));

export class Dock {

    constructor() {
        this.saving = new Saving();
        this._undo = button('Undo', () => act('undo'), { title: 'Ctrl+Z', 'data-repeats': '' });
        this._redo = button('Redo', () => act('redo'), { title: 'Ctrl+Shift+Z', 'data-repeats': '' });
        this._reset = button('Reset', () => act('reset'), { title: 'Back to the source; Undo brings the edits back' });
        this._export = exportButton('Export edits');
        const importing = fileButton('session', 'Import edits', '.json',
            async (file) => session.act('import', { edits: await file.text() }), { title: 'Apply an edit list' });
        this._status = make('span', { className: 'editor-hint' });
        this._problemsHeading = heading('Problems');
        this._problems = make('ul', { className: 'editor-problems', 'aria-label': 'Problems' });
        this._steps = make('ol', { className: 'editor-history', 'aria-label': 'History' });
        this._empty = hint('No edits yet. Click a node, an edge or a weight to change it.');
        this._revision = this._listedProblems = null;
        this.element = make('aside', { id: 'editor-dock', className: 'editor', 'aria-label': 'Editor' },
            make('header', {}, make('h1', {}, 'Editor'), this._status),
            line(button('Add node', showAddNode), button('Model', () => viewer.view.showModelProperties())),
            line(this._undo, this._redo, this._reset), // above all that comes and goes, so that these stay in place
            this.saving.elements,
            this._problemsHeading, this._problems,
            heading('History'), this._empty, this._steps, line(this._export, importing));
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
        // Rebuilding the list for anything else would take a button away from under a click.
        if (revision !== this._revision) {
            this._revision = revision;
            this._steps.replaceChildren(...steps.map(stepItem),
                ...undone.map((label) => make('li', { className: 'undone' }, make('span', {}, label))));
            this._steps.children[steps.length - 1]?.scrollIntoView({ block: 'nearest' });
            this.saving.forget();
        }
        // Until the check is in, the old problems stay listed, but their positions may be out of date.
        if (problems && JSON.stringify(problems) !== this._listedProblems) {
            this._listedProblems = JSON.stringify(problems);
            this._problems.replaceChildren(...problems.map(problemItem));
        }
        if (problems) {
            this._problemsHeading.textContent = `Problems (${problemCount})`;
        }
        this._problems.inert = !problems;
        this._problemsHeading.hidden = this._problems.hidden = this._problems.children.length === 0;
        marks.problems((problems ?? []).flatMap(({ node }) => node ?? []));
        this.saving.update();
        this._showStatus();
    }
}
