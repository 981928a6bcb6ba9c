"""Writing inferred types and shapes into the model, and fixing the shapes of its inputs."""

from __future__ import annotations

from functools import partial

from onnx import TypeProto, ValueInfoProto

from pzkm._core.errors import quoted, warn
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._graph.input_shapes import InputShapes, set_input_shapes
from pzkm._graph.shapes import Shapes, Term, numbers
from pzkm._graph.shapes.onnx_inference import TRIAL_SIZE
from pzkm._graph.types import set_shape, shape_of
from pzkm.passes._engine.sweep import Rewrite, RewriteContext, run_rewrites


def _record(work: RewriteContext, inputs_changed: bool = False) -> None:
    """Correct what is declared, and declare the rest. The model's inputs stay as they are."""
    static = all(work.shapes[value].size is not None for value in work.main.inputs)
    trial = _trial(work)
    undeclared: list[tuple[Value, ValueInfoProto]] = []
    for scope in work.main.inward():
        for value in scope.values.values():
            found = work.shapes[value]
            if value in work.protection.spared or not found.is_typed:
                continue
            if value.is_input:
                # An output that passes an input through has a declaration of its own.
                for info in value.infos[1:] if inputs_changed and scope is work.main else ():
                    info.type.CopyFrom(value.infos[0].type)
                continue
            kind = found._replace(dims=None).type_proto()
            if found.dims is not None and found.element:
                set_shape(kind, [_name(work, size) for size in found.dims])
            # The name of an output's size is part of the interface, until the inputs decide it.
            keep_names = work.main in value.output_of and not (static or inputs_changed)
            for info in value.infos:
                work.bytes -= info.ByteSize()
                _correct(info.type, kind, value, trial, keep_names)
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


def _trial(work: RewriteContext) -> Shapes:
    """Return an analysis with a number for each varying size. A declared number that it contradicts is stale."""
    shapes = {value.name: dims for value in work.main.inputs if (dims := work.shapes[value].dims)}
    fixed = {name: [size if isinstance(size, int) else TRIAL_SIZE for size in dims] for name, dims in shapes.items()}
    return Shapes(work.doc, work, fixed)


def _name(work: RewriteContext, size: Term) -> int | str | None:
    # ONNX Runtime shares buffers between sizes of one name, and wrongly keeps a name across opset 10's Slice.
    return None if isinstance(size, str) and work.opset() == 10 else work.shapes.name(size)


def _correct(declared: TypeProto, found: TypeProto, value: Value, trial: Shapes, keep_names: bool) -> None:
    if declared.WhichOneof("value") is None:
        declared.MergeFrom(found)
    if not (declared.HasField("tensor_type") and found.HasField("tensor_type")):
        return
    if not (declared.tensor_type.elem_type and value.output_of):  # callers rely on the type of an output
        declared.tensor_type.elem_type = found.tensor_type.elem_type
    old, new = shape_of(declared), shape_of(found)
    if new is None:
        return
    for axis, (ours, theirs) in enumerate(zip(new, old, strict=True) if old and len(old) == len(new) else ()):
        if isinstance(theirs, str) and (keep_names or ours is None):
            new[axis] = theirs
        elif isinstance(theirs, int) and not isinstance(ours, int):
            tried = (trial[value].dims or ())[axis : axis + 1]
            new[axis] = ours if numbers(tried) and tried != (theirs,) else theirs
    set_shape(declared, new)


def fix_input_shapes(doc: Document, shapes: InputShapes) -> Document:
    """Give inputs these shapes, in place, and record what follows from them."""
    set_input_shapes(doc.proto.graph, shapes)
    # An empty cache is a fair wish, so this is not refused.
    if empty := [name for name, sizes in shapes.items() if 0 in sizes]:
        warn(
            f"a size of 0 makes input {quoted(empty[0])}{' and others' if empty[1:] else ''} empty in every run; "
            "to leave a size free, give it a name, as in 1,3,height,width"
        )
    run_rewrites(doc, {"": Rewrite("", after=partial(_record, inputs_changed=True))})
    return doc


INFER_SHAPES = Rewrite("Record the type and shape of every tensor.", after=_record)
