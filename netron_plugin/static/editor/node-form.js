// The controls for one node.

import { viewer } from '../overlay/viewer.js';
import { attributesForm } from './attribute-form.js';
import { applyAtOnce, chooser } from './chooser.js';
import {
    button, editButton, explained, field, fold, heading, hint, make, note, row, select, setting,
} from './controls.js';
import { marks } from './marks.js';
import { session } from './session.js';
import { nameSetting, tensorForm } from './tensor-form.js';

const MODES = [['bypass', 'and reconnect'], ['with_children', 'with children'], ['only', 'alone']];

const portName = (ports, slot) => {
    const port = ports[Math.min(slot, ports.length - 1)];
    if (port?.variadic) {
        return `${port.name} ${slot - ports.length + 1}`;
    }
    return ports[slot]?.name ?? String(slot);
};

const portRow = (title, caption, control, tensor, options) => {
    const { toggle, body } = tensor ? fold(`Edit ${title}`, 'Edit', tensorForm(title, tensor, options)) : {};
    return [row(caption, control, toggle), body];
};

const inputRows = (target, { inputs, schema }, path) => {
    const more = schema.inputs.at(-1)?.variadic ? 1 : 0;
    return Array.from({ length: Math.max(inputs.length + more, schema.inputs.length) }, (_, index) => {
        const caption = portName(schema.inputs, index);
        const title = `input ${caption}`;
        const choice = chooser(title, inputs[index]?.name, 'tensors', path, { ...applyAtOnce, placeholder: 'none' });
        const control = setting(title, choice, (value) => ({ op: 'set_input', ...target, index, value }));
        return portRow(title, caption, control, inputs[index]);
    });
};

const outputRows = ({ outputs, schema }) => outputs.map((tensor, slot) => {
    const caption = portName(schema.outputs, slot);
    const title = `output ${caption}`;
    return tensor && portRow(title, caption, nameSetting(title, tensor), tensor, { withName: false });
});

/** Delete first shows in grey what would go. */
const deletion = ({ node, graph }) => {
    const operation = () => ({ names: [node], mode: mode.value, graph });
    const preview = () => explained('delete', async () => {
        const { nodes } = await session.ask('doomed', operation());
        marks.preview(nodes);
        count.textContent = nodes.length === 1 ? 'The grey node will go.' : `The ${nodes.length} grey nodes will go.`;
        question.hidden = false;
    });
    const cancel = () => {
        marks.preview([]);
        question.hidden = true;
        start.focus();
    };
    const mode = select('Delete mode', MODES, () => question.hidden || preview());
    const start = button('Delete', () => preview().then(() => confirm.focus()));
    const confirm = editButton('delete', 'Confirm', () => ({ op: 'remove_nodes', ...operation() }),
        { className: 'editor-button danger' });
    const count = hint('');
    const question = Object.assign(row('', confirm, button('Cancel', cancel), count), { hidden: true });
    return [row('', start, mode), question, note('delete')];
};

export const nodeForm = (node, details) => {
    const { path } = node.graph;
    const target = { node: details.handle, graph: details.graph };
    const operators = chooser('Operator', details.type, 'operators', path, applyAtOnce);
    const openGraph = (name) =>
        viewer.view.pushTarget(node.attributes.find((entry) => entry.name === name).value, node);
    return make('div', {},
        row('name', setting('name', field('Node name', details.name),
            (text) => ({ op: 'rename_node', old: target.node, new: text, graph: target.graph }))),
        row('operator', setting('operator', operators, (type) => ({ op: 'set_op_type', ...target, type }))),
        deletion(target),
        heading('Attributes'), attributesForm(target, details, openGraph),
        heading('Inputs'), inputRows(target, details, path),
        heading('Outputs'), outputRows(details));
};
