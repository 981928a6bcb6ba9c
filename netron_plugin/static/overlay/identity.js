// Finding the same graph, node, input or output in a model that has been read again after an edit.

const lookups = new WeakMap();

/** A function from a key to the only one of `items` that has it. `items` must not change. */
const lookup = (items, keyOf) => {
    const byKind = lookups.get(items) ?? lookups.set(items, new Map()).get(items);
    if (!byKind.has(keyOf)) {
        const found = new Map();
        for (const item of items) {
            found.set(keyOf(item), found.has(keyOf(item)) ? null : item);
        }
        byKind.set(keyOf, found);
    }
    return (item) => keyOf(item) === '' ? null : byKind.get(keyOf).get(keyOf(item));
};

const match = (item, candidates, keys) =>
    keys.reduce((found, keyOf) => found ?? lookup(candidates, keyOf)(item), null) ?? null;

const byName = ({ name }) => name;
const byOutput = ({ outputNames }) => outputNames[0] ?? '';
const byIndex = ({ index }) => index;
const byKey = ({ key }) => key;
const byPath = ({ path }) =>
    JSON.stringify(path.map((step) => step.function ?? [step.layer, step.attribute, step.index]));

/** The graph of `model` at a `path`, which the server gives. */
export const graphAt = (model, path) => match({ path }, model.allGraphs, [byPath]);

/** The node or port at one of the server's places (see netron_plugin/places.py), or null if none is drawn there. */
export const itemAt = (model, { path, index, port, name }) => {
    const graph = graphAt(model, path);
    return graph && (port ? match({ name }, graph[port], [byName]) : match({ index }, graph.nodes, [byIndex]));
};

/**
 * What stands in `model` for a graph, node, input or output of an earlier reading, or null. Names decide;
 * where those have changed, the position does, unless nodes have come or gone.
 */
export const counterpart = (item, model) => {
    if (item?.path) {
        return match(item, model.allGraphs, [byKey, byPath]);
    }
    const graph = item?.graph && counterpart(item.graph, model);
    if (!graph) {
        return null;
    }
    if (!item.outputNames) {
        return match(item, item.graph.inputs.includes(item) ? graph.inputs : graph.outputs, [byName]);
    }
    const inStep = graph.layerCount === item.graph.layerCount;
    return match(item, graph.nodes, inStep ? [byOutput, byName, byIndex] : [byOutput, byName]);
};
