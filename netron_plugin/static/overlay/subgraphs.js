// The way from a graph to a subgraph that lies in it, such as a branch of an If.

/** The subgraphs that Netron can draw inside their node. */
export const expandable = (node) => [...node.attributes ?? [], ...node.blocks ?? []]
    .filter(({ type, value }) => value && type === 'graph')
    .map(({ value }) => value);

/** The drawing of a subgraph, if that is open in a node of `drawing`. */
export const drawingOf = (drawing, graph) => drawing._table.get(graph)?.blocks.find(({ target }) => target)?.target;

/** A drawing, and those of the subgraphs that are open in its nodes, at any depth. */
export const nestedDrawings = (drawing) =>
    [drawing, ...[...drawing.blocks].flatMap((graph) => drawingOf(drawing, graph) ?? []).flatMap(nestedDrawings)];

/** A `{ graph, holder, subgraph }` for each step inwards; null if `wanted` cannot be drawn inside `graph`. */
export const trailTo = (graph, wanted) => {
    if (graph === wanted) {
        return [];
    }
    for (const holder of graph.nodes) {
        for (const subgraph of expandable(holder)) {
            const rest = trailTo(subgraph, wanted);
            if (rest) {
                return [{ graph, holder, subgraph }, ...rest];
            }
        }
    }
    return null;
};

/** The path of targets, innermost first, under which Netron shows `graph`. */
export const targetsFor = (model, graph) => {
    const root = [...model.modules, ...model.functions ?? []].find((candidate) => trailTo(candidate, graph));
    return [...new Set([root ?? graph, model.modules[0]])].map((target) => ({ target, signature: null }));
};
