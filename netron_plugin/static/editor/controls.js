// The controls that the forms are made of. Text from a model only ever becomes text or a field's value.

import { make } from '../overlay/dom.js';
import { session } from './session.js';

export const heading = (text) => make('h2', { className: 'sidebar-section' }, text);

export const hint = (text) => make('p', { className: 'editor-hint' }, text);

export const line = (...children) => make('div', { className: 'editor-line' }, children);

/** Where a control explains itself. `key` finds it again after the form has been rebuilt. */
export const note = (key) => make('p', { className: 'editor-note', role: 'status', 'data-note': key });

export const say = (key, text, kind = 'error') => {
    const element = document.querySelector(`[data-note="${CSS.escape(key)}"]`);
    if (element) {
        Object.assign(element, { textContent: text, className: `editor-note ${kind}` });
        if (text) {
            element.scrollIntoView({ block: 'nearest' });
        }
    }
    return Boolean(element);
};

/** Run `work`, and put its error, or the text that it returns, in the note `key`. Resolves to whether it worked. */
export const explained = async (key, work, kind = 'warning') => {
    say(key, '');
    try {
        const text = await work();
        if (typeof text === 'string' && text) {
            say(key, text, kind);
        }
        return true;
    } catch (error) {
        if (!say(key, error.message)) {
            say('session', error.message);
        }
        return false;
    }
};

export const fieldsOf = (element) => [...element?.querySelectorAll(':is(input, textarea).editor-field') ?? []];

/**
 * Run `work`, which applies what a form holds or puts something else in its place. If the form is rebuilt
 * meanwhile, its fields show the model again, unless the user has typed on.
 */
export const replacing = async (form, work) => {
    const fields = fieldsOf(form);
    fields.forEach((element) => Object.assign(element, { sent: element.value }));
    try {
        return await work();
    } finally {
        fields.forEach((element) => delete element.sent);
    }
};

export const button = (text, onclick, properties = {}) => make('button', {
    type: onclick ? 'button' : 'submit',
    className: 'editor-button',
    'data-key': `button ${properties['aria-label'] ?? text}`,
    onclick,
    ...properties,
}, text);

/** A button that applies an operation, and explains itself in the note `key`. */
export const editButton = (key, text, operation, properties) => button(text,
    ({ target }) => explained(key, () => replacing(target.form, () => session.edit(operation()))), properties);

export const removeButton = (key, label, operation) =>
    editButton(key, '×', () => operation, { 'aria-label': `Remove ${label}`, title: 'Remove' });

export const isDirty = (element) => 'defaultValue' in element && element.value !== element.defaultValue;

/** A text field. Its label must be unique in the sidebar. */
export const field = (label, value = '', { tag = 'input', ...properties } = {}) => {
    const element = make(tag, {
        className: 'editor-field',
        'aria-label': label,
        'data-key': label,
        defaultValue: value ?? '',
        spellcheck: false,
        autocomplete: 'off',
        ...properties,
    });
    element.defaultValue = element.value; // a field changes line ends, which is no typing
    element.addEventListener('input', () => element.classList.toggle('draft', isDirty(element)));
    if (tag === 'textarea') { // Enter does what it does in any field, and Shift+Enter starts a line
        element.onkeydown = (event) => {
            if (event.key === 'Enter' && !event.shiftKey && !event.isComposing) {
                event.preventDefault();
                element.form.requestSubmit();
            }
        };
    }
    return element;
};

/** Change a field's text as typing would. */
export const retype = (element, text) => {
    if (element.value !== text) {
        element.value = text;
        element.dispatchEvent(new Event('input'));
    }
};

/** A field for a name. Spaces that are typed or pasted around it, where they cannot be seen, are dropped. */
export const nameField = (label, value, properties) => {
    const element = field(label, value, properties);
    return Object.assign(element, { complete: () => isDirty(element) && retype(element, element.value.trim()) });
};

