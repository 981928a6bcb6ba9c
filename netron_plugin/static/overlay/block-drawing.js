// Drawing blocks: a closed one as a node, an open one as a frame around its contents.

import { Node } from '../grapher.js';
import { Block } from './block.js';
import { completeEdges } from './block-edges.js';
import { make, svg, viewport } from './dom.js';
import { isSecondClick } from './double-click.js';
import { need, wrap } from './hooks.js';
import { layOutBlocks } from './layout.js';
import { plural } from './numbers.js';
import { Outline } from './outline.js';
import { project } from './projection.js';

const MAX_LABEL = 40;
// Netron builds a drawing on the page's own thread, where nothing can cancel it.
const MAX_UNASKED_NODES = 10000;
const STACK_OFFSETS = [6, 3];
const ICON = [[12, 12, 76, 76, 16], [32, 29, 36, 15, 4], [32, 56, 36, 15, 4]]
    .map(([x, y, width, height, rx]) => `<rect x="${x}" y="${y}" width="${width}" height="${height}" rx="${rx}"/>`)
    .join('');

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const shortened = (label) => label.length > MAX_LABEL ? `\u2026${label.slice(1 - MAX_LABEL)}` : label;

const makeButton = (element, block, isOpen, press) => {
    const attributes = {
        'role': 'button', 'tabindex': 0, 'aria-expanded': isOpen, 'aria-label': block.label, 'data-block': block.id,
    };
    Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
    element.addEventListener('keydown', (event) => {
        if (event.key === 'Enter' || event.key === ' ') {
            event.preventDefault();
            press();
        }
    });
};

/** Give a node the heading of a block: its label, and the sign for what a click does. */
const addHeading = (node, block, sign, press) => {
    const header = node.header();
    const tooltip = `${sign === '+' ? 'Open' : 'Close'} ${block.name}`;
    const style = block.holdsPorts ? ['graph-item-input'] : ['node-item-type', 'node-item-type-block'];
    const add = (content, ...classes) =>
        Object.assign(header.add(null, [...style, ...classes]), { content, tooltip }).on('click', press);
    add(shortened(block.label));
    if (block.times) {
        add(`\u00D7${block.times.toLocaleString('en')}`, 'block-times');
    }
    add(sign);
};

/** Draw a block that stands for many alike as the top card of a stack. */
const addStack = (node) => wrap(node, 'update', (update) => {
    update();
    const { element, width, height } = node;
    element.querySelectorAll(':scope > .block-stack').forEach((card) => card.remove());
    element.prepend(...STACK_OFFSETS.map((offset) =>
        svg('rect', { class: 'block-stack', x: offset, y: offset, width, height, rx: 5 })));
});

/** A run has no name that tells what it does, so it shows its commonest operators. */
const mainOperators = (block) => {
    const counts = new Map();
    block.members().forEach(({ type: { name } }) => counts.set(name, (counts.get(name) ?? 0) + 1));
    const names = [...counts].sort((a, b) => b[1] - a[1]).map(([name]) => name);
    const text = names.slice(0, 3).join(', ').slice(0, MAX_LABEL);
    return text === names.join(', ') ? text : `${text}\u2026`;
};

const dressClosed = (node, block, press) => {
    node.blocks = [];
    node.id = `block-${block.id}`;
    node.blockId = block.id;
    node.activate = press;
    addHeading(node, block, '+', press);
    if (!block.holdsPorts) {
        const { size, parameters } = block;
        const weights = parameters > 0 ? `, ${compact.format(parameters)} parameter${parameters === 1 ? '' : 's'}` : '';
        const list = node.list();
        list.add(list.argument('', plural(size, 'node') + weights));
        if (block.kind === 'run' && size > 2) {
            list.add(list.argument('', mainOperators(block)));
        }
        list.on('click', press);
    }
    if (block.times) {
        addStack(node);
    }
    wrap(node, 'build', (build, ...args) => {
        build(...args);
        node.element.classList.add('block', block.holdsPorts ? 'block-ports' : 'block-nodes');
        // The element may outlive this drawing, and its `activate` is then replaced.
        makeButton(node.element, block, false, () => node.activate());
    });
};

/** The frame of an open block. Netron draws it as a cluster; its heading sits on the top border. */
class Frame {

