// The histogram in a weight's sidebar.

import { Tensor } from '../base.js';
import { TensorSidebar } from '../view.js';
import { OUTLIER_DEVIATIONS, measureDistribution } from './distribution.js';
import { make, svg } from './dom.js';
import { wrap } from './hooks.js';
import { FORMATS, percent, plural } from './numbers.js';
import { elementCount } from './wiring.js';

const CHART = { width: 440, height: 110, left: 36, top: 6, bottom: 18 };
// Other formats' tensors are decoded whole, into arrays that take far more memory than the values.
const MAX_FOREIGN_ELEMENTS = 2 ** 23;

const number = (value) => {
    const rounded = Number.isSafeInteger(value) ? value : Number(value.toPrecision(4));
    const isExtreme = rounded !== 0 && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e9);
    return isExtreme ? rounded.toExponential() : String(rounded);
};

/** Counts go on a logarithmic scale, or a few outliers could not be seen beside millions of other values. */
const drawChart = ({ bins, outlierBins, min, max, width }) => {
    const { left, top, bottom } = CHART;
    const [base, span] = [top + CHART.height, CHART.width - left];
    const most = Math.max(...bins);
    const heightOf = (count) => CHART.height * Math.log(2 * count) / Math.log(2 * most);
    const step = span / bins.length;
    const bar = (count, i) => svg('rect', {
        class: 2 * outlierBins[i] > count ? 'histogram-outliers' : 'histogram-bar',
        x: left + i * step, y: base - heightOf(count), width: step - 1, height: heightOf(count),
    }, svg('title', {}, `${plural(count, 'value')} from ${number(min + i * width)}`));
    const label = (x, y, anchor, text) => svg('text', { x, y, 'text-anchor': anchor }, text);
    const decades = Math.floor(Math.log10(most)) + 1;
    const ticks = Array.from({ length: decades }, (_, i) => 10 ** i).filter((_, i) => decades < 6 || i % 2 === 0);
    const grid = ticks.flatMap((count) => {
        const y = base - heightOf(count);
        const line = svg('line', { x1: left, x2: CHART.width, y1: y, y2: y });
        return [line, label(left - 4, y + 3, 'end', FORMATS.count(count))];
    });
    const zero = left + step * -min / width;
    const hasRoomForZero = zero > left + 70 && zero < CHART.width - 70;
    const axis = [[left, 'start', min], [CHART.width, 'end', max], ...hasRoomForZero ? [[zero, 'middle', 0]] : []]
        .map(([x, anchor, value]) => label(x, base + 13, anchor, number(value)));
    return svg('svg', { 'viewBox': `0 0 ${CHART.width} ${base + bottom}`, 'role': 'img', 'aria-label': 'Histogram' },
        ...grid, ...bins.flatMap((count, i) => count > 0 ? bar(count, i) : []), ...axis);
};

const listCounts = ({ count, zeros, nans, infinities, outliers }) => {
    const share = (amount) => amount / count >= 1e-4 ? ` (${percent.format(amount / count)})` : '';
    const entry = (name, amount, style, title = '') => make('span', { className: amount ? style : '', title },
        `${name}: `, make('b', {}, amount.toLocaleString('en')), share(amount));
    return make('div', { className: 'histogram-counts' },
        entry('zeros', zeros, ''),
        entry('NaN', nans, 'histogram-warning'),
        entry('infinite', infinities, 'histogram-warning'),
        entry(`outliers beyond ${OUTLIER_DEVIATIONS}\u03C3`, outliers, 'histogram-warning',
            `More than ${OUTLIER_DEVIATIONS} standard deviations from the mean`));
};

const distributions = new WeakMap();

const describe = async (tensor) => {
    if (tensor.peek && !tensor.peek()) {
        await tensor.read();
    }
    if (new Tensor(tensor).empty) {
        return ['The tensor has no values.'];
    }
    const found = distributions.get(tensor) ?? await measureDistribution(tensor);
    distributions.set(tensor, found);
    const what = tensor.type.dataType.startsWith('complex') ? 'magnitudes' : 'values';
    const note = `${found.count.toLocaleString('en')} ${what}; counts on a log scale`;
    const caption = make('div', { className: 'list-note' }, note);
    return [found.finite > 0 ? drawChart(found) : '', caption, listCounts(found)];
};

export const installHistogram = (view) => wrap(TensorSidebar.prototype, 'render', function (render) {
    render();
    const tensor = this._value.value[0].initializer;
    const count = tensor ? elementCount(tensor) : 0;
    const isOurs = Boolean(view.model.allGraphs);
    if (count < 2 || tensor.type.dataType === 'string' || (!isOurs && count > MAX_FOREIGN_ELEMENTS)) {
        return;
    }
    const box = make('div', { className: 'histogram sidebar-item-value' }, '\u23F3');
    this.addSection('Distribution');
    this.element.append(box);
    // The message about a tensor that is too large goes on with its first values.
    const explain = ({ message }) => [message.includes('\n') ? 'The tensor is too large to read here.' : message];
    describe(tensor).catch(explain).then((parts) => box.replaceChildren(...parts));
});
