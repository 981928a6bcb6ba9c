// The ways to colour a graph: by what has changed, or by an amount. netron_plugin/results/layers.py has their data.
//
// A layer gives `badges(item)`, the coloured cells of a node, port or block, and a `legend` of such cells. A cell has
// its `text` and a `style`, which names a class of drawing.css.

import { Block } from './block.js';
import { subgraphsOf } from './wiring.js';

const SIGNS = { added: '+', removed: '\u2212', changed: '\u2260' };
const HEAT_STEPS = 5;

const digits = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const percent = new Intl.NumberFormat('en', { style: 'percent', maximumSignificantDigits: 2 });

/** `units` has a name for each factor of 1,000, from `smallest` up. */
const inUnits = (smallest, units) => (amount) => {
    const step = Math.floor(Math.log10(amount / smallest / 0.9995) / 3);
    const unit = Math.max(0, Math.min(step, units.length - 1));
    return `${digits.format(amount / smallest / 1000 ** unit)} ${units[unit]}`;
};

export const FORMATS = {
    seconds: inUnits(1e-6, ['\u00B5s', 'ms', 's']),
    bytes: inUnits(1, ['B', 'kB', 'MB', 'GB', 'TB']),
    count: (amount) => compact.format(amount).replace('B', 'G'),
    error: (amount) =>
        amount === 0 || (amount >= 1e-3 && amount < 1e4) ? digits.format(amount) : amount.toExponential(1),
};

class Layer {

    /** Each of the `rows` has its node or port as `item`, if it is drawn. */
    constructor({ name, unit, source, summary, rows }) {
        Object.assign(this, { name, unit, source, summary, rows });
        this._rowsOf = Map.groupBy(rows.filter(({ item }) => item), ({ item }) => item);
        this._inside = new WeakMap();
    }

    rowsOf(item) {
        return this._rowsOf.get(item) ?? [];
    }

    /** The rows of what an item hides: the members of a block, or a node's subgraphs and the function it calls. */
    rowsInside(item) {
        if (!this._inside.has(item)) {
            this._inside.set(item, []); // a function may call itself
            const graphs = [...subgraphsOf(item), ...item.type?.type === 'function' ? [item.type] : []];
            const members = item instanceof Block
                ? item.members()
                : graphs.flatMap(({ inputs, nodes, outputs }) => [...inputs, ...nodes, ...outputs]);
            this._inside.set(item, [...new Set(members.flatMap((member) => this._rowsFor(member)))]);
        }
        return this._inside.get(item);
    }

    /** The rows that count for a member of something closed. */
    _rowsFor(item) {
        return [...this.rowsOf(item), ...this.rowsInside(item)];
    }

    /** Fit the colours to `items`, which are on show. */
    scaleTo() {}
}

class Changes extends Layer {

    get legend() {
        return Object.entries(SIGNS).map(([style, sign]) => ({ style, text: `${sign} ${style}` }));
    }

    /** The cell of a row in the list. */
    cell({ value }) {
        return { style: value, text: SIGNS[value] ?? '\u00B7' };
    }

    badges(item) {
        const own = this.rowsOf(item).filter(({ value }) => value in SIGNS)
            .map(({ value }) => ({ style: value, text: `${SIGNS[value]} ${value}` }));
        const inside = Map.groupBy(this.rowsInside(item), ({ value }) => value);
        const counts = Object.entries(SIGNS).filter(([style]) => inside.has(style))
            .map(([style, sign]) => ({ style, text: sign + inside.get(style).length.toLocaleString('en') }));
        return [...own.slice(0, 1), ...counts];
    }
}

class Amounts extends Layer {

    constructor(data) {
        super(data);
        this._isSummed = this.unit !== 'error';
        const amounts = this.rows.map(({ value }) => Number(value)).filter(Number.isFinite);
        this._total = this._combine(amounts);
        this._largestRow = amounts.reduce((one, other) => Math.max(one, other), 0);
        this._top = 0;
        if (this._isSummed) {
            this.summary = [`${this._format(this._total)} over all nodes`, ...this.summary];
        }
    }

    _format(amount) {
        return Number.isFinite(amount) ? FORMATS[this.unit](amount) : '\u221E';
    }

    _combine(amounts) {
        return amounts.reduce((one, other) => this._isSummed ? one + other : Math.max(one, other), 0);
    }

    /** An item's own amount covers what it hides. */
    _rowsFor(item) {
        return this.rowsOf(item).length > 0 ? this.rowsOf(item) : this.rowsInside(item);
    }

    _amountOf(item) {
        const amounts = this._rowsFor(item).filter(({ value }) => value !== null).map(({ value }) => Number(value));
        return amounts.length > 0 ? this._combine(amounts) : null;
    }

    scaleTo(items) {
        const amounts = items.map((item) => this._amountOf(item)).filter(Number.isFinite);
        this._top = amounts.reduce((one, other) => Math.max(one, other), 0);
    }

    /** The amount at which each colour after the first begins. */
    get _thresholds() {
        // A block's sum is many times that of a node, while errors lie close together.
        const share = (step) => this._isSummed ? 3 ** (step - HEAT_STEPS) : step / HEAT_STEPS;
        return Array.from({ length: HEAT_STEPS - 1 }, (_, i) => this._top * share(i + 1));
    }

    get legend() {
        const texts = ['less', ...this._thresholds.map((amount) => `\u2265${this._format(amount)}`)];
        return this._top > 0 ? texts.map((text, step) => ({ style: `heat-${step}`, text })) : [];
    }

    describe(amount) {
        const share = this._isSummed && this._total > 0 && Number.isFinite(amount) ? amount / this._total : null;
        const shareText = share < 0.001 ? '<0.1%' : percent.format(share);
        return this._format(amount) + (share === null ? '' : ` \u00B7 ${shareText}`);
    }

    cell({ value }) {
        const amount = Number(value);
        const bar = Math.min(1, amount / this._largestRow) || 0;
        return { text: value === null ? '\u2013' : this._format(amount), bar };
    }

    badges(item) {
        const amount = this._amountOf(item);
        if (amount === null) {
            return [];
        }
        const step = this._thresholds.filter((threshold) => amount > 0 && amount >= threshold).length;
        const isLargest = !this._isSummed && this.rowsOf(item).length === 0;
        return [{ style: `heat-${step}`, text: (isLargest ? 'max ' : '') + this.describe(amount) }];
    }
}

export const createLayer = (data) => data.unit === 'changes' ? new Changes(data) : new Amounts(data);
