// Keeping the user's place across a new layout: whatever was in the middle of the screen stays there.

import { viewport } from './dom.js';
import { expandable, nestedDrawings } from './subgraphs.js';
import { forgetScroll } from './zoom.js';

/**
 * The elements of a drawing's nodes, blocks, subgraphs, inputs and outputs, at any depth. Blocks go by their id,
 * which a new grouping keeps, and the rest by the model's own objects.
 */
export const landmarks = (drawing) => {
    const found = new Map();
    for (const inner of nestedDrawings(drawing).reverse()) { // of blocks with one id, the outermost counts
        for (const { label: drawn } of inner.nodes.values()) {
            const item = drawn.block ?? drawn.value;
            if (item) {
                found.set(drawn.blockId ?? item, (drawn.heading ?? drawn).element);
                expandable(item).filter((graph) => inner._table.has(graph))
                    .forEach((graph) => found.set(graph, inner._table.get(graph).element));
            }
        }
    }
    return found;
};

/** Where the landmarks are on the screen: `anchor` first, then the others from the middle outwards. */
export const notePlace = (drawing, anchor) => {
    const { scrollLeft, scrollTop } = viewport();
    const { x, y, width, height } = viewport().getBoundingClientRect();
    const spots = Array.from(landmarks(drawing), ([item, element]) => {
        const { left, top } = element.getBoundingClientRect();
        const distance = item === anchor ? -1 : Math.hypot(left - x - width / 2, top - y - height / 2);
        return { item, left, top, distance };
    });
    return { scrollLeft, scrollTop, spots: spots.sort((a, b) => a.distance - b.distance) };
};

/** Scroll `drawing` to a noted place. `successor` gives what stands for an earlier landmark now, if anything does. */
export const returnTo = (drawing, { scrollLeft, scrollTop, spots }, successor) => {
    const elements = landmarks(drawing);
    const elementOf = ({ item }) => elements.get(item) ?? elements.get(successor(item));
    const spot = spots.find(elementOf);
    viewport().scrollTo({ left: scrollLeft, top: scrollTop, behavior: 'instant' });
    if (spot) {
        const { left, top } = elementOf(spot).getBoundingClientRect();
        viewport().scrollBy({ left: left - spot.left, top: top - spot.top, behavior: 'instant' });
    }
    forgetScroll(drawing);
};
