// A text field with a searchable list below it. A datalist would hide all but the field's present value.

import { make } from '../overlay/dom.js';
import { field, isDirty, retype } from './controls.js';
import { session } from './session.js';

let count = 0;

const unclear = (query, choices) => {
    const names = choices.slice(0, 3).map(([name]) => `'${name}'`).join(', ') + (choices.length > 3 ? ', …' : '');
    return `There is no tensor '${query}'${names ? `; pick one from the list: ${names}` : '.'}`;
};

/**
 * `question` is 'tensors', 'operators' or 'dtypes', asked of the graph at `path`. The result has the field as
 * `input`, and calls `onchoose` after a choice from the list. When its form is sent, typed text becomes the choice
 * that it plainly means, and a tensor must exist. With `takesNew` the text may be a new name. With `movesOn`, for a
 * form that needs more than this field, Enter makes the choice and goes to the next field.
 */
export const chooser = (label, value, question, path, options = {}) => {
    const { onchoose = null, takesNew = false, movesOn = false, ...properties } = options;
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
        retype(input, name);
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
        if (!query || !isDirty(input)) {
            return;
        }
        await session.settled();
        const { choices, meant } = await session.ask(question, { path, query });
        if (takesNew) {
            input.value = meant === query ? query : query.trim();
        } else if (meant === null && question === 'tensors') {
            throw new Error(unclear(query, choices));
        } else {
            input.value = meant ?? query;
        }
    };
    const moveOn = () => input.form.explained(async () => {
        const controls = [...input.form.querySelectorAll('.editor-field, [type="submit"]')];
        // At once, since the user may type on. The field takes the focus back if its text is no choice.
        controls.slice(controls.indexOf(input) + 1).find((control) => control.offsetParent)?.focus();
        await input.complete().catch((error) => {
            input.focus();
            throw error;
        });
    });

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
        const choices = [...list.querySelectorAll('[role="option"]')];
        if (event.key === 'ArrowDown' || event.key === 'ArrowUp') {
            event.preventDefault();
            const step = event.key === 'ArrowDown' ? 1 : active ? -1 : 0;
            if (list.hidden) {
                open();
            } else {
                activate(choices.at((choices.indexOf(active) + step) % choices.length));
            }
        } else if (event.key === 'Enter' && (active || movesOn)) {
            event.preventDefault();
            if (active) {
                choose(active.title);
            }
            if (movesOn) {
                moveOn();
            }
        } else if (event.key === 'Enter' || (event.key === 'Escape' && !list.hidden)) {
            event.stopPropagation();
            close();
        }
    };
    return Object.assign(make('div', { className: 'editor-chooser' }, input, list), { input });
};

/** For a chooser in a `setting`: a choice from the list applies at once. */
export const applyAtOnce = { onchoose: (input) => input.form.requestSubmit() };
