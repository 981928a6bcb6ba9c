// A double click on one of the editor's controls acts once.

import { isSecondClick } from '../overlay/double-click.js';

const controlAt = ({ target }) => target.closest?.('.editor :is(button, [role="option"])');

/** A button with `data-repeats`, such as Undo, takes every click that lands on it again. */
export const installClickGuard = () => {
    let first = null;
    // Whoever has typed or chosen something in between means the next click.
    const forget = ({ isTrusted, target }) => {
        first = isTrusted || target.tagName === 'SELECT' ? null : first;
    };
    const guard = (event) => {
        if (!event.isTrusted || event.detail === 0) { // from a script or the keyboard
            return;
        }
        const control = controlAt(event);
        const repeats = control && control === first?.control && 'repeats' in control.dataset;
        if (first && (first.control || control) && !repeats && isSecondClick(first.event, event)) {
            event.preventDefault();
            event.stopImmediatePropagation();
        } else if (event.type === 'click') {
            first = { control, event };
        }
    };
    ['mousedown', 'click', 'dblclick'].forEach((type) => window.addEventListener(type, guard, { capture: true }));
    ['keydown', 'input'].forEach((type) => window.addEventListener(type, forget, { capture: true }));
    // A held key would repeat likewise.
    window.addEventListener('keydown', (event) => {
        const control = controlAt(event);
        if (event.repeat && event.key === 'Enter' && control && !('repeats' in control.dataset)) {
            event.preventDefault();
        }
    }, { capture: true });
};
