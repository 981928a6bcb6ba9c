/** A file that cannot be shown. Netron displays the message. */
export class PzkmError extends Error {

    constructor(message, options) {
        super(message, options);
        this.name = 'Error loading PzkM model.';
    }
}

/** Values that cannot be shown. Netron displays the message in their place. */
export class TensorError extends PzkmError {}

export const damaged = (cause) => new PzkmError(`The file is damaged: ${cause}.`);

/** A name from a model, quoted and short enough for a message. */
export const quoted = (name) => `'${name.length > 200 ? `${name.slice(0, 200)}\u2026` : name}'`;
