// What the results say of one node, at the top of its sidebar.

import { NodeSidebar } from '../view.js';
import { make } from './dom.js';
import { wrap } from './hooks.js';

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
    const amount = row.value === null ? '' : layer.describe(Number(row.value));
    const rank = `number ${(layer.rows.indexOf(row) + 1).toLocaleString('en')} in the list`;
    return [line(layer.name, [amount, row.note, rank].filter((part) => part).join(' \u00B7 '))];
};

const section = (layers, rowsOf) => {
    const parts = layers.flatMap((layer) => rowsOf(layer).flatMap((row) => describe(layer, row)));
    return parts.length > 0 ? make('div', { className: 'result-section' }, ...parts) : '';
};

/** Open a sidebar for a row that is not about a node. */
export const showRow = (view, layer, row) => {
    const content = make('div', { className: 'sidebar-object' },
        make('p', {}, `${row.operator}: ${row.label}`), section([layer], () => [row]));
    view._sidebar.open({ element: content, render() {} }, 'Difference');
};

export const installResultsSidebar = (view) => wrap(NodeSidebar.prototype, 'render', function (render) {
    render();
    this.element.prepend(section(view.model.results?.layers ?? [], (layer) => layer.rowsOf(this._node)));
});
