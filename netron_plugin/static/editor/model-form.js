// The controls for a graph's inputs and outputs, and for the model as a whole.

import { make } from '../overlay/dom.js';
import { chooser } from './chooser.js';
import {
    about, button, field, fold, form, heading, hint, nameField, note, removeButton, row, select, setting, textField,
    textOf,
} from './controls.js';
import { session, typed } from './session.js';
import { nameSetting, quantizationForm, typeSettings, weightForm } from './tensor-form.js';

const PASS_NAMES = { clean_up: 'Clean up', infer_shapes: 'Infer shapes', simplify: 'Simplify' };

/** `side` is 'input' or 'output'. */
const ports = (side, tensors, graph, path) => {
    const existing = tensors.map((tensor, place) => {
        const title = `${side === 'input' ? 'Input' : 'Output'} ${place + 1}`;
        const remove = removeButton(title, title.toLowerCase(), { op: `remove_${side}`, name: tensor.name, graph });
        const naming = row(title.toLowerCase(), nameSetting(title, tensor), remove);
        return about(title, tensor.name, naming, row('', typeSettings(title, tensor)), note(title));
    });
    const placeholder = side === 'input' ? 'a tensor, or a new name' : 'a tensor';
    const name = chooser(`New ${side} name`, '', 'tensors', path, { placeholder, takesNew: side === 'input' });
    const dtype = chooser(`New ${side} type`, '', 'dtypes', path, { placeholder: 'inferred' });
    const shape = field(`New ${side} shape`, '', { placeholder: 'inferred' });
    const submit = () => session.edit({
        op: `add_${side}`,
        name: name.input.value,
        dtype: dtype.input.value || undefined,
        shape: shape.value ? typed('shape', shape.value) : undefined,
        graph,
    });
    const { toggle, body } = fold(`Add ${side}`, `Add ${side}`,
        form(`new ${side}`, submit, row('name', name), row('type, shape', dtype, shape, button('Add'))));
    return [heading(`${side}s`), existing, row('', toggle), body];
};

const batch = () => {
    const size = field('Batch size', '', { placeholder: 'a number, or a name such as batch' });
    return form('batch', () => session.edit({ op: 'set_batch', value: typed('size', size.value) }),
        row('batch size', size, button('Set batch size')));
};

/** Choosers for any number of tensors: an empty one is always on offer. */
const tensorList = (label, path, placeholder) => {
    const element = make('div', { className: 'editor-stack' });
    const inputs = [];
    const grow = () => {
        if (inputs.at(-1)?.value !== '') {
            const first = inputs.length === 0;
            const next = chooser(first ? label : `${label} ${inputs.length + 1}`, '', 'tensors', path,
                { movesOn: true, placeholder: first ? placeholder : 'and another tensor' });
            next.input.addEventListener('input', grow);
            inputs.push(next.input);
            element.append(next);
        }
    };
    grow();
    return Object.assign(element, { names: () => inputs.map(({ value }) => value).filter((name) => name) });
};

const extraction = (graph, path) => {
    const from = tensorList('Extract from', path, 'the inputs');
    const to = tensorList('Extract to', path, 'the outputs');
    const submit = () => {
        if (graph.length + from.names().length + to.names().length === 0) {
            throw new Error('Choose a tensor to start from or to end with.');
        }
        return session.edit({ op: 'extract', inputs: from.names(), outputs: to.names(), graph });
    };
    return form('extract', submit, row('from', from), row('to', to), row('', button('Extract')));
};

const passes = (known) => {
    const description = hint(known[0][1]);
    const which = select('Pass', known.map(([name]) => [name, PASS_NAMES[name] ?? name]), () => {
        description.textContent = known[which.selectedIndex][1];
    });
    return form('pass', () => session.edit({ op: 'run_pass', name: which.value }),
        row('pass', which, button('Run pass')), row('', description));
};

const metadata = (entries) => {
    const operation = (key, value) => ({ op: 'set_metadata', key, value });
    const existing = entries.map(([key, value]) => {
        const label = `metadata ${key}`;
        const remove = removeButton(label, label, operation(key, null));
        return row(key, setting(label, textField(label, value), (text) => operation(key, text)), remove);
    });
    const key = nameField('New metadata key', '', { placeholder: 'key' });
    const value = textField('New metadata value', '', { placeholder: 'value' });
    const submit = () => session.edit(operation(key.value, textOf(value)));
    return [existing, form('new metadata', submit, row('new entry', key, value, button('Add metadata')))];
};

const newWeight = (graph) => {
    const name = nameField('New weight name');
    const blank = { dtype: 'float32', shape: null, values: '' };
    const element = weightForm('New weight', blank, 'Add', () => ({ op: 'add_weight', name: name.value, graph }));
    element.prepend(row('name', name));
    const { toggle, body } = fold('Add weight', 'Add weight', element);
    return [row('', toggle), body];
};

export const modelForm = ({ path }, details) => {
    const { graph } = details;
    return make('div', {},
        graph.length > 0 && hint(`Inputs, outputs, weights and extraction apply to ${details.label}.`),
        ports('input', details.inputs, graph, path), batch(),
        ports('output', details.outputs, graph, path),
        heading('Extract'), extraction(graph, path),
        heading('Passes'), passes(details.passes),
        heading('Weights and quantization'), newWeight(graph), quantizationForm('All nodes', { name: '*' }),
        heading('Metadata'), metadata(details.metadata));
};
