"""Conversion to float16, of all that fits and gains by it."""

from __future__ import annotations

from functools import partial

import numpy as np
from onnx import TensorProto, ValueInfoProto

from pzkm._core import elements
from pzkm._core.blobs import SMALL
from pzkm._core.casts import Converted
from pzkm._core.errors import option, warn
from pzkm._core.guard import forced
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.protos import inherit_notes
from pzkm._running.feeds import Inputs
from pzkm._running.inputs import given_sets
from pzkm._running.ranges import measure_ranges
from pzkm._running.repeatable import with_equal_seeds
from pzkm.passes._builtin.float16_plan import Float16Plan
from pzkm.passes._builtin.float16_ranges import FLOAT, FLOAT16
from pzkm.passes._engine.sweep import Rewrite, RewriteContext


class _Conversion:
    def __init__(self, work: RewriteContext) -> None:
        self._work = work
        #: The float16 form of a value, for each graph that has one.
        self._halves: dict[tuple[Value, Scope], Value] = {}
        #: The declaration and the node of each such value, which outlive it.
        self._notes: dict[Value, tuple[tuple[ValueInfoProto, ...], Node | None]] = {}

    def apply(self, plan: Float16Plan) -> None:
        work = self._work
        for node, slots in plan.nodes.items():
            inputs = list(node.inputs)
            for slot in slots.inputs:
                inputs[slot] = self._half(node.inputs[slot], node)
            work.rewire(node, inputs)
            for slot in reversed(slots.outputs):
                self._halve_output(node, slot)
        stored = [value for value in plan.stored if not value.removed]
        starts = {scope: self._first_computing_node(scope) for scope in {value.scope for value in stored}}
        for value in stored:
            start = starts[value.scope]
            wide = work.compute(start, "Cast", [self._half(value, start)], f"{value.name}_float32", to=FLOAT)
            work.redirect(value, wide)
            work.remove_unused([value])
        self._take_free_names()

    @staticmethod
    def _first_computing_node(scope: Scope) -> Node:
        """A Constant node may go along with its weight."""
        return next(node for node in scope.nodes if not node.is_op("Constant"))

    def _half(self, value: Value | None, reader: Node) -> Value:
        """Return the value as float16, converting a constant or adding a Cast."""
        assert value is not None
        work, scope = self._work, reader.scope
        for outer in scope.outward():
            if (half := self._halves.get((value, outer))) and not half.removed:
                return half
        name = f"{value.name}_float16"
        if (tensor := work.constant(value)) is not None:
            scope = value.scope
            half = work.set_weight(scope, _halved(work.doc, tensor, work.names.fresh(name)))
        else:
            half = work.compute(reader, "Cast", [value], name, to=FLOAT16)
        self._remember(value, scope, half)
        return half

    def _remember(self, value: Value, scope: Scope, half: Value) -> None:
        self._halves[value, scope] = half
        self._notes[value] = value.infos[:1], value.producer

    def _halve_output(self, node: Node, slot: int) -> None:
        """Have the node make a float16 value, and cast it back for whatever still needs float32."""
        work, value = self._work, node.outputs[slot]
        assert value is not None
        name = work.names.fresh(f"{value.name}_float16")
        work.emit(node, "Cast", [name], [value.name], after=True, to=FLOAT)
        work.set_outputs(node, [name if output is value else output for output in node.outputs])
        self._remember(value, node.scope, node.scope.values[name])

    def _take_free_names(self) -> None:
        """Give converted tensors the names of the float32 ones that are gone."""
        work = self._work
        for (value, scope), half in self._halves.items():
            if value.removed and not half.removed and value.scope is scope:
                infos, producer = self._notes[value]
                work.rename(half, value.name)
                for info in infos:
                    work.declare(scope, info).type.tensor_type.elem_type = FLOAT16
                if half.initializer is not None and producer is not None:
                    inherit_notes(half.initializer, producer.proto)


def _halved(doc: Document, tensor: TensorProto, name: str) -> TensorProto:
    result = TensorProto(name=name, data_type=FLOAT16, dims=tensor.dims)
    inherit_notes(result, tensor)
    return doc.fill(result, Converted(doc.blob(tensor), np.dtype(np.float32), elements.BY_ONNX[FLOAT16]))


def _convert(work: RewriteContext, inputs: Inputs | None) -> None:
    if work.opset() < 6:
        warn("to_float16 changed nothing: it needs the Cast of opset 6 or later")
        return
    work.commit()
    measured = None
    if inputs is not None:
        (seeded,) = with_equal_seeds(work.doc)
        measured = measure_ranges(seeded, given_sets(work.doc, inputs))
    plan = Float16Plan(work, measured, arithmetic=measured is not None or forced())
    sizing = (value.constant for value in plan.size_deciders)
    kept = sum(work.doc.nbytes(tensor) for tensor in sizing if tensor is not None and tensor.data_type == FLOAT)
    if kept >= max(work.bytes // 20, SMALL):
        warn(f"to_float16 leaves {kept / work.bytes:.0%} of the model in float32, since shapes are computed from it")
    if not (plan.nodes or plan.stored):
        warn("to_float16 changed nothing: no layer or weight would gain by it")
    elif measured is None and plan.nodes:
        warn(f"to_float16 did not measure the ranges of tensors, so some may overflow; give real {option('inputs')}")
    elif measured is None:
        warn(
            "to_float16 stored the weights in float16, and the model still computes in float32; for 16-bit arithmetic "
            f"give real {option('inputs')}, which show what would overflow, or {option('force', True)}"
        )
    _Conversion(work).apply(plan)


def to_float16(inputs: Inputs | None) -> Rewrite:
    return Rewrite(
        "Store weights in float16. With real inputs, also compute in it wherever the values fit.",
        after=partial(_convert, inputs=inputs),
    )
