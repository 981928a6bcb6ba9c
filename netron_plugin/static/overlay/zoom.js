// Zooming, and showing the whole of a graph when it is first drawn. Netron starts at its inputs, in full size.

import { viewport } from './dom.js';
import { wrap } from './hooks.js';
import { Outline } from './outline.js';

// Smaller than this, text cannot be read, and Netron's way is better. Blocks are there to be seen at once.
const MIN_ZOOM = { flat: 0.5, grouped: 0.3 };
const MARGIN = 16;

/** Netron zooms around the position that it last set itself, unless it is told that the drawing has moved since. */
export const forgetScroll = (drawing) => {
    drawing._scrollLeft = drawing._scrollTop = undefined;
};

export const fit = (drawing) => {
    const { width, height } = document.getElementById('origin').getBBox();
    const { clientWidth, clientHeight } = viewport();
    const zoom = Math.min(1, (clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height);
    if (zoom >= MIN_ZOOM[Outline.of(drawing.target).grouped ? 'grouped' : 'flat']) {
        drawing.zoom = zoom;
        const { scrollWidth, scrollHeight } = viewport();
        const [left, top] = [(scrollWidth - clientWidth) / 2, (scrollHeight - clientHeight) / 2];
        viewport().scrollTo({ left, top, behavior: 'instant' });
        forgetScroll(drawing);
    }
};

export const installZoom = ({ Drawing: { prototype } }) => {
    wrap(prototype, 'restore', function (restore, state) {
        restore(state);
        if (!state) {
            fit(this);
        }
    });
    wrap(prototype, '_updateZoom', function (update, zoom, pointer) {
        // Netron stops zooming out once the drawing fits in its direction of flow. The other may be the longer.
        const { options } = this.view;
        const { direction } = options;
        const isWide = viewport().clientWidth / this._width < viewport().clientHeight / this._height;
        options.direction = isWide ? 'horizontal' : 'vertical';
        // It also takes the drawing to begin at the page's left edge, where a panel may be.
        const { left } = viewport().getBoundingClientRect();
        update(zoom, pointer && { pageX: pointer.pageX - left, pageY: pointer.pageY });
        options.direction = direction;
    });
};
