// What Netron knows of operators: colours, documentation and port names.

const catalogues = new Map();

/** One of Netron's metadata files, as lists of versions by name. Without it, nodes are plain but complete. */
export const loadCatalogue = (context, file) => {
    if (!catalogues.has(file)) {
        const load = async () => {
            const catalogue = new Map();
            for (const type of JSON.parse(await context.asset(file).catch(() => '[]'))) {
                catalogue.set(type.name, [...catalogue.get(type.name) ?? [], type]);
            }
            return catalogue;
        };
        catalogues.set(file, load());
    }
    return catalogues.get(file);
};

const ONNX_DOMAIN = 'ai.onnx';
const keyOf = (domain, name, overload) => `${domain || ONNX_DOMAIN}\0${name}\0${overload}`;

export class Operators {

    /** `imports` lists the model's `OperatorSet` tables. */
    constructor(catalogue, imports) {
        this._catalogue = catalogue;
        this._types = new Map();
        /** The version of each domain; the lowest, if one is imported twice. */
        this.versions = new Map();
        for (const { domain, version } of imports) {
            const name = domain || ONNX_DOMAIN;
            this.versions.set(name, Math.min(Number(version), this.versions.get(name) ?? Infinity));
        }
    }

    define(func) {
        this._types.set(keyOf(func.module, func.name, func.overload), func);
    }

    /** A node's type: one of the model's functions, Netron's description of the operator, or just its name. */
    type(domain, name, overload) {
        if (domain === 'pkg.torch.ops' && name.includes('.')) {
            [name, overload] = [name.slice(0, name.lastIndexOf('.')), name.slice(name.lastIndexOf('.') + 1)];
        }
        const key = keyOf(domain, name, overload);
        if (!this._types.has(key)) {
            const module = domain || ONNX_DOMAIN;
            const identifier = overload ? `${name}.${overload}` : name;
            this._types.set(key, this._describe(module, name) ?? { name, module, overload, identifier });
        }
        return this._types.get(key);
    }

    /** The newest description that is not above the imported version. Without any imports, ONNX is at version 1. */
    _describe(module, name) {
        const implied = this.versions.size === 0 && module.startsWith(ONNX_DOMAIN) ? 1 : 0;
        const imported = this.versions.get(module) ?? implied;
        const known = this._catalogue.get(name)?.filter((type) => type.module === module && type.version <= imported);
        return known?.sort((a, b) => b.version - a.version)[0];
    }

    /** Netron's description of an attribute, if it has one. */
    attribute(type, name) {
        return type.type === 'function' ? undefined : type.attributes?.find((attribute) => attribute.name === name);
    }
}
