// A double click acts once. Its first click changes the page, so its second would hit whatever has slid into place.

const MILLISECONDS = 400;
const PIXELS = 5;

const controlAt = ({ target }) => target.closest?.('.editor :is(button, [role="option"])');

/** `detail` follows the system's own setting, but does not count taps on every touch screen. */
const isRepeat = (first, event) => event.detail > 1 ||
    (event.timeStamp - first.time < MILLISECONDS && Math.hypot(event.x - first.x, event.y - first.y) < PIXELS);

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
        if (first && (first.control || control) && !repeats && isRepeat(first, event)) {
            event.preventDefault();
            event.stopImmediatePropagation();
        } else if (event.type === 'click') {
            first = { control, time: event.timeStamp, x: event.x, y: event.y };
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
