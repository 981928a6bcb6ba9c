// Telling the second click of a double click, which would land on whatever the first has brought there.

const MILLISECONDS = 400;
const PIXELS = 5;

/** `detail` follows the system's own setting, but does not count taps on every touch screen. */
export const isSecondClick = (first, event) => event.detail > 1 ||
    (event.timeStamp - first.timeStamp < MILLISECONDS && Math.hypot(event.x - first.x, event.y - first.y) < PIXELS);
