// The panel beside a bundle's model: the choice of its models, and the list of its other files.

import { keepKey, make, viewport } from './dom.js';
import { wrap } from './hooks.js';
import { FORMATS, plural } from './numbers.js';

const MOST_ROWS = 500;

const row = ({ path, size }, properties) =>
    make(properties ? 'button' : 'div', { className: 'list-row', ...properties },
        make('span', { className: 'list-name' }, path),
        make('span', { className: 'list-note' }, FORMATS.bytes(size)));

class BundlePanel {

    /** `choose` is called with the path of a model that is clicked. */
    constructor(name, { members }, choose) {
        this._members = members;
        this._choose = choose;
        this._filter = make('input', { 'type': 'search', 'placeholder': 'Filter', 'aria-label': 'Filter the files' });
        this._filter.oninput = () => this._list();
        this._rows = make('div', { className: 'results-rows' });
        // Results are shown only for a single model, so this panel takes the place and the styles of theirs.
        this.element = make('aside', { 'id': 'results', 'aria-label': 'Bundle', 'onkeydown': keepKey },
            make('h1', {}, name), members.length > 20 && this._filter, this._rows);
    }

    show(member) {
        this._current = member;
        this._list();
    }

    _list() {
        const wanted = this._filter.value.toLowerCase();
        const members = this._members.filter(({ path }) => path.toLowerCase().includes(wanted));
        const choice = (member) =>
            row(member, { 'aria-current': member.path === this._current, 'onclick': () => this._choose(member.path) });
        this._rows.replaceChildren(
            ...this._section(members.filter(({ isModel }) => isModel), 'model', choice),
            ...this._section(members.filter(({ isModel }) => !isModel), 'other file', (member) => row(member)));
    }

    _section(members, noun, makeRow) {
        const shown = members.length > MOST_ROWS ? `, of which the first ${MOST_ROWS} are listed` : '';
        return [make('h2', {}, plural(members.length, noun) + shown), ...members.slice(0, MOST_ROWS).map(makeRow)];
    }
}

export const installBundlePanel = (view) => {
    let panel = null;
    const choose = async (context, member) => {
        view.show('welcome spinner');
        context.stream.member = member;
        try {
            await view.open(context);
            view.show(null);
        } catch (error) {
            await view.error(error, error.name, 'default');
        }
    };
    // The panel comes before the drawing, which is fitted into the room that is left.
    wrap(view._modelFactoryService, 'open', async (open, context) => {
        const model = await open(context);
        if (panel?.context !== context) {
            panel?.element.remove();
            panel = null;
        }
        if (model.bundle && !panel) {
            panel = new BundlePanel(context.identifier, model.bundle, (member) => choose(context, member));
            panel.context = context;
            viewport().after(panel.element);
        }
        panel?.show(model.member);
        return model;
    });
};
