// Picking an edge where it lies among others.

import { Edge, Graph } from '../grapher.js';
import { wrap } from './hooks.js';

/** A label answers for its edge. The two elements stay together when a later drawing takes them over. */
const forwardEvents = ({ labelElement, hitTest }) => {
    const forward = (event, target) => {
        event.stopPropagation();
        target.dispatchEvent(new event.constructor(event.type, event));
    };
    labelElement.onclick = labelElement.onpointerover = (event) => forward(event, hitTest);
    labelElement.onpointerleave = (event) => forward(event, hitTest.parentNode);
};

export const installEdges = () => {
    wrap(Edge.prototype, 'build', function (build, ...args) {
        build(...args);
        if (this.labelElement) {
            forwardEvents(this);
        }
    });
    // An edge that passes under another's label is the one that is meant there.
    wrap(Graph.prototype, 'build', (build, document, origin) => {
        build(document, origin);
        const labels = [...origin.children].findLast(({ id }) => id === 'edge-labels');
        labels.previousElementSibling.before(labels);
    });
    // Edges share stretches, where only the last one shows.
    wrap(Edge.prototype, 'select', function (select) {
        const elements = select();
        this.element?.parentNode.append(this.element);
        return elements;
    });
};
