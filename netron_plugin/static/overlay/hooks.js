// Most of what the overlay builds on is private to Netron, so each use is checked, and a missing one is named.

const missing = (object, name) =>
    new Error(`pzkm cannot use this version of Netron: ${object?.constructor?.name ?? 'it'} has no '${name}'.`);

export const need = (object, ...names) => {
    for (const name of names) {
        if (!object || !(name in object)) {
            throw missing(object, name);
        }
    }
};

/** Replace a method by `replacement(original, ...args)`. Both are called with the method's own `this`. */
export const wrap = (object, name, replacement) => {
    const original = object?.[name];
    if (typeof original !== 'function') {
        throw missing(object, name);
    }
    object[name] = function (...args) {
        return replacement.call(this, original.bind(this), ...args);
    };
};
