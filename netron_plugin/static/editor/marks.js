// Marks on drawn nodes: red for a problem, grey for what a deletion would take.

import { viewer } from '../overlay/viewer.js';

const pathKey = (path) => JSON.stringify(path.map((step) => step.function ?? [step.layer, step.attribute, step.index]));

/** Returns a function from the server's `{ path, index }` to the node on show there, if Netron draws one. */
export const nodeFinder = () => {
    const graphs = new Map(viewer.view.model.allGraphs.map((graph) => [pathKey(graph.path), graph]));
    const nodes = new Map();
    return ({ path, index }) => {
        const graph = graphs.get(pathKey(path));
        if (graph && !nodes.has(graph)) {
            nodes.set(graph, new Map(graph.nodes.map((node) => [node.index, node])));
        }
        return nodes.get(graph)?.get(index);
    };
};

/** The position of a node, and those of the nodes whose subgraphs hold it, innermost first. */
export const withHolders = ({ path, index }) => [
    { path, index },
    ...path.map(({ layer }, depth) => ({ path: path.slice(0, depth), index: layer })).reverse(),
];

class Marks {

    constructor() {
        this._positions = new Map();
    }

    problems(positions) {
        this._set('editor-problem', positions.flatMap(withHolders));
    }

    preview(positions) {
        this._set('editor-doomed', positions);
    }

    _set(name, positions) {
        if (positions.length > 0 || this._positions.get(name)?.length > 0) {
            this._positions.set(name, positions);
            this.draw();
        }
    }

    /** A node keeps its element from one drawing to the next, and with it any old mark. */
    draw() {
        const find = nodeFinder();
        for (const [name, positions] of this._positions) {
            document.querySelectorAll(`#canvas .${name}`).forEach(({ classList }) => classList.remove(name));
            for (const node of positions.map(find).filter((found) => found)) {
                viewer.element(node)?.classList.add(name);
            }
        }
    }
}

export const marks = new Marks();
