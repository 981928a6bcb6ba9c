// Text that is typed but not applied: keeping it while a sidebar is rebuilt, and applying it before saving.

import { viewer } from '../overlay/viewer.js';
import { fieldsOf, isDirty, say } from './controls.js';
import { session } from './session.js';

const isDraft = (element) => element.value !== (element.sent ?? element.defaultValue);

/** What tells an element from the others by `attribute`, even after rows have come or gone. */
const addressOf = (element, attribute) => {
    const key = element.getAttribute(attribute).replace(/^button Apply /, '');
    const { title = '', tensor = '' } = element.closest('[data-tensor]')?.dataset ?? {};
    return { attribute, key, tensor, part: tensor ? key.toLowerCase().replace(title.toLowerCase(), '') : key };
};

/**
 * Note what the user has open, typed and focused in `root`. Returns a function that restores it after `root` has been
 * filled anew because of `operation`. Typed text follows its tensor, and goes with it.
 */
export const remember = (root, operation) => {
    const all = (selector) => [...root.querySelectorAll(selector)];
    const rowCount = all('[data-tensor]').length;
    const find = ({ attribute, key, tensor, part }) => {
        const renamed = operation?.op === 'rename_value' && operation.old === tensor ? operation.new : tensor;
        const fitting = all(`[${attribute}]`).filter((element) => {
            const other = addressOf(element, attribute);
            return other.part === part && (other.tensor === renamed || other.tensor === tensor);
        });
        return fitting.find((element) => element.getAttribute(attribute) === key) ?? fitting[0];
    };
    // A row may have been given another tensor. But where one has gone, the same label is another row's.
    const findRow = (address) => find(address) ?? (all('[data-tensor]').length >= rowCount &&
        root.querySelector(`[${address.attribute}="${CSS.escape(address.key)}"]`));

    const opened = all('[data-opens][aria-expanded="true"]').map((element) => addressOf(element, 'data-opens'));
    const entered = all('.editor-field').filter((element) => element.options ? element.selectedIndex : isDraft(element))
        .map((element) => [addressOf(element, 'data-key'), element.value]);
    const notes = all('[data-note].warning').map((element) => [addressOf(element, 'data-note'), element]);
    const { activeElement } = document;
    const focused = root.contains(activeElement) && activeElement.dataset.key && addressOf(activeElement, 'data-key');
    const { value: text, selectionStart, selectionEnd, selectionDirection } = activeElement;
    const { scrollTop } = root;

    const restoreCaret = (element) => {
        const { length } = element.value;
        const stays = element.value === text || selectionEnd < text?.length;
        element.setSelectionRange(...stays ? [selectionStart, selectionEnd, selectionDirection] : [length, length]);
    };
    return () => {
        opened.map(findRow).forEach((toggle) => toggle?.ariaExpanded === 'false' && toggle.click());
        for (const [address, value] of entered) {
            const element = find(address);
            if (element && (!element.options || [...element.options].some((option) => option.value === value))) {
                element.value = value;
                element.dispatchEvent(new Event(element.options ? 'change' : 'input'));
            }
        }
        for (const [address, { className, textContent }] of notes) {
            Object.assign(find(address) ?? {}, { className, textContent });
        }
        if (focused) {
            const element = findRow(focused) || Object.assign(root, { tabIndex: -1 });
            element.focus({ preventScroll: true });
            if (element.setSelectionRange) {
                restoreCaret(element);
            }
        }
        root.scrollTop = scrollTop;
    };
};

/** The sidebar's fields whose text has not been applied. */
export const drafts = () => {
    const isOpen = viewer.view?._sidebar._stack.length > 0; // a closed one keeps a copy of its contents for a moment
    return isOpen ? fieldsOf(document.getElementById('sidebar')).filter(isDirty) : [];
};

const replacesValue = ({ form }) => Boolean(form) && 'appliedOnSave' in form.dataset;

/** The labels of some fields, for a message. */
const labelsOf = (fields) => fields.map(({ dataset }) => `“${dataset.key}”`).join(', ');

/** Say what is lost because the sidebar is about to close, or to show something else. */
export const reportDroppedDrafts = () => {
    const dropped = drafts().filter(isDraft).filter(replacesValue);
    if (dropped.length > 0) {
        say('drafts', `What was typed in ${labelsOf(dropped)} was not applied. Enter applies a change.`, 'warning');
    }
};

/** Say what a file that has just been written lacks. */
export const reportOmittedDrafts = () => {
    const left = labelsOf(drafts());
    say('drafts', left && `What is typed in ${left} was not applied, and is not in the file.`, 'warning');
};

/** Apply what has been typed over the model's values. Throws if any of it is refused. */
export const applyDrafts = async () => {
    await session.settled();
    const tried = new Set();
    const next = () => drafts().filter(replacesValue).find(({ dataset }) => !tried.has(dataset.key));
    for (let draft = next(); draft; draft = next()) {
        fieldsOf(draft.form).forEach(({ dataset }) => tried.add(dataset.key));
        if (!await draft.form.send()) {
            throw new Error(`Nothing was written, because what is typed in ${labelsOf([draft])} was refused.`);
        }
    }
};
