// Netron's sidebars list the whole graph. This makes their entries reach into closed blocks.

import { need, wrap } from './hooks.js';
import { Outline } from './outline.js';

// Netron makes an element for every match at every keystroke.
const MAX_MATCHES = 2000;

const limitMatches = (sidebar) => {
    let count = 0;
    wrap(sidebar, '_add', (add, ...args) => ++count <= MAX_MATCHES && add(...args));
    wrap(sidebar, '_update', (update) => {
        count = 0;
        update();
        if (count > MAX_MATCHES) {
            const textContent = `${(count - MAX_MATCHES).toLocaleString('en')} more. Type to narrow the search.`;
            const note = Object.assign(document.createElement('li'), { textContent, className: 'find-more' });
            sidebar._content.append(note);
        }
    });
};

export const installFind = (viewer) => {
    const { view } = viewer;
    const { prototype } = viewer.Drawing;
    need(view, '_sidebar');

    /** The nodes to draw for a node, value or weight that is inside closed blocks. */
    const missing = (drawing, item) => {
        const outline = Outline.of(drawing.target);
        return item && outline.grouped && !drawing._table.has(item) ? outline.holdersOf(item) : [];
    };
    const hiding = (drawing, item) =>
        missing(drawing, item).flatMap((node) => Outline.of(drawing.target).hiding(node) ?? []);
    const revealing = (activate) => function (original, selection, source) {
        const item = activate ? selection : selection?.[0];
        // What is drawn now may be closed by the time that an earlier request is done.
        const mustWait = item && viewer.revealing;
        if (source === 'sidebar' && this === view.target && (mustWait || missing(this, item).length > 0)) {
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
    wrap(view._sidebar, 'open', (open, content, ...rest) => {
        if (content.identifier === 'find') {
            limitMatches(content);
        }
        open(content, ...rest);
    });
};
