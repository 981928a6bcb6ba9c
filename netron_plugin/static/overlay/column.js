// Laying out equal layers, or a family of ports, as one column. What they all read or write, such as a mask or a
// cache, runs in a lane beside them and branches off at each. Netron's layout would make a mesh of those edges.
//
// Positions are for a vertical drawing until the end, where they are turned for a horizontal one.

const GAPS = { layers: 34, ports: 8 };
const LANE = 14;
// The drawn curve is a B-spline, so a corner is rounded between the points on either side of it.
const CORNER = 12;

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
        const byOwner = new Map();
        for (const link of links) {
            // Whatever goes to a gate shares its lane, and otherwise whatever comes from one source.
            const owner = position.has(link.to) ? link.from : link.to;
            const isNext = position.get(link.to) === position.get(link.from) + 1;
            if (isNext) {
                this._straight(link);
            } else {
                (byOwner.get(owner) ?? byOwner.set(owner, []).get(owner)).push(link);
            }
        }
        this._reach = { left: this._halfWidth + LANE, right: this._halfWidth + LANE };
        for (const shared of byOwner.values()) {
            const [{ from, to }] = shared;
            const [first, last] = [this._boxes[0], this._boxes.at(-1)];
            const isAtEnd = position.has(to) ? !position.has(from) && to === first : from === last;
            if (shared.length === 1 && isAtEnd) {
                this._straight(shared[0]);
            } else {
                this._lane(shared, position.has(to) ? 'left' : 'right');
            }
        }
    }

    _straight(link) {
        const [from, to] = [this._places.get(link.from), this._places.get(link.to)];
        const y = from ? Math.min(from.bottom + this._gap / 2, this._bottom) : to.top - this._gap / 2;
        this._draw(link, [{ x: 0, y }], { x: 8 + this._sizeOf(link).width / 2, y });
    }

    _lane(links, side) {
        const labelWidth = links.reduce((most, link) => Math.max(most, this._sizeOf(link).width), 0);
        const sign = side === 'left' ? -1 : 1;
        const x = sign * (this._reach[side] += LANE + labelWidth);
        const at = (y, inward = 0) => ({ x: x - sign * inward, y });
        const beside = ({ width }, y) => ({ x: sign * (width / 2 + CORNER / 2), y });
        for (const link of links) {
            const [from, to] = [this._places.get(link.from), this._places.get(link.to)];
            // An edge meets a closed block at its middle, and an open one where its contents begin or end.
            const start = from ? Math.max(from.y, from.bottom - 2 * CORNER) : 0;
            const end = to ? Math.min(to.y, to.top + 2 * CORNER) : this._bottom;
            // Three points at each end keep a curve the same there, however far it goes.
            const step = Math.sign(end - start) * Math.min(CORNER, Math.abs(end - start) / 4);
            const along = [start, start + step, start + 2 * step, end - 2 * step, end - step, end].map((y) => at(y));
            const leaving = from ? [beside(from, start), at(start, CORNER)] : [];
            const points = [...leaving, ...along, ...to ? [at(end, CORNER), beside(to, end)] : []];
            const { width, height } = this._sizeOf(link);
            this._draw(link, points, at((to ? end : start) - height / 2 - 4, 6 + width / 2));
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
