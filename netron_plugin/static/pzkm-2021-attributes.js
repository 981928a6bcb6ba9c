// The values of 2021 attributes, whose tags say too little. This decodes as pzkm/_format/attributes2021.py does.

import { ATTRIBUTES_2021, DataType } from './pzkm-schema.js';
import { TensorType, elementOf } from './pzkm-types.js';

const WORD = /^[A-Za-z][A-Za-z0-9]+\0*$/;
const NUMBERS = /^[[(]? ?-?\d{1,10}(?:[[\](), ]+-?\d{1,10})*[\]) ]*\0?$/;
const [INT32, UINT8] = [DataType.INT32, DataType.UINT8].map((data_type) => elementOf({ data_type }));

const latin1 = new TextDecoder('latin1');

const elementFor = (key, { buffer, buffer_data: tag }) => {
    // Four bytes are four axes of a permutation, and otherwise one number.
    const untagged = key === 'dimMappings' && buffer.length === 4 ? UINT8 : INT32;
    const tagged = tag === DataType.UINT32 ? INT32 : elementOf({ data_type: tag });
    const element = tag === DataType.CHAR || tagged.bits === 0 ? untagged : tagged;
    return element.bits < 8 || buffer.length % (element.bits / 8) ? UINT8 : element;
};

const numbersOf = (key, record, text, Decoder) => {
    if (NUMBERS.test(text)) {
        return { type: 'int32', numbers: text.match(/-?\d+/g).map(Number) };
    }
    const { name, bits } = elementFor(key, record);
    const type = new TensorType(name, [record.buffer.length * 8 / bits]);
    return { type: name, numbers: new Decoder({ type, encoding: '<', values: record.buffer }).value };
};

/** The `{ type, value }` of an attribute that is set. `Decoder` is Netron's decoder of tensors. */
export const decodeAttribute = (key, record, Decoder) => {
    const { enums, booleans, lists } = ATTRIBUTES_2021;
    const names = enums.get(key) ?? [];
    const text = record.buffer_data === DataType.CHAR ? latin1.decode(record.buffer) : '';
    if (!lists.includes(key) && WORD.test(text)) {
        const word = text.replace(/\0+$/, '');
        const value = [...names, true, false].find((known) => String(known).toLowerCase() === word.toLowerCase());
        return { type: typeof (value ?? word), value: value ?? word };
    }
    const { type, numbers } = numbersOf(key, record, text, Decoder);
    if (lists.includes(key) || numbers.length !== 1) {
        return { type: `${type}[]`, value: numbers };
    }
    const [number] = numbers;
    if (booleans.includes(key) || key.endsWith('Enabled')) {
        return { type: 'boolean', value: Boolean(number) };
    }
    return names[number] ? { type: 'string', value: names[number] } : { type, value: number };
};
