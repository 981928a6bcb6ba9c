// The controls for a node's attributes.

import { make } from '../overlay/dom.js';
import { chooser } from './chooser.js';
import {
    button, field, fold, form, hint, nameField, note, removeButton, row, select, setting, textField, textOf,
} from './controls.js';
import { session, typed } from './session.js';

const KINDS = {
    int: ['one', 'a whole number'],
    float: ['one', 'a number'],
    string: ['text', 'text; Shift+Enter starts a line'],
    ints: ['list', 'whole numbers, such as 1, 1'],
    floats: ['list', 'numbers, such as 0.5, 2'],
    strings: ['words', 'texts, with commas between'],
    tensor: ['any', 'values, such as [[1, 2], [3, 4]]'],
    graph: [null, 'a graph in ONNX\'s text syntax'],
};
const CUSTOM = '';

/** The fields for an attribute's value. The result has the main one as `input`, and `read()` gives what to send. */
export const attributeControl = (label, { kind, text, dtype, help }) => {
    const [reading, placeholder = ''] = KINDS[kind] ?? ['any'];
    const hasLines = kind === 'string' || kind === 'graph';
    const input = (hasLines ? textField : field)(label, text, { placeholder, title: help || kind || '' });
    const type = kind === 'tensor' && chooser(`${label} type`, dtype, 'dtypes', [], { placeholder: 'type' });
    const read = () => {
        const value = reading ? typed(reading, textOf(input)) : textOf(input);
        return type ? { values: value, dtype: type.input.value || undefined } : value;
    };
    return Object.assign(make('div', { className: 'editor-line editor-value' }, input, type), { input, read });
};

const attributeRow = (target, attribute, schema, openGraph) => {
    const { name, kind, text, summary, whyHidden } = attribute;
    const key = `attribute ${name}`;
    const remove = removeButton(key, key, { op: 'remove_attribute', ...target, name });
    if (kind === 'graph' && summary === 'graph') {
        const open = button('Open', () => openGraph(name), { 'aria-label': `Open ${name}` });
        return [row(name, open, hint(''), remove), note(key)];
    }
    const help = schema.attributes.find((entry) => entry.name === name)?.help;
    const control = attributeControl(key, { ...attribute, help });
    if (text === null) {
        control.input.placeholder = summary;
    }
    const operation = () => {
        if (text === null && !control.input.value) {
            throw new Error('Type the new values too.');
        }
        return { op: 'set_attribute', ...target, name, value: control.read() };
    };
    return [row(name, setting(key, control, operation), remove), whyHidden && row('', hint(whyHidden))];
};

const addForm = (target, { attributes, schema }) => {
    const absent = schema.attributes.filter(({ name }) => !attributes.some((present) => present.name === name));
    const name = nameField('New attribute name', '', { placeholder: 'name' });
    const kind = select('New attribute kind', Object.keys(KINDS).map((key) => [key, key]), () => describe(true));
    const custom = row('custom', name, kind);
    const help = hint('');
    const options = absent.map((entry) => [entry.name, `${entry.name}${entry.kind ? ` (${entry.kind})` : ''}`]);
    const which = select('New attribute', [...options, [CUSTOM, 'Custom…']], () => describe(false));
    const chosen = () => absent.find((entry) => entry.name === which.value);
    let value = make('div');
    const valueRow = row('value', value, button('Add'));
    const describe = (keepText) => {
        const [entry, earlier] = [chosen(), value];
        value = attributeControl('New attribute value', entry ?? { kind: kind.value });
        if (keepText) {
            value.input.value = earlier.input.value;
        }
        earlier.replaceWith(value);
        custom.hidden = Boolean(entry);
        help.textContent = entry ? entry.help ?? '' : 'Runtimes may refuse an attribute that the operator lacks.';
    };
    describe(false);
    const submit = () => {
        const members = chosen() ? { name: chosen().name } : { name: name.value, kind: kind.value };
        return session.edit({ op: 'set_attribute', ...target, ...members, value: value.read() });
    };
    return form('new attribute', submit, row('attribute', which), custom, valueRow, row('', help));
};

/** `target` has the `node` and `graph` of the operations, and `openGraph(name)` shows a subgraph. */
export const attributesForm = (target, details, openGraph) => {
    const { toggle, body } = fold('Add attribute', 'Add attribute', addForm(target, details));
    return make('div', {},
        details.attributes.map((attribute) => attributeRow(target, attribute, details.schema, openGraph)),
        row('', toggle), body);
};
