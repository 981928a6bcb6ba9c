// Laying out a drawing that has blocks, one open block at a time from the inside out.
// Netron's layout knows nested clusters too, but throws on some, and is slow on all.

import { Level } from './level.js';

// The top leaves room for the heading of a block inside.
const PADDING = { side: 14, top: 18, bottom: 8 };

/** A drawn node or frame, and the frames around it from the inside out. */
const lineage = (drawing, drawn) => {
    const parent = drawing.parent(drawn.name);
    return parent ? [drawn, ...lineage(drawing, drawing.node(parent).label)] : [drawn];
};

/** The links that an edge follows: out of the frames around its start, across, and into those around its end. */
const route = (drawing, edge, levelAround) => {
    const [out, into] = [lineage(drawing, edge.from), lineage(drawing, edge.to)];
    // The edges of a family of ports go through a frame's border together.
    const familyOf = (drawn) => drawn.find(({ block, value }) => (block ?? value).holdsPorts);
    const [source, target] = [familyOf(out.toReversed()) ?? edge.from, familyOf(into.toReversed())];
    const entryOf = (level) => level.entryOf(level.frame.block.holdsPorts ? target : source);
    while (out.length > 1 && out.at(-1) === into.at(-1)) {
        out.pop();
        into.pop();
    }
    const [from, to] = [out.pop(), into.pop()];
    const link = (drawn, ends) => levelAround(drawn).link(...ends(levelAround(drawn)));
    const links = [
        ...out.map((drawn) => link(drawn, (level) => [level.boxOf(drawn), level.exitOf(target ?? source)])),
        link(from, (level) => [level.boxOf(from), level.boxOf(to)]),
        ...into.reverse().map((drawn) => link(drawn, (level) => [entryOf(level), level.boxOf(drawn)])),
    ];
    // The label goes on a link that no edge from another node shares.
    const labelled = into.length > 0 && source === edge.from ? links.at(-1) : links[0];
    labelled.width = Math.max(labelled.width ?? 0, edge.width ?? 0);
    labelled.height = Math.max(labelled.height ?? 0, edge.height ?? 0);
    labelled.minlen = links.length === 1 ? edge.minlen : 1;
    return { edge, links, labelled };
};

const sizeFrame = ({ frame, width, height }) => {
    frame.width = Math.max(width, frame.heading.width) + 2 * PADDING.side;
    frame.height = height + PADDING.top + PADDING.bottom;
};

const moved = ({ x, y }, { offset }) => ({ x: x + offset.x, y: y + offset.y });

/** Position what is in a level, whose frame is in its place. */
const place = async (level) => {
    const { frame, width, originX, originY } = level;
    if (frame) {
        level.offset = { x: frame.x - width / 2 - originX, y: frame.y - frame.height / 2 + PADDING.top - originY };
    }
    for (const [drawn, box] of level.boxes) {
        Object.assign(drawn, moved(box, level));
        await drawn.layout?.();
    }
};

const follow = ({ edge, links, labelled }) => {
    const along = ({ points, level }) => points.slice(1, -1).map((point) => moved(point, level));
    // Netron replaces the first and the last point by where the edge meets its nodes.
    edge.points = [edge.from, ...links.flatMap(along), edge.to].map(({ x, y }) => ({ x, y }));
    if (labelled.x !== undefined) {
        Object.assign(edge, moved(labelled, labelled.level));
    }
};

/** Do the work of Netron's `drawing.layout(worker)`. Returns its status, which is '' unless it was stopped. */
export const layOutBlocks = async (drawing, worker) => {
    const root = new Level(null, drawing.options);
    // Outer frames come before inner ones.
    const levels = new Map();
    drawing.frames.forEach((frame) => levels.set(frame.name, new Level(frame, drawing.options)));
    const levelAround = (drawn) => levels.get(drawing.parent(drawn.name)) ?? root;
    // The nodes are in running order, and a frame takes the turn of its first.
    for (const { label } of drawing.nodes.values()) {
        lineage(drawing, label).forEach((drawn) => levelAround(drawn).boxOf(drawn));
    }
    const routes = Array.from(drawing.edges.values(), ({ label }) => route(drawing, label, levelAround));
    const inward = [root, ...levels.values()];
    for (const level of inward.toReversed()) {
        const status = await level.arrange(worker);
        if (status !== '') {
            return status;
        }
        if (level.frame) {
            sizeFrame(level);
        }
    }
    for (const level of inward) {
        await place(level);
    }
    routes.forEach(follow);
    const { width, height, originX, originY } = root;
    Object.assign(drawing, { width, height, originX, originY });
    return '';
};
