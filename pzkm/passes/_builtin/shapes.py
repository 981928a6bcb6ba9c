"""Writing inferred types and shapes into the model, and fixing the shapes of its inputs."""

from __future__ import annotations

from functools import partial

from onnx import TypeProto, ValueInfoProto

from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._graph.input_shapes import InputShapes, set_input_shapes
from pzkm._graph.types import set_shape, shape_of
from pzkm.passes._engine.facts import Term
from pzkm.passes._engine.sweep import Rewrite, RewriteContext, run_rewrites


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
    """Give inputs these shapes, in place, and record what follows from them."""
    set_input_shapes(doc.proto.graph, shapes)
    run_rewrites(doc, {"": Rewrite("", after=partial(_record, inputs_changed=True))})
    return doc


INFER_SHAPES = Rewrite("Record the type and shape of every tensor.", after=_record)
