// Drawing blocks: a closed one as a node, an open one as a frame around its contents.

import { Node } from '../grapher.js';
import { Block } from './block-tree.js';
import { need, wrap } from './hooks.js';
import { layOutBlocks } from './layout.js';
import { Outline } from './outline.js';
import { project } from './projection.js';

const SVG = 'http://www.w3.org/2000/svg';
const MAX_LABEL = 40;
// Netron builds a drawing on the page's own thread, where nothing can cancel it.
const MAX_UNASKED_NODES = 10000;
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
    for (const content of [shortened(block.label), sign]) {
        const entry = header.add(null, ['node-item-type', 'node-item-type-block']);
        Object.assign(entry, { content, tooltip }).on('click', press);
    }
};

const dressClosed = (node, block, press) => {
    node.blocks = [];
    node.id = `block-${block.id}`;
    node.blockId = block.id;
    node.activate = press;
    addHeading(node, block, '+', press);
    const list = node.list();
    for (const [noun, count] of Object.entries(block.counts)) {
        const text = noun === 'parameter' ? compact.format(count) : count.toLocaleString('en');
        list.add(list.argument('', `${text} ${noun}${count === 1 ? '' : 's'}`));
    }
    list.on('click', press);
    wrap(node, 'build', (build, ...args) => {
        build(...args);
        node.element.classList.add('block');
        makeButton(node.element, block, false, press);
    });
};

/** The frame of an open block. Netron draws it as a cluster; its heading sits on the top border. */
class Frame {

    constructor(block, press) {
        this.name = `block:${block.id}`;
        this.block = block;
        this.blockId = block.id;
        this._press = press;
        this.heading = new Node();
        addHeading(this.heading, block, '\u2212', press);
    }

    build(document, parent) {
        this.heading.build(document, parent);
        this.heading.element.classList.add('block-heading');
        makeButton(this.heading.element, this.block, true, this._press);
        this.element.classList.add('block-frame');
        this.element.addEventListener('dblclick', this._press);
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
    const { items, frames, inputs, outputs } = project(outline, signature ?? graph);
    const press = (block) => () => viewer.toggleBlock(outline, block);
    drawing._compound = frames.length > 0;
    add({ name: graph.name, inputs, outputs, nodes: items.map(({ node }) => node) });
    drawing.target = graph;
    for (const { block } of frames) {
        drawing.frames.set(block, new Frame(block, press(block)));
    }
    drawing.frames.forEach((frame) => drawing.setNode(frame));
    const place = (drawn, parent) => parent && drawing.setParent(drawn.name, drawing.frames.get(parent).name);
    frames.forEach(({ block, parent }) => place(drawing.frames.get(block), parent));
    for (const { node, parent } of items) {
        const drawn = drawing._table.get(node);
        place(drawn, parent);
        if (node instanceof Block) {
            dressClosed(drawn, node, press(node));
        }
    }
};

const isWilling = ({ grouped, graph: { nodes } }) => !grouped || nodes.length <= MAX_UNASKED_NODES ||
    confirm(`Drawing all ${nodes.length.toLocaleString('en')} nodes can freeze this page for minutes. Draw them?`);

const addToggle = (viewer) => {
    const button = document.createElement('button');
    button.id = 'blocks-button';
    button.className = 'toolbar-button';
    button.innerHTML = `<svg class="toolbar-icon" viewBox="0 0 100 100">
        <g class="border" stroke-width="8">${ICON}</g><g class="stroke" stroke-width="4">${ICON}</g></svg>`;
    button.setAttribute('aria-label', 'Blocks');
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
        const headings = document.createElementNS(SVG, 'g');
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
};
