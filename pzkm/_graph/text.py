"""Names and notes that are not UTF-8, which protobuf reads as bytes and refuses to write.

A `Document` holds each as text with escapes, such as `\\xff`, and gets the bytes back when it is saved.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto

from pzkm._graph.names import Names


@cache
def _model_class(strict: bool) -> type[Message]:
    """Return a ModelProto that checks its strings as it is parsed, as proto3 does, or that takes them for bytes."""
    file = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    if strict:
        file.syntax = "proto3"
    for field in () if strict else (field for message in _messages(file) for field in message.field):
        if field.type == field.TYPE_STRING:
            field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name))


def _messages(file: descriptor_pb2.FileDescriptorProto) -> list[descriptor_pb2.DescriptorProto]:
    found = list(file.message_type)
    for message in found:
        found += message.nested_type
    return found


def _with_strings(data: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Return a serialized model with `change` applied to each field that ONNX calls a string."""
    model, onnx_pool = _model_class(False).FromString(data), ModelProto.DESCRIPTOR.file.pool
    pending = [model]
    for message in pending:
        for field, value in message.ListFields():
            if field.message_type is not None:
                pending += [value] if isinstance(value, Message) else value
            elif onnx_pool.FindFieldByName(field.full_name).type != FieldDescriptor.TYPE_STRING:
                continue
            elif isinstance(value, bytes):
                setattr(message, field.name, change(value))
            else:
                value[:] = list(map(change, value))
    return model.SerializeToString()


def escaped(data: bytes) -> tuple[bytes, dict[bytes, bytes]]:
    """Return a serialized model whose strings are all UTF-8, and what each changed string was."""
    try:
        _model_class(True).FromString(data)
    except DecodeError:
        strings: dict[bytes, None] = {}
        _with_strings(data, lambda text: strings.setdefault(text) or text)
        names = Names(lambda name: name.encode() in strings)
        broken = (text for text in strings if text.decode("utf-8", "replace").encode() != text)
        escapes = {text: names.fresh(text.decode("utf-8", "backslashreplace")).encode() for text in broken}
        return _with_strings(data, lambda text: escapes.get(text, text)), {new: old for old, new in escapes.items()}
    return data, {}


def restored(data: bytes, originals: Mapping[bytes, bytes]) -> bytes:
    """Undo `escaped`."""
    return _with_strings(data, lambda text: originals.get(text, text)) if originals else data
