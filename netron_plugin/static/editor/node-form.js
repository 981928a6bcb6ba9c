// The controls for one node.

import { make } from '../overlay/dom.js';
import { viewer } from '../overlay/viewer.js';
import { attributesForm } from './attribute-form.js';
import { applyAtOnce, chooser } from './chooser.js';
import {
    about, button, editButton, explained, fold, heading, hint, nameField, note, removeButton, row, select, setting,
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

/** A node's ports on one side, with those that its operator could have too, as `[tensor, slot, caption]`. */
const slots = (tensors, ports) => {
    const length = Math.max(tensors.length + (ports.at(-1)?.variadic ? 1 : 0), ports.length);
    return Array.from({ length }, (_, slot) => [tensors[slot], slot, portName(ports, slot)]);
};

const portRow = (title, caption, tensor, { control, remove = null, withName = true }) => {
    const { toggle, body } = tensor ? fold(`Edit ${title}`, 'Edit', tensorForm(title, tensor, { withName })) : {};
    return about(title, tensor?.name, row(caption, control, toggle, remove), body);
};

const inputRows = (target, { inputs, schema }, path) => slots(inputs, schema.inputs).map(([tensor, index, caption]) => {
    const title = `input ${caption}`;
    const choice = chooser(title, tensor?.name, 'tensors', path, { ...applyAtOnce, placeholder: 'none' });
    const control = setting(title, choice, (value) => ({ op: 'set_input', ...target, index, value }));
    return portRow(title, caption, tensor, { control });
});

const outputRows = (target, { outputs, schema }) => {
    const rows = slots(outputs, schema.outputs);
    const names = rows.map(([tensor]) => tensor?.name ?? '');
    const operation = (list) =>
        ({ op: 'set_outputs', ...target, outputs: list.slice(0, list.findLastIndex(Boolean) + 1) });
    return rows.map(([tensor, slot, caption]) => {
        const title = `output ${caption}`;
        const key = `${title} name`;
        if (!tensor) {
            const name = nameField(key, '', { placeholder: 'none; type a name to add it' });
            const control = setting(key, name, (text) => operation(names.with(slot, text)));
            return portRow(title, caption, null, { control });
        }
        // An optional output leaves a gap, since its place is its meaning.
        const port = schema.outputs[slot];
        const without = port && !port.variadic ? names.with(slot, '') : names.toSpliced(slot, 1);
        const remove = without.some(Boolean) && removeButton(key, title, operation(without));
        return portRow(title, caption, tensor, { control: nameSetting(title, tensor), remove, withName: false });
    });
};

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
    const operators = chooser('Operator', details.operator, 'operators', path,
        { ...applyAtOnce, title: 'Another domain goes in front, as in com.microsoft.Gelu' });
    const changeOperator = async (text) => {
        const { type, domain } = await session.ask('operator', { path, type: text });
        return { op: 'set_op_type', ...target, type, domain };
    };
    const openGraph = (name) =>
        viewer.view.pushTarget(node.attributes.find((entry) => entry.name === name).value, node);
    return make('div', {},
        row('name', setting('name', nameField('Node name', details.name),
            (text) => ({ op: 'rename_node', old: target.node, new: text, graph: target.graph }))),
        row('operator', setting('operator', operators, changeOperator)),
        deletion(target),
        heading('Attributes'), attributesForm(target, details, openGraph),
        heading('Inputs'), inputRows(target, details, path),
        heading('Outputs'), outputRows(target, details));
};
