// What Netron's sidebars need in order to show PzkM models safely and in full.

import { TensorError } from '../pzkm-error.js';
import { Documentation, Quantization } from '../view.js';
import { make } from './dom.js';
import { wrap } from './hooks.js';

const asHtml = (text) => make('p', { innerText: text ?? '' }).innerHTML;

/** Netron treats documentation as HTML. A function's comes from the model, and so does any operator's name. */
const keepMarkupAsText = () => wrap(Documentation, 'open', (original, type) => {
    const documentation = original(type);
    if (type?.type === 'function') {
        documentation.description = asHtml(type.description);
        documentation.attributes?.forEach((attribute, i) => {
            attribute.description = asHtml(type.attributes[i].description);
        });
    }
    return documentation && { ...documentation, name: asHtml(documentation.name) };
});

/** Netron leaves quantization parameters out of a weight's sidebar, and out of that of a value without a type. */
const renderQuantization = function (render) {
    render();
    const isWeight = this.identifier === 'tensor';
    const value = isWeight ? this._value.value[0] : this._value;
    if (value.prepare && value.quantization && (isWeight || !value.type)) {
        value.prepare().then(() => {
            this.addSection('Quantization');
            this.addProperty(value.quantization.type, String(new Quantization(value.quantization)).split('\n'));
        });
    }
};

const showQuantization = (view) => {
    // Netron does not export the class of a connection's sidebar, so each class is extended when it is first seen.
    const waiting = new Set(['tensor', 'connection']);
    wrap(view._sidebar, 'open', (open, sidebar, ...rest) => {
        if (waiting.delete(sidebar.identifier)) {
            wrap(Object.getPrototypeOf(sidebar), 'render', renderQuantization);
        }
        open(sidebar, ...rest);
    });
};

export const installSidebars = (view) => {
    keepMarkupAsText();
    showQuantization(view);
    // This sidebar lists the parameters at once, so they must have arrived.
    wrap(view, 'showConnectionProperties', async (show, value, ...rest) => {
        if (value.quantization) {
            await value.prepare?.();
        }
        show(value, ...rest);
    });
    // Netron reads a tensor for its statistics without minding a failure. The sidebar reports it beside the value.
    window.addEventListener('unhandledrejection', (event) => {
        if (event.reason instanceof TensorError) {
            event.preventDefault();
        }
    });
};