    constructor(outline, block, press) {
        this.name = `block:${block.id}`;
        this.outline = outline;
        this.block = block;
        this.blockId = block.id;
        this.press = press;
        this.heading = new Node();
        addHeading(this.heading, block, '\u2212', press);
    }

    build(document, parent) {
        this.heading.build(document, parent);
        this.heading.element.classList.add('block-heading');
        makeButton(this.heading.element, this.block, true, this.press);
        this.element.classList.add('block-frame');
        this.rectangle.setAttribute('rx', 8);
        this.element.addEventListener('dblclick', this.press);
    }

    async measure() {
        await this.heading.measure();
        await this.heading.layout();
    }

    update() {
        const { heading } = this;
        heading.x = this.x - this.width / 2 + 8 + heading.width / 2;
        heading.y = this.y - this.height / 2;
        heading.update();
    }
}

const addGrouped = (drawing, add, outline, signature, viewer) => {
    const { graph } = outline;
    const { nodes, frames, parents, inputs, outputs } = project(outline, signature ?? graph);
    const press = (block) => () => viewer.toggleBlock(outline, block);
    drawing._compound = frames.length > 0;
    add({ name: graph.name, inputs, outputs, nodes });
    drawing.target = graph;
    for (const block of frames) {
        drawing.frames.set(block, new Frame(outline, block, press(block)));
    }
    drawing.frames.forEach((frame) => drawing.setNode(frame));
    for (const [item, parent] of parents) {
        const drawn = drawing.frames.get(item) ?? drawing._table.get(item);
        if (drawn && parent) {
            drawing.setParent(drawn.name, drawing.frames.get(parent).name);
        }
    }
    for (const block of nodes.filter((node) => node instanceof Block)) {
        dressClosed(drawing._table.get(block), block, press(block));
    }
    completeEdges(drawing);
};

const ignoreSecondClicks = () => {
    let press = null;
    const filter = (event) => {
        if (press && isSecondClick(press, event)) {
            event.stopPropagation();
        } else {
            press = event.target.closest('[data-block]') && event;
        }
    };
    for (const type of ['click', 'dblclick']) {
        viewport().addEventListener(type, filter, { capture: true });
    }
};

const isWilling = ({ grouped, graph: { nodes } }) => !grouped || nodes.length <= MAX_UNASKED_NODES ||
    confirm(`Drawing all ${nodes.length.toLocaleString('en')} nodes can freeze this page for minutes. Draw them?`);

const addToggle = (viewer) => {
    const button = make('button', { id: 'blocks-button', className: 'toolbar-button', 'aria-label': 'Blocks' });
    button.innerHTML = `<svg class="toolbar-icon" viewBox="0 0 100 100">
        <g class="border" stroke-width="8">${ICON}</g><g class="stroke" stroke-width="4">${ICON}</g></svg>`;
    button.addEventListener('click', () => {
        if (viewer.view.target && isWilling(Outline.of(viewer.view.activeTarget))) {
            viewer.toggleGrouping();
        }
    });
    const navigator = document.getElementById('toolbar-navigator');
    need(navigator, 'before');
    navigator.before(button);
    viewer.addEventListener('draw', () => {
        const { grouped } = Outline.of(viewer.view.activeTarget);
        button.setAttribute('aria-pressed', grouped);
        button.title = grouped ? 'Show All Nodes' : 'Group into Blocks';
    });
};

export const installBlocks = (viewer) => {
    const { prototype } = viewer.Drawing;
    need(prototype, 'setNode', 'setParent');
    wrap(prototype, 'add', function (add, graph, signature) {
        const outline = Outline.of(graph);
        this.frames = new Map();
        return outline.grouped ? addGrouped(this, add, outline, signature, viewer) : add(graph, signature);
    });
    wrap(prototype, 'build', function (build, document, origin) {
        build(document, origin);
        const headings = svg('g', {});
        (origin ?? document.getElementById('origin')).append(headings);
        this.frames.forEach((frame) => frame.build(document, headings));
    });
    wrap(prototype, 'measure', async function (measure) {
        await measure();
        await Promise.all(Array.from(this.frames.values(), (frame) => frame.measure()));
    });
    wrap(prototype, 'layout', function (layout, worker) {
        return Outline.of(this.target).grouped ? layOutBlocks(this, worker) : layout(worker);
    });
    wrap(prototype, 'update', function (update) {
        update();
        this.frames.forEach((frame) => frame.update());
    });
    addToggle(viewer);
    ignoreSecondClicks();
};
