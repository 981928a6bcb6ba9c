// Netron's sidebars list the whole graph. This makes their entries reach into closed blocks and into subgraphs.

import { make } from './dom.js';
import { need, wrap } from './hooks.js';
import { Outline } from './outline.js';
import { subgraphsOf, valuesIn } from './wiring.js';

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
            sidebar._content.append(make('li', { textContent, className: 'find-more' }));
        }
    });
};

/** The subgraph that each of the matches in one is in. */
const homes = new WeakMap();

const searchSubgraphs = (sidebar) => {
    const entered = [];
    wrap(sidebar, '_add', (add, item, ...rest) => {
        if (entered.length > 0) {
            homes.set(item, entered.at(-1));
        }
        add(item, ...rest);
    });
    wrap(sidebar, '_node', (search, node) => {
        search(node);
        for (const graph of subgraphsOf(node)) {
            entered.push(graph);
            graph.nodes.forEach((inner) => sidebar._node(inner));
            const own = [...valuesIn(graph.inputs), ...graph.nodes.flatMap((inner) => valuesIn(inner.outputs))];
            if (sidebar._state.connection) {
                own.forEach((value) => sidebar._edge(value));
            }
            // Netron lists a name once, but the next branch may use it for a tensor of its own.
            own.forEach(({ name }) => sidebar._edges.delete(name));
            entered.pop();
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
        return item && outline.grouped && !drawing.find(item) ? outline.holdersOf(item) : [];
    };
    const hiding = (drawing, item) =>
        missing(drawing, item).flatMap((node) => Outline.of(drawing.target).hiding(node) ?? []);
    const revealing = (activate) => function (original, selection, source) {
        const item = activate ? selection : selection?.[0];
        // What is drawn now may be closed by the time that an earlier request is done.
        const mustWait = item && viewer.revealing;
        const graph = item && homes.get(item);
        const isInside = graph && !this._table.has(item);
        const isOutOfReach = () => mustWait || isInside || missing(this, item).length > 0;
        if (source === 'sidebar' && this === view.target && isOutOfReach()) {
            viewer.reveal(item, { activate, graph });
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
            searchSubgraphs(content);
        }
        open(content, ...rest);
    });
};
