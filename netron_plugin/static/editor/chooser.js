// A text field with a searchable list below it. A datalist would hide all but the field's present value.

import { make } from '../overlay/dom.js';
import { field, isDirty } from './controls.js';
import { session } from './session.js';

let count = 0;

const unclear = (query, choices) => {
    const names = choices.slice(0, 3).map(([name]) => `'${name}'`).join(', ') + (choices.length > 3 ? ', …' : '');
    return `There is no tensor '${query}'${names ? `; pick one from the list: ${names}` : '.'}`;
};

/**
 * `question` is 'tensors', 'operators' or 'dtypes', asked of the graph at `path`. The result has the field as
 * `input`, and calls `onchoose` after a choice from the list. When its form is sent, typed text becomes the choice
 * that it plainly means, and a tensor must exist. With `takesNew` the text stays as it is.
 */
export const chooser = (label, value, question, path, { onchoose = null, takesNew = false, ...properties } = {}) => {
    const id = `editor-choices-${count++}`;
    const list = make('ul', { id, className: 'editor-choices', role: 'listbox', hidden: true });
    const input = field(label, value, {
        role: 'combobox', 'aria-controls': id, 'aria-expanded': false, 'aria-autocomplete': 'list', ...properties,
    });
    let asked = null;
    let active = null;

    const activate = (option) => {
        active?.setAttribute('aria-selected', false);
        active = option;
        active?.setAttribute('aria-selected', true);
        active?.scrollIntoView({ block: 'nearest' });
        input.setAttribute('aria-activedescendant', active?.id ?? '');
    };
    const close = () => {
        asked = null;
        list.hidden = true;
        input.setAttribute('aria-expanded', false);
        activate(null);
    };
    const choose = (name) => {
        input.value = name;
        input.dispatchEvent(new Event('input'));
        close();
        onchoose?.(input);
    };
    const open = async () => {
        const query = isDirty(input) ? input.value : '';
        const mine = asked = session.ask(question, { path, query }).catch(() => ({ choices: [], more: 0 }));
        const { choices, more, meant } = await mine;
        if (mine === asked) {
            const option = ([name, detail], place) => make('li', {
                id: `${id}-${place}`, role: 'option', 'aria-label': name, title: name, onclick: () => choose(name),
                className: name === meant && !takesNew ? 'meant' : '',
            }, make('span', {}, name), make('small', {}, detail));
            const rest = more > 0 && make('li', { className: 'editor-hint' }, `${more} more; type to search`);
            list.replaceChildren(...choices.map(option), ...rest ? [rest] : []);
            list.hidden = choices.length === 0;
            input.setAttribute('aria-expanded', !list.hidden);
            activate(null);
        }
    };

    input.complete = async () => {
        const query = input.value;
        if (takesNew || !query || !isDirty(input)) {
            return;
        }
        await session.settled();
        const { choices, meant } = await session.ask(question, { path, query });
        if (meant === null && question === 'tensors') {
            throw new Error(unclear(query, choices));
        }
        input.value = meant ?? query;
    };

    list.onmousedown = (event) => event.preventDefault(); // keeps the focus in the field
    input.onclick = open;
    input.onblur = close;
    input.addEventListener('input', (event) => {
        activate(null); // the list is that of the earlier text
        if (event.isTrusted) {
            open();
        }
    });
    input.onkeydown = (event) => {
        const options = [...list.querySelectorAll('[role="option"]')];
        if (event.key === 'ArrowDown' || event.key === 'ArrowUp') {
            event.preventDefault();
            const step = event.key === 'ArrowDown' ? 1 : active ? -1 : 0;
            if (list.hidden) {
                open();
            } else {
                activate(options.at((options.indexOf(active) + step) % options.length));
            }
        } else if (event.key === 'Enter' && active) {
            event.preventDefault();
            choose(active.title);
        } else if (event.key === 'Enter' || (event.key === 'Escape' && !list.hidden)) {
            event.stopPropagation();
            close();
        }
    };
    return Object.assign(make('div', { className: 'editor-chooser' }, input, list), { input });
};

/** For a chooser in a `setting`: a choice from the list applies at once. */
export const applyAtOnce = { onchoose: (input) => input.form.requestSubmit() };
