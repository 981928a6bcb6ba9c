// Drawing blocks: a closed one as a node, an open one as a frame around its contents.

import { Node } from '../grapher.js';
import { Block } from './block-tree.js';
import { need, wrap } from './hooks.js';
import { Outline } from './outline.js';

const SVG = 'http://www.w3.org/2000/svg';
const MAX_LABEL = 40;

const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const counted = (text, count, noun) => `${text} ${noun}${count === 1 ? '' : 's'}`;
const shortened = (label) => label.length > MAX_LABEL ? `\u2026${label.slice(1 - MAX_LABEL)}` : label;

const makeButton = (element, block, isOpen, press) => {
    const attributes = { role: 'button', tabindex: 0, 'aria-expanded': isOpen, 'aria-label': block.label, 'data-block': block.id };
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
    const tooltip = `${sign === '+' ? 'Open' : 'Close'} ${block.id.includes('\n') ? block.label : block.id}`;
    for (const content of [shortened(block.label), sign]) {
        const entry = Object.assign(header.add(null, ['node-item-type', 'node-item-type-block']), { content, tooltip });
        entry.on('click', press);
    }
};

const dressClosed = (node, block, outline, press) => {
    node.blocks = [];
    node.id = `block-${block.name}`;
    node.activate = press;
    addHeading(node, block, '+', press);
    const parameters = outline.parameters(block);
    const list = node.list();
    list.add(list.argument('', counted(block.size.toLocaleString('en'), block.size, 'node')));
    list.add(list.argument('', counted(compact.format(parameters), parameters, 'parameter')));
    list.on('click', press);
    wrap(node, 'build', (build, ...args) => {
        build(...args);
        node.element.classList.add('block');
        makeButton(node.element, block, false, press);
    });
};

/** The frame of an open block. Netron lays it out as a cluster; its heading sits on the top border. */
class Frame {

    constructor(block, press) {
        this.name = `block:${block.id}`;
        this.block = block;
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
        const left = this.x - this.width / 2;
        this.heading.x = left + Math.min(8, (this.width - this.heading.width) / 2) + this.heading.width / 2;
        this.heading.y = this.y - this.height / 2;
        this.heading.update();
    }
}

const addGrouped = (drawing, add, outline, signature, viewer) => {
    const { graph } = outline;
    const { items, frames } = outline.project();
    const press = (block) => () => viewer.toggleBlock(outline, block);
    drawing._compound = frames.length > 0;
    add({ name: graph.name, inputs: graph.inputs, outputs: graph.outputs, nodes: items.map(({ node }) => node) }, signature);
    drawing.target = graph;
    drawing.frames = new Map(frames.map(({ block }) => [block, new Frame(block, press(block))]));
    drawing.frames.forEach((frame) => drawing.setNode(frame));
    const place = (drawn, parent) => parent && drawing.setParent(drawn.name, drawing.frames.get(parent).name);
    frames.forEach(({ block, parent }) => place(drawing.frames.get(block), parent));
    for (const { node, parent } of items) {
        const drawn = drawing._table.get(node);
        place(drawn, parent);
        if (node instanceof Block) {
            dressClosed(drawn, node, outline, press(node));
        }
    }
};

const addToggle = (viewer) => {
    const button = Object.assign(document.createElement('button'), { id: 'blocks-button', className: 'toolbar-button' });
    const shapes = '<rect x="12" y="12" width="76" height="76" rx="16"/><rect x="32" y="29" width="36" height="15" rx="4"/><rect x="32" y="56" width="36" height="15" rx="4"/>';
    button.innerHTML = `<svg class="toolbar-icon" viewBox="0 0 100 100"><g class="border" stroke-width="8">${shapes}</g><g class="stroke" stroke-width="4">${shapes}</g></svg>`;
    button.setAttribute('aria-label', 'Blocks');
    button.addEventListener('click', () => viewer.toggleGrouping());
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
    wrap(prototype, 'update', function (update) {
        update();
        this.frames.forEach((frame) => frame.update());
    });
    addToggle(viewer);
};
