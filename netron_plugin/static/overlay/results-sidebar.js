// What the results say of one node, at the top of its sidebar.

import { NodeSidebar } from '../view.js';
import { make } from './dom.js';
import { wrap } from './hooks.js';

const MAX_INSIDE = 20;

const line = (name, text, className = '') =>
    make('div', { className: `result-line ${className}` }, make('span', {}, name), make('span', {}, text));

const describeDetail = ({ field, before, after, note }) => make('div', { className: 'result-detail' },
    make('b', {}, field),
    before === undefined ? '' : line('before', before, 'result-before'),
    after === undefined ? '' : line('after', after, 'result-after'),
    note ? line('', note) : '');

const describe = (layer, row) => {
    if (layer.unit === 'changes') {
        return row.details.map(describeDetail);
    }
    const amount = layer.describe([row]).text;
    const rank = `number ${(layer.rows.indexOf(row) + 1).toLocaleString('en')} in the list`;
    return [line(layer.name, [amount, row.note, rank].filter((part) => part).join(' \u00B7 '))];
};

export const isNode = (item) => item?.opType !== undefined;

/** `subject` is a node, a port, or a row that is about neither. */
const section = ({ layers }, subject) => {
    const parts = layers.flatMap((layer) => {
        const own = layer.rows.includes(subject) ? [subject] : layer.rowsOf(subject);
        // A change in a subgraph or function is one of the node that runs it.
        const inside = layer.unit === 'changes' && isNode(subject) ? layer.rowsInside(subject) : [];
        const listed = inside.slice(0, MAX_INSIDE).map(({ value, label }) => line(`${value} inside`, label));
        const more = inside.length > MAX_INSIDE ? line('', `and ${inside.length - MAX_INSIDE} more`) : [];
        return [...own.flatMap((row) => describe(layer, row)), ...listed].concat(more);
    });
    return parts.length > 0 ? make('div', { className: 'result-section' }, ...parts) : '';
};

/** Open a sidebar for a port, or for a row that is about nothing drawn. */
export const showRows = (view, subject) => {
    const { results } = view.model;
    const [{ operator, label } = subject] = results.current.rowsOf(subject);
    const element = make('div', { className: 'sidebar-object' },
        make('p', {}, `${operator}: ${label}`), section(results, subject));
    view._sidebar.open({ element, render() {} }, results.current.unit === 'changes' ? 'Difference' : 'Result');
};

export const installResultsSidebar = (view) => wrap(NodeSidebar.prototype, 'render', function (render) {
    render();
    if (view.model.results) {
        this.element.prepend(section(view.model.results, this._node));
    }
});
