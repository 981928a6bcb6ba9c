// Netron's sidebars point at nodes and tensors anywhere in a graph. This makes them reach into closed blocks.

import { wrap } from './hooks.js';
import { Outline } from './outline.js';

/** The nodes to draw for a node, value or weight that is inside closed blocks. */
const missing = (drawing, item) => {
    const outline = Outline.of(drawing.target);
    return item && outline.grouped && !drawing.find(item) ? outline.holdersOf(item) : [];
};

const hiding = (drawing, item) =>
    missing(drawing, item).flatMap((node) => Outline.of(drawing.target).hiding(node) ?? []);

export const installHidden = (viewer) => {
    const { prototype } = viewer.Drawing;
    const revealing = (activate) => function (original, selection, source) {
        const item = activate ? selection : selection?.[0];
        // What is drawn now may be closed by the time that an earlier request is done.
        const isOutOfReach = () => (item && viewer.revealing) || missing(this, item).length > 0;
        if (source === 'sidebar' && this === viewer.view.target && isOutOfReach()) {
            viewer.reveal(item, { activate });
            return [];
        }
        return original(selection, source);
    };
    wrap(prototype, 'select', revealing(false));
    wrap(prototype, 'activate', revealing(true));
    for (const name of ['focus', 'blur']) {
        wrap(prototype, name, function (original, selection) {
            original((selection ?? []).flatMap((item) => [item, ...hiding(this, item)]));
        });
    }
};
