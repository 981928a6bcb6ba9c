// The ways to colour a graph: by what has changed, or by an amount. netron_plugin/results/layers.py has their data.
//
// A layer gives `badges(item)`, the coloured cells of a node, port or block, and a `legend` of such cells. A cell has
// its `text` and a `style`, which names a class of drawing.css.

import { Block } from './block.js';
import { FORMATS, percent } from './numbers.js';
import { subgraphsOf } from './wiring.js';

const SIGNS = { added: '+', removed: '\u2212', changed: '\u2260' };
const [HEAT_STEPS, CALM_STEPS] = [5, 3];
// Why a row has no number, the worst first.
const GAP_STYLES = { origin: 'heat-4', broken: 'heat-3', unknown: 'unknown' };
const GAPS = Object.keys(GAP_STYLES);

const largest = (amounts) => amounts.reduce((one, other) => Math.max(one, other), 0);

class Layer {

    /** Each of the `rows` has its node or port as `item`, if it is drawn. */
    constructor(data) {
        Object.assign(this, data);
        this._rowsOf = Map.groupBy(this.rows.filter(({ item }) => item), ({ item }) => item);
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
        this._format = FORMATS[this.unit];
        this._gaps = GAPS.filter((gap) => this.rows.some((row) => row.gap === gap));
        // A share of a total that leaves something out would mislead.
        this._total = this._isSummed && this._gaps.length === 0 ? this._combine(this.rows) : 0;
        this._largestRow = largest(this.rows.map(({ value }) => value));
        // The hottest colours are for what is wrong: not for a result that passes, nor beside one that breaks down.
        const isCalm = this.verdict === 'good' || this._gaps.some((gap) => gap !== 'unknown');
        this._steps = isCalm ? CALM_STEPS : HEAT_STEPS;
        this._top = 0;
    }

    _combine(rows) {
        const amounts = rows.map(({ value }) => value);
        return this._isSummed ? amounts.reduce((sum, amount) => sum + amount, 0) : largest(amounts);
    }

    /** An item's own amount covers what it hides. */
    _rowsFor(item) {
        return this.rowsOf(item).length > 0 ? this.rowsOf(item) : this.rowsInside(item);
    }

    /** An error at the tolerance never gets more than the middle colour. */
    scaleTo(items) {
        const amounts = items.map((item) => this._combine(this._rowsFor(item)));
        this._top = largest([...amounts, this._largestRow && this.tolerance * this._steps / (CALM_STEPS - 1)]);
    }

    /** The amount at which each colour after the first begins. */
    get _thresholds() {
        // A block's sum is many times that of a node, while errors lie close together.
        const share = (step) => this._isSummed ? 3 ** (step - this._steps) : step / this._steps;
        return Array.from({ length: this._steps - 1 }, (_, i) => this._top * share(i + 1));
    }

    get legend() {
        const texts = this._top > 0 ? ['less', ...this._thresholds.map((least) => `\u2265${this._format(least)}`)] : [];
        const gapCell = (gap) => {
            const cells = this.rows.filter((row) => row.gap === gap).map((row) => this.cell(row));
            return { ...cells[0], text: [...new Set(cells.map(({ text }) => text))].slice(0, 2).join(', ') };
        };
        return [...texts.map((text, i) => ({ style: `heat-${i}`, text })), ...this._gaps.toReversed().map(gapCell)];
    }

    /** What some rows come to together, in words, and the worst `gap` among them. */
    describe(rows) {
        const amount = this._combine(rows);
        const [worst] = GAPS.flatMap((gap) => rows.find((row) => row.gap === gap) ?? []);
        if (worst) {
            const isPart = worst.gap === 'unknown' && amount > 0;
            return { gap: worst.gap, text: isPart ? `${this._format(amount)} + ?` : worst.gap_text };
        }
        const share = amount / this._total;
        const shareText = this._total > 0 ? ` \u00B7 ${share < 0.001 ? '<0.1%' : percent.format(share)}` : '';
        return { amount, text: this._format(amount) + shareText };
    }

    cell({ value, gap, gap_text }) {
        if (gap) {
            return { style: GAP_STYLES[gap], text: gap === 'unknown' ? '?' : gap_text, isWide: true };
        }
        return { text: this._format(value), bar: value / Math.max(this._largestRow, this.tolerance) || 0 };
    }

    badges(item) {
        const rows = this._rowsFor(item);
        if (rows.length === 0) {
            return [];
        }
        const { amount, gap, text } = this.describe(rows);
        if (gap) {
            return [{ style: GAP_STYLES[gap], text }];
        }
        const step = this._thresholds.filter((threshold) => amount > 0 && amount >= threshold).length;
        const isLargest = !this._isSummed && this.rowsOf(item).length === 0;
        return [{ style: `heat-${step}`, text: (isLargest ? 'max ' : '') + text }];
    }
}

export const createLayer = (data) => data.unit === 'changes' ? new Changes(data) : new Amounts(data);
