"""Writing inferred types and shapes into the model, and fixing the shapes of its inputs."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from onnx import TypeProto, ValueInfoProto

from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._graph.types import Shape, describe, set_shape, shape_of
from pzkm.passes._engine.facts import Term
from pzkm.passes._engine.sweep import Rewrite, RewriteContext, run_rewrites

InputShapes = Mapping[str, Sequence[int | str]]


def _record(work: RewriteContext, inputs_changed: bool = False) -> None:
    """Correct what is declared, and declare the rest. The model's inputs stay as they are."""
    static = all(work.facts[value].size is not None for value in work.main.inputs)
    undeclared: list[tuple[Value, ValueInfoProto]] = []
    for scope in work.main.inward():
        for value in scope.values.values():
            fact = work.facts[value]
            if value in work.protection.spared or not (fact.element or fact.container):
                continue
            if value.is_input:
                # An output that passes an input through has a declaration of its own.
                for info in value.infos[1:] if inputs_changed and scope is work.main else ():
                    info.type.CopyFrom(value.infos[0].type)
                continue
            kind = fact._replace(dims=None).type_proto()
            if fact.dims is not None and fact.element:
                set_shape(kind, [_name(work, size) for size in fact.dims])
            # The name of an output's size is part of the interface, until the inputs decide it.
            keep_names = work.main in value.output_of and not (static or inputs_changed)
            for info in value.infos:
                work.bytes -= info.ByteSize()
                _merge(info.type, kind, keep_names)
                work.bytes += info.ByteSize()
            if not value.infos and value.producer is not None:
                undeclared.append((value, ValueInfoProto(name=value.name, type=kind)))
    changes = work.changes
    added = sum(info.ByteSize() + 2 for _, info in undeclared)
    # Where there are few weights, a shape for every tensor would be much of the file.
    if not inputs_changed and (work.alone or work.bytes + added <= work.most_bytes):
        for value, info in undeclared:
            work.declare(value.scope, info)
    work.changes = changes  # declarations alone are no reason to raise the IR version


def _name(work: RewriteContext, size: Term) -> int | str | None:
    if isinstance(size, int):
        return size
    if work.opset() == 10:
        # ONNX Runtime shares buffers between sizes of one name, and wrongly keeps a name across this opset's Slice.
        return None
    names = {work.facts.size_names.get(part) for part in work.facts.symbols.parts(size)}
    return names.pop() if len(names) == 1 else None


def _merge(declared: TypeProto, found: TypeProto, keep_names: bool) -> None:
    if declared.WhichOneof("value") is None:
        declared.MergeFrom(found)
    if not (declared.HasField("tensor_type") and found.HasField("tensor_type")):
        return
    if not declared.tensor_type.elem_type:
        declared.tensor_type.elem_type = found.tensor_type.elem_type
    old, new = shape_of(declared), shape_of(found)
    if new is not None and old is not None and len(old) == len(new):
        new = [
            ours
            if theirs is None or (isinstance(ours, int) and not (keep_names and isinstance(theirs, str)))
            else theirs
            for ours, theirs in zip(new, old, strict=True)
        ]
    if new is not None and new != old:
        set_shape(declared, new)


def fix_input_shapes(doc: Document, shapes: InputShapes) -> Document:
    """Give inputs these shapes, in place. Other inputs follow where they have a size of the same name."""
    graph = doc.proto.graph
    inputs = {info.name: info for info in graph.input}
    defaults = {tensor.name: tensor for tensor in graph.initializer}
    bound: dict[str, set[int | str]] = {}
    for name, sizes in shapes.items():
        if name not in inputs:
            hint = suggest(name, inputs) or f"; it has {', '.join(map(quoted, list(inputs)[:10])) or 'none'}"
            raise PzkmError(f"the model has no input {quoted(name)}{hint}")
        kind, shape = inputs[name].type, _checked(name, sizes)
        old = shape_of(kind)
        wanted = f"input {quoted(name)} is {describe(kind)}, so its shape cannot be [{','.join(map(str, shape))}]"
        if not kind.HasField("tensor_type") or (old is not None and len(old) != len(shape)):
            raise PzkmError(wanted)
        for before, after in zip(old or (), shape, strict=False):
            if isinstance(before, int) and before != after:
                raise PzkmError(f"{wanted}; to change a fixed size, use `pzkm edit` (set_batch or set_shape)")
            if isinstance(before, str) and after is not None and before.strip("?") and before != "None":
                bound.setdefault(before, set()).add(after)
        if name in defaults and list(defaults[name].dims) != shape:
            raise PzkmError(f"input {quoted(name)} has a default of another shape, {list(defaults[name].dims)}")
        set_shape(kind, shape)
    agreed = {symbol: sizes.pop() for symbol, sizes in bound.items() if len(sizes) == 1}
    for name, info in inputs.items():
        old = shape_of(info.type)
        if name not in shapes and name not in defaults and old and not agreed.keys().isdisjoint(old):
            set_shape(info.type, [agreed.get(size, size) if isinstance(size, str) else size for size in old])
    run_rewrites(doc, {"": Rewrite("", after=partial(_record, inputs_changed=True))})
    return doc


def _checked(name: str, sizes: Sequence[int | str]) -> Shape:
    def valid(size: object) -> bool:
        if isinstance(size, str):
            return size.isidentifier()
        return isinstance(size, numbers.Integral) and not isinstance(size, bool) and 0 <= int(size) < 2**63

    if isinstance(sizes, str) or not isinstance(sizes, Iterable) or not all(map(valid, sizes)):
        raise PzkmError(f"the shape for {quoted(name)} must be a list of sizes, each a number from 0 or a name")
    return [size if isinstance(size, str) else int(size) for size in sizes]


INFER_SHAPES = Rewrite("Record the type and shape of every tensor.", after=_record)
