// Laying out equal layers, or a family of ports, as one column. What they all read or write, such as a mask or a
// cache, runs in a lane beside them and branches off at each. Netron's layout would make a mesh of those edges.
//
// Positions are for a vertical drawing until the end, where they are turned for a horizontal one.

const GAPS = { layers: 34, ports: 8 };
const LANE = 14;
// The drawn curve is a B-spline, so a corner is rounded between the points on either side of it.
const CORNER = 12;
// Edges that meet one side of a box are this far apart, if there is room.
const BRANCH = 12;

const turned = ({ x, y, width, height }) => ({ x: y, y: x, width: height, height: width });

class Column {

    constructor(level, isVertical) {
        this._level = level;
        this._upright = (shape) => isVertical ? shape : turned(shape);
        this._boxes = [...level.boxes.values()];
        this._places = new Map();
        const links = Array.from(level.edges.values(), ({ label }) => label);
        const labelHeight = links.reduce((most, link) => Math.max(most, this._sizeOf(link).height), 0);
        this._gap = level.frame.block.holdsPorts ? GAPS.ports + labelHeight : Math.max(GAPS.layers, labelHeight + 16);
        this._stack();
        this._route(links);
    }

    _sizeOf({ width = 0, height = 0 }) {
        return this._upright({ width, height });
    }

    _stack() {
        let top = this._gap;
        this._halfWidth = 0;
        for (const box of this._boxes) {
            const { width, height } = this._sizeOf(box);
            this._places.set(box, { x: 0, y: top + height / 2, top, bottom: top + height, width });
            this._halfWidth = Math.max(this._halfWidth, width / 2);
            top += height + this._gap;
        }
        this._bottom = top - this._gap / 2;
    }

    _route(links) {
        const position = new Map(this._boxes.map((box, i) => [box, i]));
        const isNext = ({ from, to }) => position.get(to) === position.get(from) + 1;
        const [straight, lanes] = [links.filter(isNext), { left: [], right: [] }];
        // Whatever goes to a gate shares its lane, and otherwise whatever comes from one source.
        const ownerOf = ({ from, to }) => position.has(to) ? from : to;
        const byOwner = Map.groupBy(links.filter((link) => !isNext(link)), ownerOf);
        for (const shared of byOwner.values()) {
            const [{ from, to }] = shared;
            const [first, last] = [this._boxes[0], this._boxes.at(-1)];
            const isAtEnd = position.has(to) ? !position.has(from) && to === first : from === last;
            if (shared.length === 1 && isAtEnd) {
                straight.push(shared[0]);
            } else {
                lanes[position.has(to) ? 'left' : 'right'].push(shared);
            }
        }
        Map.groupBy(straight, (link) => this._gapOf(link)).forEach((inGap, y) => this._sideBySide(inGap, y));
        this._reach = {};
        for (const [side, onSide] of Object.entries(lanes)) {
            this._reach[side] = this._halfWidth + LANE;
            const boxesOf = (lane) => [...new Set(lane.flatMap(({ from, to }) => [from, to]))];
            const ends = onSide.flatMap((lane) => boxesOf(lane).map((box) => ({ lane, box })));
            const meeting = Map.groupBy(ends, ({ box }) => box);
            onSide.forEach((shared) => this._lane(shared, side, meeting));
        }
    }

    /** The middle of the gap that a link between neighbours crosses. */
    _gapOf(link) {
        const [from, to] = [this._places.get(link.from), this._places.get(link.to)];
        return from ? Math.min(from.bottom + this._gap / 2, this._bottom) : to.top - this._gap / 2;
    }

    /** Draw the links that cross one gap, each with its label beside it. */
    _sideBySide(links, y) {
        const widths = links.map((link) => this._sizeOf(link).width);
        let x = -widths.slice(0, -1).reduce((sum, width) => sum + width + 2 * LANE, 0) / 2;
        links.forEach((link, i) => {
            this._draw(link, [{ x, y }], { x: x + 8 + widths[i] / 2, y });
            x += widths[i] + 2 * LANE;
        });
    }

    /**
     * `meeting` has the lanes that each box is joined to on this side, the innermost first. Each meets the box lower
     * than the one before, so that no edge runs through the label above another.
     */
    _lane(links, side, meeting) {
        const labelWidth = links.reduce((most, link) => Math.max(most, this._sizeOf(link).width), 0);
        const sign = side === 'left' ? -1 : 1;
        const x = sign * (this._reach[side] += LANE + labelWidth);
        const at = (y, inward = 0) => ({ x: x - sign * inward, y });
        const beside = ({ width }, y) => ({ x: sign * (width / 2 + CORNER / 2), y });
        const offset = (box) => {
            const ends = meeting.get(box);
            const step = Math.min(BRANCH, this._sizeOf(box).height / ends.length);
            return step * (ends.findIndex(({ lane }) => lane === links) - (ends.length - 1) / 2);
        };
        for (const link of links) {
            const [from, to] = [this._places.get(link.from), this._places.get(link.to)];
            // Edges meet a closed block around its middle, and an open one where its contents begin or end.
            const start = from ? Math.max(from.y, from.bottom - 2 * CORNER) + offset(link.from) : 0;
            const end = to ? Math.min(to.y, to.top + 2 * CORNER) + offset(link.to) : this._bottom;
            // Three points at each end keep a curve the same there, however far it goes.
            const step = Math.sign(end - start) * Math.min(CORNER, Math.abs(end - start) / 4);
            const along = [start, start + step, start + 2 * step, end - 2 * step, end - step, end].map((y) => at(y));
            const leaving = from ? [beside(from, start), at(start, CORNER)] : [];
            const points = [...leaving, ...along, ...to ? [at(end, CORNER), beside(to, end)] : []];
            const { width, height } = this._sizeOf(link);
            this._draw(link, points, at((to ? end : start) - height / 2 - 2, 6 + width / 2));
        }
    }

    _draw(link, points, label) {
        const { x, y } = this._upright(label);
        // The first and the last point stand for the link's ends, as in Netron's layout.
        const all = [points[0], ...points, points.at(-1)];
        Object.assign(link, { x, y, points: all.map((point) => this._upright(point)) });
    }

    apply() {
        for (const [box, place] of this._places) {
            const { x, y } = this._upright(place);
            Object.assign(box, { x, y });
        }
        const { left, right } = this._reach;
        const { x, y, width, height } = this._upright({ x: -left, y: 0, width: left + right, height: this._bottom });
        Object.assign(this._level, { originX: x, originY: y, width, height });
    }
}

/** Do the work of Netron's layout for a level. */
export const layOutColumn = (level) => new Column(level, level.options.direction === 'vertical').apply();
