// Marks on drawn nodes: red for a problem, grey for what a deletion would take.

import { itemAt } from '../overlay/identity.js';
import { viewer } from '../overlay/viewer.js';

/** The nodes on show at the server's positions. Netron draws no Constant that has one reader. */
export const nodesAt = (positions) => positions.flatMap((position) => itemAt(viewer.view.model, position) ?? []);

/** The position of a node, and those of the nodes whose subgraphs hold it, innermost first. */
export const withHolders = ({ path, index }) => [
    { path, index },
    ...path.flatMap(({ layer }, depth) => layer >= 0 ? { path: path.slice(0, depth), index: layer } : []).reverse(),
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
        for (const [name, positions] of this._positions) {
            document.querySelectorAll(`#canvas .${name}`).forEach(({ classList }) => classList.remove(name));
            for (const node of nodesAt(positions)) {
                viewer.element(node)?.classList.add(name);
            }
        }
    }
}

export const marks = new Marks();
