// Laying out blocks that are nearly all joined to each other. Routing every long edge around the nodes
// would take minutes, so only the short edges are routed, and the others become plain arcs.

const MIN_EDGES = 400;
const MIN_EDGES_PER_NODE = 4;

/** The keys of each node's shortest edge in and shortest edge out, by the nodes' running `order`. */
const shortestEdges = (edges) => {
    const length = ([, { label }]) => Math.abs(label.to.order - label.from.order);
    const longestFirst = [...edges].sort((a, b) => length(b) - length(a));
    const shortestAt = (end) => new Map(longestFirst.map(([key, edge]) => [edge[end], key])).values();
    return new Set([...shortestAt('v'), ...shortestAt('w')]);
};

const drawAsArc = (edge) => {
    const { from, to } = edge;
    const [dx, dy] = [to.x - from.x, to.y - from.y];
    const middle = { x: from.x + dx / 2 + dy / 4, y: from.y + dy / 2 - dx / 4 };
    Object.assign(edge, middle, { points: [from, middle, to].map(({ x, y }) => ({ x, y })) });
};

/** Run Netron's `layout` of a level, on fewer edges if there are too many. */
export const layOutDense = async ({ edges, nodes }, layout) => {
    if (edges.size <= Math.max(MIN_EDGES, MIN_EDGES_PER_NODE * nodes.size)) {
        return layout();
    }
    const routed = shortestEdges(edges);
    const others = [...edges].filter(([key]) => !routed.has(key));
    others.forEach(([key]) => edges.delete(key));
    const status = await layout();
    for (const [key, edge] of others) {
        edges.set(key, edge);
        drawAsArc(edge.label);
    }
    return status;
};
