// The controls for one tensor: its name, type, values, role and quantization parameters.

import { applyAtOnce, chooser } from './chooser.js';
import {
    appliedOnSave, button, editButton, field, fileButton, form, hint, isDirty, nameField, note, row, setting,
} from './controls.js';
import { session, typed } from './session.js';

const base64 = (file) => new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(',') + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
});

const shapeHint = ({ shape }) => ({ placeholder: shape === '' ? 'scalar' : 'shape, such as batch, 3' });

/** `title` tells the tensor's fields from those of others in the sidebar, and survives its renaming. */
export const nameSetting = (title, { name, graph }) => setting(`${title} name`, nameField(`${title} name`, name),
    (text) => ({ op: 'rename_value', old: name, new: text, graph }));

export const typeSettings = (title, tensor) => {
    const { name, graph } = tensor;
    const types = chooser(`${title} type`, tensor.dtype, 'dtypes', [], { ...applyAtOnce, placeholder: 'type' });
    return [
        setting(`${title} type`, types, (dtype) => ({ op: 'set_type', name, dtype, graph })),
        setting(`${title} shape`, field(`${title} shape`, tensor.shape, shapeHint(tensor)),
            (text) => ({ op: 'set_shape', name, shape: typed('shape', text), graph })),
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
    const send = (contents) => session.edit({ ...operation(), ...contents, dtype: dtype.input.value || undefined });
    const typedShape = () => typed('shape', shape.value);
    const sendFile = async (file) =>
        send({ npy: await base64(file), shape: isDirty(shape) ? typedShape() : undefined });
    const sendValues = () => {
        if (!values.value.trim()) {
            throw new Error('Type the values, or choose a .npy file.');
        }
        // Flat values are laid out in the shape on show. A scalar has none, so [3] makes it a list.
        const laidOut = tensor.shape || isDirty(shape) ? typedShape() : typed('shape_of', values.value);
        return send({ values: typed('any', values.value), shape: laidOut });
    };
    return form(key, sendValues,
        row('type, shape', dtype, shape),
        row('values', values),
        tensor.whyHidden && row('', hint(tensor.whyHidden)),
        row('', button(submitText), fileButton(key, 'Choose .npy', '.npy', sendFile)));
};

/** The name '*' is every node output. */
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
    const everyNode = { name: '*', overwrite: true };
    const others = { title: 'Every node output gets these parameters, in the place of any that it has' };
    return form(key, () => session.edit(operation(all ? everyNode : { name, graph })),
        row('quantization', scale, zero, axis),
        row('', all ? button('Set for all nodes', null, others) : button('Set quantization'),
            !all && editButton(key, 'Set for all nodes', () => operation(everyNode), others),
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
            ? appliedOnSave(weightForm(title, tensor, 'Replace values', () => ({ op: 'set_weight', name, graph })))
            : row('type, shape', typeSettings(title, tensor)),
        tensor.quantizable && tensor.defined && appliedOnSave(quantizationForm(title, tensor)),
        roles(title, tensor),
    ];
};
