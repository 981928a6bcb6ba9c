// The dashed edges from a tensor to the nodes that read it inside the body of an If, Loop or Scan.
// Netron draws these only from the outermost graph to the first reader in a body directly inside it.

import { Edge } from '../grapher.js';
import { svg } from './dom.js';
import { need, wrap } from './hooks.js';
import { drawingOf, expandable } from './subgraphs.js';
import { capturesOf, valuesIn } from './wiring.js';

const holdersIn = (drawing) => Array.from(drawing.nodes.values(), ({ label }) => label)
    .filter(({ value }) => value && expandable(value).length > 0);

/** What is drawn of the readers of `name` in a node's bodies: themselves, or the bodies that are closed around them. */
const readersIn = (drawing, holder, name) => expandable(holder.value)
    .filter((body) => capturesOf(body).some((value) => value.name === name))
    .flatMap((body) => {
        const inner = drawingOf(drawing, body);
        if (!inner) {
            return drawing._table.get(body) ?? [];
        }
        const deeper = holdersIn(inner).flatMap((next) => readersIn(inner, next, name));
        return [...inner.values.get(name)?.to ?? [], ...deeper];
    });

/** Give the layout an edge from each captured tensor's source to the node whose bodies read it. */
const addTunnels = (drawing) => holdersIn(drawing).flatMap((holder) => {
    const sourceOf = ({ name }) => drawing.values.get(name)?.from;
    const joined = new Set(valuesIn(holder.value.inputs).map(sourceOf));
    return expandable(holder.value).flatMap(capturesOf).filter(sourceOf).map((value) => {
        const edge = sourceOf(value).edge(holder);
        edge._tunnel = !joined.has(edge.from); // Netron draws no such edge
        drawing.setEdge(edge);
        return { edge, name: value.name };
    });
});

/** Where the line from the middle of a box to a point leaves the box. */
const border = ({ x, y, width, height }, point) => {
    const [dx, dy] = [point.x - x, point.y - y];
    const share = Math.min(width / 2 / Math.abs(dx), height / 2 / Math.abs(dy), 1);
    return { x: x + share * dx, y: y + share * dy };
};

const drawTunnels = (drawing) => {
    const group = drawing._tunnelGroup;
    const boxOf = ({ element, width, height }) => {
        const { e, f } = group.getCTM().inverse().multiply(element.getCTM());
        return { x: e + width / 2, y: f + height / 2, width, height };
    };
    const paths = drawing.tunnels.flatMap(({ edge, name }) => readersIn(drawing, edge.to, name).map((reader) => {
        const bends = edge.points.slice(1, -1);
        const points = [border(edge.from, bends[0]), ...bends, border(boxOf(reader), bends.at(-1))];
        return new Edge.Curve(points).path.data;
    }));
    group.replaceChildren(...[...new Set(paths)].map((d) => svg('path', { class: 'edge-path edge-path-tunnel', d })));
};

export const installTunnels = ({ Drawing: { prototype } }) => {
    need(prototype, 'addTunnels', 'updateTunnels');
    prototype.addTunnels = prototype.updateTunnels = () => {};
    wrap(prototype, 'add', function (add, ...args) {
        add(...args);
        this.tunnels = addTunnels(this);
    });
    wrap(prototype, 'update', function (update) {
        update();
        drawTunnels(this);
    });
};
