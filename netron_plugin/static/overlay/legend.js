// A layer's legend, in SVG, for the panel and for exported pictures.

import { svg } from './dom.js';

export const LEGEND = { width: 290, height: 20 };

export const drawLegend = ({ legend }) => {
    const width = LEGEND.width / legend.length;
    const cell = ({ style, text }, i) => svg('g', { class: `result result-${style} legend-cell` },
        svg('path', { d: `M${i * width},0h${width}v${LEGEND.height}h${-width}z` }),
        svg('text', { 'x': (i + 0.5) * width, 'y': 14, 'text-anchor': 'middle' }, text));
    return svg('g', { class: 'legend' }, ...legend.map(cell));
};
