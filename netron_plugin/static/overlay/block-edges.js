// The edges of a drawing with blocks. One edge may carry many tensors, and a tensor may have readers out of sight.

import { Block } from './block.js';
import { make } from './dom.js';
import { plural } from './numbers.js';
import { Outline } from './outline.js';

const titleOf = (item) => item instanceof Block ? item.label : item.name || item.type?.name;

/** A sidebar that lists the tensors of an edge. */
const showTensors = (drawing, edge, values) => {
    const row = (drawn) => {
        const { name, type } = drawn.value;
        return make('button', { className: 'list-row', title: name, onclick: () => drawn.activate('sidebar') },
            make('span', { className: 'list-name' }, name.split('\n')[0]),
            make('span', { className: 'list-note' }, String(type ?? '')));
    };
    const heading = `${plural(values.length, 'tensor')} from ${titleOf(edge.from.value)} to ${titleOf(edge.to.value)}`;
    const list = make('div', { className: 'sidebar-object tensor-list' }, make('p', {}, heading));
    values.forEach((drawn) => list.append(row(drawn)));
    drawing.select(null);
    drawing.view._sidebar.open({
        identifier: 'tensors',
        element: list,
        render() {},
        activate() {
            drawing.selection.add(edge);
            edge.select();
        },
        deactivate: () => drawing.select(null),
    }, 'Connections');
    drawing.scrollTo([edge.labelElement].filter(Boolean), 'instant'); // the sidebar may have covered it
};

const bundle = (drawing, edge, values) => Object.assign(edge, {
    // Netron labels an edge only if it has no value yet.
    value: values[0],
    id: `edges-${edge.v}-${edge.w}`,
    class: 'edge-path-bundle',
    label: plural(values.length, 'tensor'),
    focus: () => edge.select(),
    blur: () => drawing.selection.has(edge) || edge.deselect(),
    activate: () => showTensors(drawing, edge, values),
});

/** Call once the nodes and blocks have been added to `drawing`. */
export const completeEdges = (drawing) => {
    const carried = new Map();
    for (const drawn of drawing.values.values()) {
        if (!drawn.from) {
            continue;
        }
        drawn.activate = (source) => {
            const { from, to } = Outline.of(drawing.target).endsOf(drawn.value);
            drawing.view.showConnectionProperties(drawn.value, from, to, source);
        };
        for (const to of new Set(drawn.to)) {
            if (drawn.from.value instanceof Block || to.value instanceof Block) {
                const edge = drawn.from.edge(to);
                (carried.get(edge) ?? carried.set(edge, []).get(edge)).push(drawn);
            }
        }
    }
    carried.forEach((values, edge) => values.length > 1 && bundle(drawing, edge, values));
};
