// Netron's Find lists the nodes and tensors of one graph, by name. This one searches the whole model, and scopes too.

import { make } from './dom.js';
import { need, wrap } from './hooks.js';
import { Outline } from './outline.js';
import { subgraphsOf, valuesIn } from './wiring.js';

// Netron makes an element for every match at every keystroke.
const MAX_MATCHES = 2000;

/** The graph that each match is in. */
const homes = new WeakMap();

/** One run through the model, which fills Netron's `sidebar` by its own `_node`, `_edge` and `_add`. */
class Search {

    constructor(sidebar) {
        this._sidebar = sidebar;
        this._searched = new Set();
        this.count = 0;
        /** Where the search is: its `graph`, that graph's `title`, a `scope`, and what to `say` in place of none. */
        this._place = null;
    }

    /** `title` is '' for the model's main graph. */
    graph(graph, title, ports = graph) {
        if (this._searched.has(graph)) {
            return;
        }
        this._searched.add(graph);
        const outline = Outline.of(graph);
        const at = (scope, say = outline.hasScopes ? 'no scope' : '') => {
            this._place = { graph, title, scope, say };
        };
        this._sidebar._edges.clear(); // Netron lists a name once, but each graph has its own
        this._blocks(outline, at);
        at('', 'input');
        this._connections(valuesIn(ports.inputs));
        for (const node of graph.nodes) {
            at(outline.scopeOf(node));
            this._node(node);
            this._connections(outline.wiring.writes.get(node));
        }
        at('');
        if (!graph.parent) { // tensors that nothing writes; those of a subgraph are listed in the graph around it
            this._connections([...[...outline.wiring.reads.values()].flat(), ...valuesIn(ports.outputs)]);
        }
        at('', 'not read by any node');
        this._unreadWeights(outline);
        for (const node of graph.nodes) {
            const holder = [title, node.name || node.type.name].filter(Boolean).join(' \u203A ');
            subgraphsOf(node).forEach((body) => this.graph(body, [holder, body.name].filter(Boolean).join(' \u203A ')));
        }
    }

    _blocks(outline, at) {
        const sidebar = this._sidebar;
        if (!sidebar._state.node || sidebar._terms.length === 0 || !outline.grouped) {
            return;
        }
        for (const block of outline.blocks.filter(({ kind }) => kind !== 'run')) {
            const path = block.name.replace(/^\//, '');
            // A block is found by its own name, and not by those of the blocks around it alone.
            const label = block.label.toLowerCase();
            const isNamed = sidebar._terms.some((term) => label.includes(term.toLowerCase().split(/[./](?=\D)/).pop()));
            if (isNamed && (sidebar._term(block.label) || this._matches(path))) {
                at(path.slice(0, Math.max(0, path.lastIndexOf(`/${block.label.split('/')[0]}`))), '');
                sidebar._add(block, block.label, 'node');
            }
        }
    }

    /** torch spells a scope with dots. */
    _matches(scope, text = '') {
        const sidebar = this._sidebar;
        const { _term: matches } = Object.getPrototypeOf(sidebar);
        return sidebar._exact
            ? matches.call(sidebar, text) || scope.split('/').some((part) => matches.call(sidebar, part))
            : matches.call(sidebar, `${text} ${scope} ${scope.replaceAll('/', '.')}`);
    }

    /** List a node and its weights. Words of its scope count as words of their names. */
    _node(node) {
        const { scope } = this._place;
        const sidebar = Object.assign(Object.create(this._sidebar), {
            _state: { ...this._sidebar._state, connection: false },
            _term: (text) => this._matches(scope, text),
        });
        sidebar._node(node);
    }

    _connections(values) {
        if (this._sidebar._state.connection) {
            values.forEach((value) => value.initializer || this._sidebar._edge(value));
        }
    }

    _unreadWeights({ graph, wiring }) {
        const sidebar = this._sidebar;
        for (const value of sidebar._state.weight && graph.values instanceof Map ? graph.values.values() : []) {
            if (value.initializer && !wiring.consumers.has(value.name) && sidebar._value(value)) {
                sidebar._add({ value: [value], isUnread: true }, value.name, 'weight');
            }
        }
    }

    /** Let Netron's `add` list a match, and say where that is. */
    add(add, item, text, kind) {
        if (++this.count > MAX_MATCHES) {
            return;
        }
        const { graph, title, scope, say } = this._place;
        homes.set(item, graph);
        add(item, '', kind);
        const where = [title, scope ? !text.includes(scope) && scope : say].filter(Boolean).join(' \u00B7 ');
        const row = this._sidebar._content.lastChild;
        row.append(make('span', { className: item.label ? 'find-name find-block' : 'find-name' }, text),
            make('span', { className: 'list-note' }, where));
        row.title = [text, where].filter(Boolean).join('\n');
    }
}

const extend = (sidebar, { model }) => {
    need(sidebar, '_target', '_state', '_reset', '_term', '_value', '_edge', '_node');
    let search = null;
    wrap(sidebar, '_add', (add, ...match) => search.add(add, ...match));
    wrap(sidebar, '_update', () => {
        sidebar._reset();
        search = new Search(sidebar);
        const titleOf = (graph) => graph === model.modules[0] ? '' : `${graph.type ?? 'graph'} ${graph.name}`;
        search.graph(sidebar._target, titleOf(sidebar._target), sidebar._signature ?? sidebar._target);
        [...model.modules, ...model.functions ?? []].forEach((graph) => search.graph(graph, titleOf(graph)));
        const more = search.count - MAX_MATCHES;
        if (more > 0 || search.count === 0) {
            sidebar._content.append(make('li', { className: 'find-more' },
                more > 0 ? `${more.toLocaleString('en')} more. Type to narrow the search.` : 'Nothing matches.'));
        }
    });
};

/** Go to a match. Netron closes the sidebar when it goes to another graph, but the search is not over. */
const follow = async (viewer, sidebar, item, activate) => {
    const { view } = viewer;
    if (item.isUnread) {
        view.showTensorProperties(item, 'sidebar');
        return;
    }
    const [stack, before] = [[...view._sidebar._stack], view.activeTarget];
    await viewer.reveal(item, { activate, graph: homes.get(item) });
    if (view.activeTarget !== before && view._sidebar._stack.length === 0) {
        sidebar._active = item;
        view._sidebar._update(stack);
    }
};

export const installFind = (viewer) => {
    const { view } = viewer;
    need(view, '_sidebar');
    wrap(view._sidebar, 'open', (open, content, ...rest) => {
        if (content.identifier === 'find') {
            extend(content, view);
            wrap(content, 'emit', (emit, event, item) => {
                if (event !== 'select' && event !== 'activate') {
                    emit(event, item);
                } else if (item && !(item.isUnread && event === 'select' && content._keyboard)) {
                    follow(viewer, content, item, event === 'activate');
                }
            });
        }
        open(content, ...rest);
    });
};
