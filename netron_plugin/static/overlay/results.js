// Drawing results over the model: a diff, or a report as a heat map.

import { PzkmError } from '../pzkm-error.js';
import { Block } from './block.js';
import { wrap } from './hooks.js';
import { graphAt, itemAt } from './identity.js';
import { createLayer } from './layers.js';
import { ResultsPanel } from './results-panel.js';
import { installResultsSidebar, isNode, showRows } from './results-sidebar.js';

export const fetchResults = async (url) => {
    const response = await fetch(url, { cache: 'no-store' });
    if (!response.ok) {
        const isOurs = response.headers.has('PzkM-Checksums');
        throw new PzkmError(isOurs ? await response.text() : `The results are missing (status ${response.status}).`);
    }
    return response.json();
};

/** Put back into a graph what only the first model of a diff has. */
const putBack = (model, { path, nodes = [], inputs = [], outputs = [], formerInputs = [] }) => {
    const graph = graphAt(model, path);
    const port = ({ name, value }) => ({ graph, name, value: [graph.value(value)], isRemoved: true });
    graph.inputs = graph.inputs.concat(inputs.map(port));
    graph.outputs = graph.outputs.concat(outputs.map(port));
    nodes.forEach((node) => Object.assign(graph.addNode(node), { isRemoved: true }));
    for (const { index, names } of formerInputs) {
        const reader = itemAt(model, { path, index }) ?? {};
        // Netron draws these as dashed edges.
        reader.controlDependencies = [...reader.controlDependencies ?? [], ...names.map((name) => graph.value(name))];
    }
};

/** Give a model that has not been drawn yet its `results`: the `layers`, and the `current` one. */
export const addResults = (model, { layers, additions }) => {
    additions.forEach((addition) => putBack(model, addition));
    const withItem = (row) => ({ ...row, item: row.place && itemAt(model, row.place) });
    const created = layers.map((layer) => createLayer({ ...layer, rows: layer.rows.map(withItem) }));
    model.results = { layers: created, current: created[0] };
};

const addBadges = (header, badges, onClick) => {
    for (const { style, text } of badges) {
        Object.assign(header.add(null, ['result', `result-${style}`]), { content: text }).on('click', onClick);
    }
};

/** Open the sidebar of a node or port. Netron's own for a port is that of the whole graph. */
const open = (drawing, item) => {
    if (isNode(item)) {
        drawing.activate(item, 'target');
    } else {
        showRows(drawing.view, item);
        drawing.select([item], 'target');
    }
};

/** Add the badges to a drawing whose elements have not been made yet. */
const paint = (drawing, layer) => {
    const drawnItems = Array.from(drawing.nodes.values(), ({ label }) => label).filter(({ value }) => value);
    if (drawing.target === drawing.view.activeTarget) {
        layer.scaleTo(drawnItems.map(({ value }) => value));
    }
    for (const drawn of drawnItems) {
        const badges = layer.badges(drawn.value);
        const press = () => drawn.value instanceof Block ? drawn.activate() : open(drawing, drawn.value);
        if (badges.length > 0) {
            addBadges(drawn.header(), badges, press);
        }
    }
    for (const { block, heading, press } of drawing.frames.values()) {
        addBadges(heading.blocks[0], layer.badges(block), press);
    }
    for (const drawn of drawing.values.values()) {
        drawn.build();
    }
    for (const { label: edge } of drawing.edges.values()) {
        if (edge.from.value.isRemoved || edge.to.value.isRemoved) {
            edge.class = 'edge-path-removed';
        }
    }
};

export const installResults = (viewer) => {
    const { view } = viewer;
    const panel = new ResultsPanel(viewer);
    wrap(viewer.Drawing.prototype, 'build', function (build, ...args) {
        const { results } = view.model;
        if (results) {
            paint(this, results.current);
        }
        // The panel takes its room before the drawing is fitted into the rest.
        panel.show(results);
        build(...args);
        document.getElementById('canvas').classList.toggle('has-results', Boolean(results));
    });
    installResultsSidebar(view);
};
