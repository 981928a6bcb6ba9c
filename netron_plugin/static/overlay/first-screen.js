// Showing the whole of a graph when it is first drawn. Netron starts at its inputs, in full size.

import { wrap } from './hooks.js';

// Smaller than this, text cannot be read, and Netron's way is better.
const MIN_ZOOM = 0.5;
const MARGIN = 16;

const fit = (drawing) => {
    const container = document.getElementById('target');
    const origin = document.getElementById('origin');
    const { width, height } = origin.getBBox();
    const { clientWidth, clientHeight } = container;
    const zoom = Math.min(1, (clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height);
    if (zoom >= MIN_ZOOM) {
        drawing.zoom = zoom;
        const [left, top] = [(container.scrollWidth - clientWidth) / 2, (container.scrollHeight - clientHeight) / 2];
        container.scrollTo({ left, top, behavior: 'instant' });
        drawing._scrollLeft = drawing._scrollTop = undefined;
    }
};

export const installFirstScreen = (viewer) => wrap(viewer.Drawing.prototype, 'restore', function (restore, state) {
    restore(state);
    if (!state) {
        fit(this);
    }
});
