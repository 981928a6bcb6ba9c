"""ONNX models with arbitrary values in arbitrary fields, made from the installed onnx's own descriptors."""

import math

import onnx
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import strategies as st

_TEXTS = ["", "x", "y", "x", "名前", "a\0b\x1b[31m", "location", "<b>", "n" * 1100]
_FLOATS = [0.0, -0.0, 1.0, 0.1, -2.5e-40, 3.4e38, math.inf, -math.inf, math.nan, -math.nan]
_INTEGERS = {
    Field.CPPTYPE_INT32: [*range(30), -1, 255, 256, 65535, 2**31 - 1, -(2**31)],
    Field.CPPTYPE_INT64: [0, 1, 2, 3, 1, 2, 300, -1, 2**32, 2**63 - 1, -(2**63)],
    Field.CPPTYPE_UINT64: [0, 1, 2**32 - 1, 2**32, 2**64 - 1],
}


def is_repeated(field):
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == Field.LABEL_REPEATED


def all_fields():
    found, pending = {}, [onnx.ModelProto.DESCRIPTOR]
    for message in pending:
        for field in message.fields:
            found[field.full_name] = field
            if field.message_type and field.message_type not in pending:
                pending.append(field.message_type)
    return found


def _scalar(field, random):
    if field.type == Field.TYPE_BYTES:
        return random.choice([b"", b"\xff\xfe", b"text", bytes(range(4)), bytes(range(256)) * 5])
    if field.type == Field.TYPE_STRING:
        return random.choice(_TEXTS)
    if field.type == Field.TYPE_ENUM:
        return random.choice(field.enum_type.values).number
    return random.choice(_INTEGERS.get(field.cpp_type, _FLOATS))


def _fill(message, random, depth, used):
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        # Fields not yet used come first, so that a few models reach them all.
        wanted = 0.9 if field.full_name not in used else 0.5 if not field.message_type else 0.6 - 0.09 * depth
        if random.random() > wanted or depth > 12:
            continue
        used.add(field.full_name)
        if not is_repeated(field):
            if field.message_type:
                _fill(getattr(message, field.name), random, depth + 1, used)
            else:
                setattr(message, field.name, _scalar(field, random))
        elif field.message_type:
            for _ in range(random.randint(1, 2)):
                _fill(getattr(message, field.name).add(), random, depth + 1, used)
        else:
            long = field.name.endswith("_data") and field.name != "string_data" and random.random() < 0.1
            values = [_scalar(field, random) for _ in range(random.randint(1, 3))]
            getattr(message, field.name).extend(values * (400 if long else 1))
    if isinstance(message, onnx.TensorProto) and message.data_location == onnx.TensorProto.EXTERNAL:
        for entry in message.external_data:  # a location would need a file
            entry.key = entry.key.replace("location", "place")


def random_model(random):
    model = onnx.ModelProto()
    _fill(model, random, 0, set())
    model.graph.SetInParent()
    return model


def fields_set(message):
    found = set()
    for field, value in message.ListFields():
        found.add(field.full_name)
        for item in (value if is_repeated(field) else [value]) if field.message_type else ():
            found |= fields_set(item)
    return found


models = st.randoms(use_true_random=True).map(random_model)
