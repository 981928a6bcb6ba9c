// The controls for a node's attributes.

import { button, editButton, field, fold, form, hint, make, note, row, select, setting } from './controls.js';
import { session, typed } from './session.js';

const KINDS = {
    int: ['one', 'a whole number'],
    float: ['one', 'a number'],
    string: [null, 'text'],
    ints: ['list', 'whole numbers, such as 1, 1'],
    floats: ['list', 'numbers, such as 0.5, 2'],
    strings: ['words', 'texts, with commas between'],
    tensor: ['any', 'values, such as [[1, 2], [3, 4]]'],
    graph: [null, 'a graph in ONNX\'s text syntax'],
};
const CUSTOM = '';

export const attributeValue = (kind, text) => {
    const [reading] = KINDS[kind] ?? ['any'];
    return reading ? typed(reading, text) : text;
};

export const attributeField = (label, kind, text, help = '') =>
    field(label, text, { placeholder: KINDS[kind]?.[1] ?? '', title: help || kind || '' });

const attributeRow = (target, { name, kind, text, summary }, schema, openGraph) => {
    const key = `attribute ${name}`;
    const help = schema.attributes.find((entry) => entry.name === name)?.help;
    const operation = (entered) => ({ op: 'set_attribute', ...target, name, value: attributeValue(kind, entered) });
    const remove = editButton(key, '×', () => ({ op: 'remove_attribute', ...target, name }),
        { 'aria-label': `Remove ${key}`, title: 'Remove' });
    if (kind === 'graph' && summary === 'graph') {
        const open = button('Open', () => openGraph(name), { 'aria-label': `Open ${name}` });
        return [row(name, open, hint(''), remove), note(key)];
    }
    const control = attributeField(key, kind, text, help);
    control.placeholder = text === null ? summary : control.placeholder;
    return row(name, setting(key, control, operation), remove);
};

const addForm = (target, { attributes, schema }) => {
    const absent = schema.attributes.filter(({ name }) => !attributes.some((present) => present.name === name));
    const name = field('New attribute name', '', { placeholder: 'name' });
    const kind = select('New attribute kind', Object.keys(KINDS).map((key) => [key, key]), () => describe(false));
    const custom = row('custom', name, kind);
    const value = attributeField('New attribute value', 'int', '');
    const help = hint('');
    const options = absent.map((entry) => [entry.name, `${entry.name}${entry.kind ? ` (${entry.kind})` : ''}`]);
    const which = select('New attribute', [...options, [CUSTOM, 'Custom…']], () => describe(true));
    const chosen = () => absent.find((entry) => entry.name === which.value);
    const describe = (anew) => {
        const entry = chosen();
        custom.hidden = Boolean(entry);
        value.placeholder = KINDS[entry ? entry.kind : kind.value]?.[1] ?? '';
        help.textContent = entry ? entry.help ?? '' : 'Runtimes may refuse an attribute that the operator lacks.';
        if (anew) {
            value.value = value.defaultValue = entry?.text ?? '';
        }
    };
    describe(true);
    const submit = () => {
        const entry = chosen();
        const members = entry ? { name: entry.name } : { name: name.value, kind: kind.value };
        const entered = attributeValue(entry ? entry.kind : kind.value, value.value);
        return session.edit({ op: 'set_attribute', ...target, ...members, value: entered });
    };
    return form('new attribute', submit,
        row('attribute', which), custom, row('value', value, button('Add')), row('', help));
};

/** `target` has the `node` and `graph` of the operations, and `openGraph(name)` shows a subgraph. */
export const attributesForm = (target, details, openGraph) => {
    const { toggle, body } = fold('Add attribute', 'Add attribute', addForm(target, details));
    return make('div', {},
        details.attributes.map((attribute) => attributeRow(target, attribute, details.schema, openGraph)),
        row('', toggle), body);
};
