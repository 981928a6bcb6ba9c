// The types of values, written as Netron writes them for ONNX.

import { DataType, ELEMENTS } from './pzkm-schema.js';

const NETRON_NAMES = { bool: 'boolean', complex64: 'complex<float32>', complex128: 'complex<float64>' };
// Netron spells the small floats as ONNX does, without numpy's underscore and, for some, its suffix.
const netronName = (name) => NETRON_NAMES[name] ?? name.replace(/(?<=^float[46].*)fn$|fnu$/, '').replace('_', '');

const BY_CODE = new Map(ELEMENTS.map(({ code, name, bits }) => [code, { name: netronName(name), bits }]));
const BY_ONNX = new Map(ELEMENTS.map(({ onnx, code }) => [onnx, BY_CODE.get(code)]));
BY_ONNX.set(0, { name: 'undefined', bits: 0 });

/** The size of an element, by Netron's name for its type. */
export const bitsOf = (dataType) => [...BY_CODE.values()].find(({ name }) => name === dataType)?.bits ?? 0;

export const onnxElement = (number) => BY_ONNX.get(Number(number ?? 0)) ?? { name: `type${number}`, bits: 0 };

/** The element type of a `Tensor` table: `{ name, bits }`, with 0 bits for strings and unknown types. */
export const elementOf = ({ data_type, onnx_data_type }) =>
    data_type === DataType.UNDEFINED ? onnxElement(onnx_data_type) : BY_CODE.get(data_type) ?? { name: '?', bits: 0 };

/** The number of elements in a shape, or NaN if an axis is not a length. */
export const countOf = ({ shape }) => shape.dimensions.reduce((count, length) =>
    count * (typeof length !== 'string' && (length ?? -1) >= 0 ? Number(length) : NaN), 1);

export class TensorType {

    constructor(dataType, dimensions, layout = null, denotation = null) {
        this.dataType = dataType;
        this.shape = {
            dimensions,
            toString: () => dimensions.length === 0 ? '' : `[${dimensions.map((length) => length ?? '?').join(',')}]`,
        };
        this.layout = layout;
        this.denotation = denotation;
    }

    toString() {
        return `${this.dataType}${this.shape}`;
    }
}

/** The axes of a `TensorShape` table: numbers, symbols, and null where unknown. */
export const dimensionsOf = (shape) => {
    if (!shape) {
        return [];
    }
    return shape.dim.length > 0 ? shape.dim.map(({ dim_param, dim_value }) => dim_param || dim_value) : shape.dims;
};

// In a declaration, Netron takes a length of 0 as unknown.
const declared = (shape) => dimensionsOf(shape).map((length) => length || null);

/** The type of a `Tensor` table that has no values. */
export const typeOfTensor = (tensor) => new TensorType(elementOf(tensor).name, declared(tensor.shape));

/** The type that a `Type` table describes, or null. */
export const typeOf = (type) => {
    if (!type) {
        return null;
    }
    const { denotation, map_type: map, opaque_type: opaque, sequence_type: sequence, optional_type: optional } = type;
    const tensor = type.tensor_type ?? type.sparse_tensor_type;
    if (tensor) {
        const layout = type.tensor_type ? null : 'sparse';
        return new TensorType(onnxElement(tensor.elem_type).name, declared(tensor.shape), layout, denotation);
    }
    const text =
        (map && `map<${onnxElement(map.key_type).name},${typeOf(map.value_type) ?? ''}>`) ??
        (sequence && `sequence<${typeOf(sequence.elem_type) ?? ''}>`) ??
        (optional && `optional<${typeOf(optional.elem_type) ?? ''}>`) ??
        (opaque && `opaque<${opaque.domain ? `${opaque.domain}.` : ''}${opaque.name ?? ''}>`);
    return text && { denotation, toString: () => text };
};
