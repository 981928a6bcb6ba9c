// Keeping the user's place across a new layout: whatever was in the middle of the screen stays there.

const container = () => document.getElementById('target');

/**
 * The elements of a drawing's nodes, blocks, inputs and outputs. Blocks go by their id, which a new
 * grouping keeps, and the rest by the model's own objects.
 */
export const landmarks = (drawing) => {
    const found = new Map();
    for (const { label: drawn } of drawing.nodes.values()) {
        const item = drawn.block ?? drawn.value;
        if (item) {
            found.set(drawn.blockId ?? item, (drawn.heading ?? drawn).element);
        }
    }
    return found;
};

/** Where the landmarks are on the screen: that of `block` first, then the others from the middle outwards. */
export const notePlace = (drawing, block) => {
    const { clientWidth, clientHeight, scrollLeft, scrollTop } = container();
    const spots = Array.from(landmarks(drawing), ([item, element]) => {
        const { left, top } = element.getBoundingClientRect();
        const distance = item === block?.id ? -1 : Math.hypot(left - clientWidth / 2, top - clientHeight / 2);
        return { item, left, top, distance };
    });
    return { scrollLeft, scrollTop, spots: spots.sort((a, b) => a.distance - b.distance) };
};

/** Scroll `drawing` to a noted place. `successor` gives what stands for an earlier landmark now, if anything does. */
export const returnTo = (drawing, { scrollLeft, scrollTop, spots }, successor) => {
    const elements = landmarks(drawing);
    const elementOf = ({ item }) => elements.get(item) ?? elements.get(successor(item));
    const spot = spots.find(elementOf);
    container().scrollTo({ left: scrollLeft, top: scrollTop, behavior: 'instant' });
    if (spot) {
        const { left, top } = elementOf(spot).getBoundingClientRect();
        container().scrollBy({ left: left - spot.left, top: top - spot.top, behavior: 'instant' });
    }
    // Netron would otherwise zoom around the position that it last set itself.
    drawing._scrollLeft = drawing._scrollTop = undefined;
};
