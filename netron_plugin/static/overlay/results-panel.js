// The panel beside a drawing with results: the choice of layer, its legend, and the list of its rows.

import { keepKey, make, svg, viewport } from './dom.js';
import { LEGEND, drawLegend } from './legend.js';
import { Outline } from './outline.js';
import { isNode, showRows } from './results-sidebar.js';

const PAGE = 200;

/** The scope of a row's node, where its name does not tell that. */
const scopeOf = ({ item, label }) => {
    const scope = item ? Outline.of(item.graph).scopeOf(item) : '';
    return label.includes(scope) ? '' : scope;
};

const matches = (row, terms) => {
    const { label, operator, note, value, gap_text } = row;
    const text = [label, operator, note, scopeOf(row), typeof value === 'string' ? value : gap_text].join(' ');
    return terms.every((term) => text.toLowerCase().includes(term));
};

/** A long name may break after each of its scopes. */
const breakable = (name) => name.split(/(?<=\/)/).flatMap((part) => [part, make('wbr')]);

export class ResultsPanel {

    constructor(viewer) {
        this._viewer = viewer;
        this._source = make('h1');
        this._tabs = make('div', { className: 'results-tabs' });
        this._summary = make('div', { className: 'results-summary' });
        const viewBox = `0 0 ${LEGEND.width} ${LEGEND.height}`;
        this._legend = svg('svg', { viewBox, 'role': 'img', 'aria-label': 'Legend' });
        this._filter = make('input', { type: 'search', placeholder: 'Filter', 'aria-label': 'Filter the list' });
        this._filter.oninput = () => this._list(PAGE);
        this._rows = make('div', { className: 'results-rows' });
        const parts = [this._source, this._tabs, this._summary, this._legend, this._filter, this._rows];
        this._element = make('aside', { id: 'results', onkeydown: keepKey }, ...parts);
    }

    /** Show the current layer of `results`, or with none, nothing. */
    show(results) {
        if (!results) {
            this._element.remove();
            return;
        }
        if (!this._element.isConnected) {
            viewport().after(this._element);
        }
        const layer = results.current;
        this._legend.replaceChildren(drawLegend(layer));
        if (results !== this._results) {
            this._results = results;
            this._tabs.replaceChildren(...results.layers.map((item) => this._tab(item)));
        }
        if (layer !== this._layer) {
            this._layer = layer;
            this._source.textContent = layer.source;
            results.layers.forEach((item, i) => this._tabs.children[i].setAttribute('aria-pressed', item === layer));
            this._summary.dataset.verdict = layer.verdict ?? '';
            this._summary.replaceChildren(...layer.summary.map((line) => make('p', {}, ...breakable(line))));
            this._list(PAGE);
            this._rows.scrollTop = 0;
        }
    }

    _tab(layer) {
        const onclick = () => this._viewer.repaint(() => {
            this._results.current = layer;
        });
        return make('button', { onclick }, layer.name);
    }

    _list(count) {
        const terms = this._filter.value.toLowerCase().split(/\s+/);
        const rows = this._layer.rows.filter((row) => matches(row, terms));
        this._rows.replaceChildren(...rows.slice(0, count).map((row) => this._row(row)));
        if (rows.length > count) {
            const more = { className: 'list-row results-more', onclick: () => this._list(count + PAGE) };
            this._rows.append(make('button', more, `${(rows.length - count).toLocaleString('en')} more`));
        }
    }

    _row(row) {
        const { text, style, bar, isWide } = this._layer.cell(row);
        const cell = make('span', { className: style ? `results-sign result-${style}` : 'results-amount' }, text);
        cell.classList.toggle('results-gap', Boolean(isWide));
        cell.style.setProperty('--bar', `${100 * (bar ?? 0)}%`);
        const isMissing = !row.item && row.details.length === 0;
        const notes = [row.operator, scopeOf(row), row.note, isMissing && 'not in this model'];
        const note = notes.filter((part) => part).join(' \u00B7 ');
        const name = make('span', { className: 'list-name' },
            make('span', { className: 'results-label' }, ...breakable(row.label)),
            make('span', { className: 'list-note' }, note));
        const button = make('button', { className: 'list-row', disabled: isMissing }, cell, name);
        button.onclick = () => {
            this._rows.querySelector('[aria-current]')?.removeAttribute('aria-current');
            button.setAttribute('aria-current', true);
            this._open(row);
        };
        return button;
    }

    async _open(row) {
        const { item } = row;
        if (item) {
            await this._viewer.reveal(item, { activate: isNode(item), centre: true });
        }
        if (!isNode(item)) {
            showRows(this._viewer.view, item ?? row);
        }
    }
}
