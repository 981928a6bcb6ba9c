// The controls for a new node.

import { viewer } from '../overlay/viewer.js';
import { attributeField, attributeValue } from './attribute-form.js';
import { chooser } from './chooser.js';
import { button, explained, field, form, heading, hint, make, row } from './controls.js';
import { session } from './session.js';

/** Rows for an operator's ports. A variadic one can have more. The result's `names()` are what was entered. */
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
    return Object.assign(make('div', {}, rows, last?.variadic && row('', button(`Another ${side}`, more))), { names });
};

const showNew = async (graph, output) => {
    const added = viewer.counterpart(graph)?.nodes.find(({ outputNames }) => outputNames.includes(output));
    if (added) {
        await viewer.reveal(added, { activate: true });
    }
};

const operatorForm = (graph, type, { graph: place, name: suggestion, summary, custom, schema }) => {
    const name = field('Node name', suggestion);
    const domain = field('Domain', '', { placeholder: 'such as com.microsoft' });
    const inputs = portRows('input', schema.inputs, (label, { required }) =>
        chooser(label, '', 'tensors', graph.path, { placeholder: required ? 'choose a tensor' : 'optional' }));
    const outputs = portRows('output', schema.outputs, (label, port, slot) => {
        const text = port.variadic && slot > 0 ? `${port.suggestion}_${slot}` : port.suggestion;
        return field(label, port.required || slot === 0 ? text : '', { placeholder: 'optional' });
    });
    const attributes = schema.attributes.map((entry) => {
        const control = attributeField(`attribute ${entry.name}`, entry.kind, '', entry.help);
        control.placeholder = entry.required ? `required: ${control.placeholder}` : entry.text || control.placeholder;
        return { ...entry, control };
    });
    const submit = async () => {
        const entered = attributes.filter(({ control }) => control.value)
            .map((entry) => [entry.name, attributeValue(entry.kind, entry.control.value)]);
        await session.edit({
            op: 'add_node',
            type,
            name: name.value,
            domain: domain.value || undefined,
            inputs: inputs.names(),
            outputs: outputs.names(),
            attributes: Object.fromEntries(entered),
            graph: place,
        });
        await showNew(graph, outputs.names().at(-1));
    };
    return form('new node', submit,
        row('', hint(custom ? 'This model\'s operator sets have no such operator, so give its domain.' : summary)),
        custom && row('domain', domain), row('name', name),
        schema.inputs.length > 0 && heading('Inputs'), inputs,
        heading('Outputs'), outputs,
        attributes.length > 0 && heading('Attributes'), attributes.map((entry) => row(entry.name, entry.control)),
        row('', button('Add')));
};

export const addNodeForm = (graph) => {
    const rest = make('div');
    const pick = async () => {
        const type = search.input.value.trim();
        if (type) {
            const details = await session.ask('operator', { path: graph.path, type });
            rest.replaceChildren(operatorForm(graph, type, details));
            rest.querySelector(details.custom ? 'input' : '[role="combobox"]')?.focus();
        }
    };
    const search = chooser('Operator', '', 'operators', graph.path,
        { placeholder: 'search the operators', onchoose: () => explained('operator', pick) });
    return make('div', {}, form('operator', pick, row('operator', search)), rest);
};