/** A field for text that may have line breaks. Read it with `textOf`. */
export const textField = (label, value, properties = {}) => {
    const element = field(label, value, { tag: 'textarea', ...properties });
    const fit = () => {
        element.rows = Math.min(element.value.split('\n').length, 8);
    };
    fit();
    element.lineEnd = /\r\n?|\n/.exec(value ?? '')?.[0];
    element.addEventListener('input', fit);
    return element;
};

/** A field's text, with the line ends that the model had. */
export const textOf = ({ value, lineEnd = '\n' }) => value.replaceAll('\n', lineEnd);

/** A drop-down list of [value, text] pairs. */
export const select = (label, options, onchange = null) =>
    make('select', { className: 'editor-field', 'aria-label': label, 'data-key': label, onchange },
        options.map(([value, text]) => make('option', { value }, text)));

/** Controls beside a caption, laid out like Netron's own rows. */
export const row = (caption, ...controls) => make('div', { className: 'editor-row' },
    make('span', { className: 'editor-caption', title: caption }, caption),
    make('div', { className: 'editor-controls' }, controls));

/**
 * A form that runs `submit` on Enter or on its submit button, and explains itself below its fields. Its `send()` does
 * the same, and resolves to whether it worked. A field that has a `complete()` is given that call first.
 * `explained(work)` runs other work in the form's name.
 */
export const form = (key, submit, ...children) => {
    const element = make('form', { className: 'editor-form' }, children, note(key));
    let sending = null;
    const work = async () => {
        await Promise.all(fieldsOf(element).map((input) => input.complete?.()));
        return replacing(element, submit);
    };
    element.explained = (task) => session.busyWith(() => explained(key, task));
    element.send = () => {
        sending ??= element.explained(() => replacing(element, work)).finally(() => {
            sending = null;
        });
        return sending;
    };
    element.onsubmit = (event) => {
        event.preventDefault();
        element.send();
    };
    return element;
};

/** Mark a form whose fields show the model's own values, so that Save applies what has been typed into them. */
export const appliedOnSave = (element) => {
    element.dataset.appliedOnSave = '';
    return element;
};

/** A control that applies `operation(text)` on Enter, or on the button that appears once its text has changed. */
export const setting = (key, control, operation) => {
    const controls = line(control);
    const inputs = fieldsOf(controls);
    const apply = button('Apply', null, { hidden: true, 'aria-label': `Apply ${inputs[0].dataset.key}` });
    controls.append(apply);
    const submit = async () => inputs.some(isDirty) && session.edit(await operation(textOf(inputs[0])));
    inputs.forEach((input) => input.addEventListener('input', () => {
        apply.hidden = !inputs.some(isDirty);
        say(key, '');
    }));
    return appliedOnSave(form(key, submit, controls));
};

/** The rows about the tensor `name`. Their labels hold `title`, which tells its place in a list and may change. */
export const about = (title, name, ...children) =>
    make('div', { 'data-title': title, 'data-tensor': name ?? '' }, children);

/** A part of a form that is folded away until it is wanted. */
export const fold = (key, text, ...children) => {
    const body = make('div', { className: 'editor-fold', hidden: true, 'data-fold': key }, children);
    const toggle = button(text, () => {
        body.hidden = !body.hidden;
        toggle.setAttribute('aria-expanded', !body.hidden);
        if (!body.hidden && document.activeElement === toggle) {
            body.querySelector('.editor-field')?.focus();
            body.scrollIntoView({ block: 'nearest' });
        }
    }, { 'aria-expanded': false, 'aria-label': key, 'data-opens': key });
    return { toggle, body };
};

/** A button that lets the user pick a file, and runs `use(file)`, explained in the note `key`. */
export const fileButton = (key, text, accept, use, properties) => {
    const picker = make('input', { type: 'file', accept, hidden: true });
    picker.onchange = () => {
        const [file] = picker.files;
        picker.value = '';
        explained(key, () => replacing(picker.form, () => use(file)));
    };
    return [button(text, () => picker.click(), properties), picker];
};
