// Exported PNG and SVG. Netron copies only its own style sheet into them, and knows of no legend.

import { svg, viewport } from './dom.js';
import { wrap } from './hooks.js';
import { LEGEND, drawLegend } from './legend.js';

const LINE_HEIGHT = 16;

const sheet = (name) => [...document.styleSheets].find(({ href }) => href?.endsWith(`/${name}`));

/** The layer's title, summary and legend, above the top left corner of the drawing. */
const drawCaption = (layer, { x, y }) => {
    const lines = [`${layer.name}: ${layer.source}`, ...layer.summary];
    const textHeight = lines.length * LINE_HEIGHT;
    const style = (i) => i === 0 ? 'caption caption-title' : 'caption';
    const text = (line, i) => svg('text', { class: style(i), y: i * LINE_HEIGHT - textHeight + 8 }, line);
    const transform = `translate(${x},${y - LEGEND.height - 20})`;
    return svg('g', { transform }, ...lines.map(text), drawLegend(layer));
};

export const installPictures = (view) => wrap(view, 'export', (exportPicture, file) => {
    const netrons = sheet('grapher.css');
    const count = netrons.cssRules.length;
    for (const rule of [...sheet('overlay/drawing.css').cssRules].filter((rule) => rule instanceof CSSStyleRule)) {
        netrons.insertRule(rule.cssText, netrons.cssRules.length);
    }
    const origin = document.getElementById('origin');
    const layer = view.model?.results?.current;
    const caption = layer && origin.appendChild(drawCaption(layer, origin.getBBox()));
    // Netron takes the drawing out of the page for a moment, which loses the place.
    const { scrollLeft: left, scrollTop: top } = viewport();
    const keepPlace = () => viewport().scrollTo({ left, top, behavior: 'instant' });
    // It has made its copy before it first waits.
    const exporting = exportPicture(file);
    caption?.remove();
    while (netrons.cssRules.length > count) {
        netrons.deleteRule(count);
    }
    return exporting.finally(keepPlace);
});
