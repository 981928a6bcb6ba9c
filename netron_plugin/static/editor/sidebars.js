// The editor's forms in Netron's sidebars. Each is rebuilt in place from the server's model after an edit.

import { make } from '../overlay/dom.js';
import { need, wrap } from '../overlay/hooks.js';
import { viewer } from '../overlay/viewer.js';
import { addNodeForm } from './add-node-form.js';
import { heading, hint } from './controls.js';
import { remember, reportDroppedDrafts } from './drafts.js';
import { marks } from './marks.js';
import { modelForm } from './model-form.js';
import { nodeForm } from './node-form.js';
import { session } from './session.js';
import { tensorForm } from './tensor-form.js';

const graphHolding = (value) =>
    viewer.view.model.allGraphs.find(({ values }) => values.get(value.name) === value) ?? viewer.view.activeTarget;

/** A sidebar about one value, which `get` and `set` find in it. */
const tensorSidebar = (get, set) => (content) => {
    let graph = graphHolding(get(content));
    return {
        async form() {
            const tensor = await session.ask('tensor', { path: graph.path, name: get(content).name });
            return make('div', {}, tensorForm('Tensor', tensor));
        },
        follow(operation) {
            const { name } = get(content);
            graph = viewer.counterpart(graph);
            const renamed = operation?.op === 'rename_value' && operation.old === name;
            const value = graph?.values.get(renamed ? operation.new : name);
            return Boolean(value) && set(content, value);
        },
    };
};

const graphSidebar = (content) => {
    const graph = () => content._target ?? viewer.view.activeTarget;
    return {
        form: async () => modelForm(graph(), await session.ask('graph', { path: graph().path })),
        follow() {
            content._model &&= viewer.view.model;
            content._target &&= viewer.counterpart(content._target) ?? viewer.view.activeTarget;
            return true;
        },
    };
};

/**
 * For each of Netron's sidebars: `form()` makes our part, and `follow()` points the sidebar at the new model, or
 * says that its subject has gone.
 */
const SIDEBARS = {
    node: (content) => ({
        async form() {
            const node = content._node;
            if (!session.positionsHold) {
                throw new Error('The drawing is not up to date yet.');
            }
            return nodeForm(node, await session.ask('node', { path: node.graph.path, index: node.index }));
        },
        follow() {
            const node = viewer.counterpart(content._node);
            content._node = node ?? content._node;
            return Boolean(node);
        },
    }),
    connection: tensorSidebar(({ _value }) => _value, (content, value) => {
        const { nodes } = graphHolding(value);
        content._from = nodes.find(({ outputNames }) => outputNames.includes(value.name));
        content._to = nodes.filter(({ inputNames }) => inputNames.includes(value.name));
        content._value = value;
        return true;
    }),
    tensor: tensorSidebar(({ _value }) => _value.value[0], (content, value) => {
        content._value = { name: content._value.name, value: [value] };
        return Boolean(value.initializer);
    }),
    model: graphSidebar,
    target: graphSidebar,
};

const extensions = new WeakMap();

/** Put our form above what Netron shows. */
const extend = (content) => {
    const subject = SIDEBARS[content.identifier](content);
    const { element } = content;
    let latest = null;
    const fill = async (operation) => {
        const mine = latest = subject.form().catch((error) => hint(error.message));
        const form = await mine;
        if (mine === latest) {
            const restore = remember(element, operation);
            form.classList.add('editor');
            // Netron keeps what it has worked out, such as a tensor's values, and adds parts later. Both stay with
            // this copy of the sidebar, so that neither can outlive the model that it is about.
            const copy = Object.assign(Object.create(content), { element: make('div') });
            element.replaceChildren(form, heading('Details'), copy.element);
            Object.getPrototypeOf(content).render.call(copy);
            restore();
        }
    };
    content.render = fill;
    extensions.set(content, { follow: subject.follow, fill });
};

const follow = async (operation) => {
    const sidebar = viewer.view._sidebar;
    marks.preview([]);
    // The sidebars behind this one show the earlier model.
    sidebar._stack.splice(0, sidebar._stack.length - 1);
    const content = sidebar._stack[0]?.content;
    const extension = content && extensions.get(content);
    if (extension?.follow(operation)) {
        await extension.fill(operation);
    } else if (content && operation?.op !== 'add_node') {
        sidebar.close();
    }
};

export const showAddNode = () => {
    const element = make('div', { className: 'sidebar-object editor' }, addNodeForm(viewer.view.activeTarget));
    viewer.view._sidebar.open({ element, render() {} }, 'Add Node');
    const search = element.querySelector('input');
    search.focus({ preventScroll: true });
    search.click();
};

export const installSidebars = () => {
    const sidebar = viewer.view._sidebar;
    need(sidebar, '_stack');
    wrap(sidebar, 'open', (open, content, ...rest) => {
        // Netron also makes up nodes of its own, such as a fused activation.
        if (Object.hasOwn(SIDEBARS, content.identifier) && (content.identifier !== 'node' || content._node.graph)) {
            extend(content);
        }
        open(content, ...rest);
    });
    wrap(sidebar, '_update', (update, ...rest) => {
        reportDroppedDrafts();
        marks.preview([]);
        update(...rest);
    });
    session.afterDrawing = follow;
    // A form need not wait for the drawing, which takes far longer in a large graph.
    session.addEventListener('state', ({ detail }) => {
        if (detail.inPlace && ['node', 'model', 'target'].includes(sidebar.identifier)) {
            extensions.get(sidebar._stack.at(-1).content)?.fill(detail.inPlace);
        }
    });
};
