// Netron's sidebars list the whole graph. This makes their entries reach into closed blocks.

import { Block } from './block-tree.js';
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
            sidebar._content.append(Object.assign(document.createElement('li'), { textContent, className: 'find-more' }));
        }
    });
};

export const installFind = (viewer) => {
    const { view } = viewer;
    const { prototype } = viewer.Drawing;
    need(view, '_sidebar');

    /** The closed blocks that keep a node, value or weight from being drawn. */
    const hiding = (drawing, item) => {
        const outline = Outline.of(drawing.target);
        const drawn = drawing._table.get(item);
        if (!item || !outline.grouped || item instanceof Block || drawn) {
            return [];
        }
        return outline.holdersOf(item).flatMap((node) => outline.hiding(node) ?? []);
    };
    const revealing = (activate) => function (original, selection, source) {
        const item = activate ? selection : selection?.[0];
        if (source === 'sidebar' && this === view.target && hiding(this, item).length > 0) {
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
    // An edge that ends at a closed block really ends at nodes inside it.
    wrap(view, 'showConnectionProperties', (show, value, from, to, source) => {
        const inside = (item, candidates) => {
            const nodes = item instanceof Block && new Set(item.nodes());
            return nodes ? [...candidates() ?? []].filter((node) => nodes.has(node)) : [item];
        };
        const outline = Outline.of(view.activeTarget);
        const [producer = from] = inside(from, () => [outline.wiring.producers.get(value.name)]);
        const consumers = [...new Set(to)].flatMap((item) => inside(item, () => outline.wiring.consumers.get(value.name)));
        return show(value, producer, consumers, source);
    });
};
