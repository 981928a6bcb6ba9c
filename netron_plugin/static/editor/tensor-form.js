// The controls for one tensor: its name, type, values, role and quantization parameters.

import { applyAtOnce, chooser } from './chooser.js';
import { button, editButton, explained, field, form, isDirty, make, note, row, setting } from './controls.js';
import { session, typed } from './session.js';

const base64 = (file) => new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(',') + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
});

const shapeHint = ({ shape }) => ({ placeholder: shape === '' ? 'scalar' : 'shape, such as batch, 3' });

/** `title` tells the tensor's fields from those of others in the sidebar, and survives its renaming. */
export const nameSetting = (title, { name, graph }) => setting(`${title} name`, field(`${title} name`, name),
    (text) => ({ op: 'rename_value', old: name, new: text, graph }));

export const typeSettings = (title, tensor) => {
    const { name, graph } = tensor;
    const types = chooser(`${title} type`, tensor.dtype, 'dtypes', [], { ...applyAtOnce, placeholder: 'type' });
    return [
        setting(`${title} type`, types, (dtype) => ({ op: 'set_type', name, dtype, graph })),
        setting(`${title} shape`, field(`${title} shape`, tensor.shape, shapeHint(tensor)),
            (text) => ({ op: 'set_shape', name, shape: typed('list', text), graph })),
    ];
};

/** Fields for a weight's contents. `operation()` gives the other members of what is sent. */
export const weightForm = (title, tensor, submitText, operation) => {
    const key = `${title} values`;
    const dtype = chooser(`${title} type`, tensor.dtype, 'dtypes', []);
    const shape = field(`${title} shape`, tensor.shape,
        { placeholder: tensor.shape === '' ? 'scalar' : 'as the values' });
    const placeholder = 'such as 1, 2, 3 or [[1, 2], [3, 4]]';
    const values = field(key, tensor.values, { tag: 'textarea', rows: 2, placeholder });
    const send = (contents, withShape) => session.edit({
        ...operation(),
        ...contents,
        dtype: dtype.input.value,
        shape: withShape ? typed('list', shape.value) : undefined,
    });
    const picker = make('input', { type: 'file', accept: '.npy', hidden: true });
    picker.onchange = () => explained(key, async () => {
        const npy = await base64(picker.files[0]);
        picker.value = '';
        return send({ npy }, isDirty(shape));
    });
    return form(key, () => send({ values: typed('any', values.value) }, tensor.shape !== null || isDirty(shape)),
        row('type, shape', dtype, shape),
        row('values', values),
        row('', button(submitText), button('Choose .npy', () => picker.click()), picker));
};

/** The name '*' is every node output that has no parameters. */
export const quantizationForm = (title, { name, graph, quantization }) => {
    const key = `${title} quantization`;
    const [scale, zero, axis] = [['scale', 'scale'], ['zero_point', 'zero point'], ['axis', 'axis']]
        .map(([member, text]) => field(`${title} ${text}`, quantization?.[member], { placeholder: text, title: text }));
    const operation = (target) => ({
        op: 'set_quantization',
        ...target,
        scale: typed('any', scale.value),
        zero_point: typed('any', zero.value || '0'),
        axis: axis.value ? typed('one', axis.value) : undefined,
    });
    const all = name === '*';
    const removal = () => ({ op: 'remove_quantization', name, graph });
    const others = { title: 'Every node output that has no parameters yet' };
    return form(key, () => session.edit(operation({ name, graph })),
        row('quantization', scale, zero, axis),
        row('', all ? button('Set for all nodes', null, others) : button('Set quantization'),
            !all && editButton(key, 'Set for all nodes', () => operation({ name: '*' }), others),
            (all || quantization) && editButton(key, all ? 'Remove all' : 'Remove quantization', removal)));
};

const roles = (title, tensor) => {
    const { name, graph, isInput, isOutput } = tensor;
    const key = `${title} role`;
    const change = (text, op) => editButton(key, text, () => ({ op, name, graph }));
    const cut = (text, ends) => editButton(key, text, () => ({ op: 'extract', ...ends, graph }));
    const owner = graph.length > 0 ? 'graph' : 'model';
    return [
        row('', isOutput ? change('Remove output', 'remove_output') : change(`Make ${owner} output`, 'add_output'),
            isInput ? change('Remove input', 'remove_input') : change(`Make ${owner} input`, 'add_input')),
        tensor.defined && !tensor.isWeight &&
            row('', cut('Extract from here', { inputs: [name] }), cut('Extract up to here', { outputs: [name] })),
        note(key),
    ];
};

export const tensorForm = (title, tensor, { withName = true } = {}) => {
    const { name, graph } = tensor;
    return [
        withName && row('rename', nameSetting(title, tensor)),
        tensor.isWeight
            ? weightForm(title, tensor, 'Replace values', () => ({ op: 'set_weight', name, graph }))
            : row('type, shape', typeSettings(title, tensor)),
        tensor.quantizable && tensor.defined && quantizationForm(title, tensor),
        roles(title, tensor),
    ];
};
