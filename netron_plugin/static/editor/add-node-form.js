// The controls for a new node.

import { make } from '../overlay/dom.js';
import { viewer } from '../overlay/viewer.js';
import { attributeControl } from './attribute-form.js';
import { applyAtOnce, chooser } from './chooser.js';
import { button, form, heading, hint, nameField, row } from './controls.js';
import { session } from './session.js';

/** Rows for an operator's ports. A variadic one can have more. The result has `inputs` and `names()`. */
const portRows = (side, ports, control) => {
    const rows = make('div');
    const inputs = [];
    const add = (port, caption) => {
        const element = control(`${side} ${caption}`, port, inputs.length);
        inputs.push(element.input ?? element);
        rows.append(row(caption, element));
    };
    const last = ports.at(-1);
    ports.forEach((port) => add(port, port.variadic ? `${port.name} 0` : port.name));
    const more = () => add(last, `${last.name} ${inputs.length - ports.length + 1}`);
    const names = () => {
        const entered = inputs.map(({ value }) => value);
        return entered.slice(0, entered.findLastIndex((name) => name) + 1);
    };
    const another = last?.variadic && row('', button(`Another ${side}`, more));
    return Object.assign(make('div', {}, rows, another), { names, inputs });
};

const showNew = async (graph, output) => {
    const added = viewer.counterpart(graph)?.nodes.find(({ outputNames }) => outputNames.includes(output));
    if (added) {
        await viewer.reveal(added, { activate: true });
    }
};

const operatorForm = (graph, details) => {
    const { graph: place, type, domain: home, name: suggestion, summary, custom, schema } = details;
    const name = nameField('Node name', suggestion);
    const domain = nameField('Domain', '', { placeholder: 'such as com.microsoft' });
    const inputs = portRows('input', schema.inputs, (label, { required }) => chooser(label, '', 'tensors', graph.path,
        { movesOn: true, placeholder: required ? 'choose a tensor' : 'optional' }));
    const outputs = portRows('output', schema.outputs, (label, port, slot) => {
        const text = port.variadic && slot > 0 ? `${port.suggestion}_${slot}` : port.suggestion;
        return nameField(label, port.required || slot === 0 ? text : '', { placeholder: 'optional' });
    });
    const attributes = schema.attributes.map((entry) => {
        const control = attributeControl(`attribute ${entry.name}`, { ...entry, text: '' });
        const { input } = control;
        input.placeholder = entry.required ? `required: ${input.placeholder}` : entry.text || input.placeholder;
        return { ...entry, control };
    });
    const submit = async () => {
        const entered = attributes.filter(({ control }) => control.input.value)
            .map((entry) => [entry.name, entry.control.read()]);
        await session.edit({
            op: 'add_node',
            type,
            name: name.value,
            domain: domain.value || home || undefined,
            inputs: inputs.names(),
            outputs: outputs.names(),
            attributes: Object.fromEntries(entered),
            graph: place,
        });
        await showNew(graph, outputs.names().at(-1));
    };
    const element = form('new node', submit,
        row('', hint(custom ? 'This model\'s operator sets have no such operator, so give its domain.' : summary)),
        custom && row('domain', domain), row('name', name),
        schema.inputs.length > 0 && heading('Inputs'), inputs,
        heading('Outputs'), outputs,
        attributes.length > 0 && heading('Attributes'), attributes.map((entry) => row(entry.name, entry.control)),
        row('', button('Add')));
    return Object.assign(element, { inputs: inputs.inputs });
};

/** The fields below the operator's are only ever those of the operator that it names. */
export const addNodeForm = (graph) => {
    const rest = make('div', { hidden: true });
    let built = null;
    const show = async ({ picked }) => {
        const text = search.input.value;
        rest.hidden = text !== built?.text;
        const details = rest.hidden && text.trim() && await session.ask('operator', { path: graph.path, type: text });
        // A name that is not known may be half typed.
        if (details && text === search.input.value && text !== built?.text && (picked || !details.custom)) {
            const element = operatorForm(graph, details);
            element.inputs.forEach((input, slot) => {
                input.value = built?.element.inputs[slot]?.value ?? '';
            });
            built = { text, element };
            rest.replaceChildren(element);
        }
        rest.hidden = search.input.value !== built?.text;
        if (picked && !rest.hidden) {
            (rest.querySelector('[aria-label="Domain"]') ?? built.element.inputs[0])?.focus();
        }
    };
    const search = chooser('Operator', '', 'operators', graph.path,
        { ...applyAtOnce, placeholder: 'search the operators' });
    search.input.addEventListener('input', () => show({ picked: false }).catch(() => {})); // Enter shows the error
    return make('div', {}, form('operator', () => show({ picked: true }), row('operator', search)), rest);
};
