"""Full types for tensors that are to become inputs or outputs, from whoever can tell."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

from onnx import TensorProto, TypeProto

from pzkm._core import elements
from pzkm._core.errors import PzkmError
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.infer import Types, infer, small_constant, stand_in
from pzkm._graph.operators import operator_of
from pzkm._graph.protos import remove_where
from pzkm._graph.types import schema_name, set_shape, shape_of, stated_shape, tensor_type

_BY_SCHEMA_NAME = {schema_name(tensor_type(element.onnx, None)): element.onnx for element in elements.ALL}
# Each output of these has the shape of the first input. Dropout's mask was not inferred before opset 10.
_SAME_SHAPE = {("", "Dropout"), *(("ai.onnx.ml", op) for op in ("Scaler", "Normalizer", "Imputer"))}


def is_typed(kind: TypeProto | None) -> bool:
    """Whether a runtime can take it for an input's type."""
    if kind is None or kind.WhichOneof("value") is None:
        return False
    return not kind.HasField("tensor_type") or bool(kind.tensor_type.elem_type)


def has_rank(kind: TypeProto) -> bool:
    """Whether ONNX's checker accepts it for an input or output of a model."""
    return is_typed(kind) and (not kind.HasField("tensor_type") or shape_of(kind) is not None)


def fill(kind: TypeProto, other: TypeProto | None) -> None:
    """Add to `kind` what it lacks and `other` knows."""
    if other is None:
        return
    if not other.HasField("tensor_type"):
        if kind.WhichOneof("value") is None:
            kind.CopyFrom(other)
        return
    if kind.WhichOneof("value") not in (None, "tensor_type"):
        return
    if not kind.tensor_type.elem_type and other.tensor_type.elem_type:
        kind.tensor_type.elem_type = other.tensor_type.elem_type
    ours, theirs = shape_of(kind), stated_shape(other)
    if ours is None and theirs is not None:
        set_shape(kind, theirs)
    elif ours and theirs and len(ours) == len(theirs) and None in ours:
        set_shape(kind, [b if a is None else a for a, b in zip(ours, theirs, strict=True)])


class Resolver:
    """Asks ONNX's inference, then slower sources as far as needed, each once. None of them reads a weight."""

    def __init__(self, doc: Document, index: Index) -> None:
        self._doc, self._index = doc, index
        self.inferred = infer(doc, index)

    def resolve(self, values: Collection[Value]) -> Types:
        """Return a new type for each value. It may still lack a shape, or be empty."""
        found = {value: TypeProto() for value in values}
        for value, kind in found.items():
            fill(kind, self.inferred.get(value))
            if not has_rank(kind) or None in (shape_of(kind) or ()):
                fill(kind, self.analysed.get(value))
        for value, kind in found.items():
            if not has_rank(kind):
                fill(kind, self._from_hints.get(value))
        if vague := [value for value, kind in found.items() if not has_rank(kind)]:
            for value, kind in self._ask_runtime(vague):
                fill(found[value], kind)
        for value in vague:
            if not is_typed(found[value]):
                fill(found[value], self._from_neighbours(value))
        return found

    @cached_property
    def analysed(self) -> Types:
        """The passes follow sizes through Shape, Gather and Concat, where ONNX often loses even the rank."""
        from pzkm.passes._pipeline import run_passes

        try:
            with warnings.catch_warnings(action="ignore"):
                doc = run_passes(self._doc, ["infer_shapes"])
        except PzkmError:  # a model may be broken halfway through an edit list
            return {}
        return self._matched((value, value.declared) for value in Index(doc.proto).values())

    def known(self, value: Value) -> TypeProto | None:
        """Return a type that has a rank if the quick sources can tell one."""
        kind = self.inferred.get(value)
        return kind if kind is not None and has_rank(kind) else self.analysed.get(value, kind)

    @cached_property
    def _from_hints(self) -> Types:
        """Let inference start afresh wherever an operator tells more than ONNX infers."""
        model = copy.deepcopy(self._doc.proto)
        index, hinted = Index(model), Types()

        def known(value: Value | None) -> TypeProto | None:
            return (hinted.get(value) or self.known(value)) if value else None

        for twin, value in zip(index.values(), self._index.values(), strict=True):
            if value.producer is None:
                continue
            kind = TypeProto()
            for hint in (self.inferred.get(value), self.analysed.get(value), *_hints(value.producer, value, known)):
                fill(kind, hint)
            hinted[value] = kind
            for info in twin.infos or ([twin.scope.body.value_info.add(name=value.name)] if has_rank(kind) else []):
                fill(info.type, kind)
        return self._matched(infer(self._doc.with_proto(model), Index(model)).items())

    def _matched(self, types: Iterable[tuple[Value, TypeProto | None]]) -> Types:
        """Carry types over from a copy of the model."""
        by_key = {value.key: kind for value, kind in types}
        return {value: kind for value in self._index.values() if (kind := by_key.get(value.key))}

    def _ask_runtime(self, values: list[Value]) -> Iterator[tuple[Value, TypeProto]]:
        """ONNX Runtime knows its own operators. Given weights as inputs, it has none to load."""
        main = self._index.main
        wanted = {v.name: v for v in values if v.scope is main and v.producer}
        if not wanted:
            return
        try:
            import onnxruntime
        except ImportError:
            return
        model = stand_in(self._doc, self._index, {})
        graph = model.graph
        large = [v for v in main.values.values() if v.constant and not small_constant(self._doc, v.constant)]
        names = {value.name for value in large}
        remove_where(graph.initializer, lambda tensor: tensor.name in names)
        remove_where(graph.node, lambda node: node.op_type == "Constant" and node.output[0] in names)
        for value in [*large, *(value for value in main.values.values() if value.sparse)]:
            if not value.is_input:
                graph.input.add(name=value.name, type=self.inferred.get(value))
        del graph.output[:]
        for name in wanted:
            graph.output.add(name=name)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception:  # its errors share no base class, and any of them only leaves the types unknown
            return
        for output in session.get_outputs():
            if code := _BY_SCHEMA_NAME.get(output.type):
                # It writes an unknown rank as it does a scalar.
                yield wanted[output.name], tensor_type(code, output.shape or None)

    def _from_neighbours(self, value: Value) -> TypeProto | None:
        """Follow ports that must have the same element type until one's is known."""
        pending, seen = [value], {value}
        for current in pending:
            kind = self.inferred.get(current)
            if kind is not None and kind.tensor_type.elem_type:
                return tensor_type(kind.tensor_type.elem_type, None)
            for node in filter(None, (current.producer, *current.consumers)):
                for other in _same_type(node, current):
                    if other not in seen:
                        seen.add(other)
                        pending.append(other)
        return None


def _hints(node: Node, value: Value, known: Callable[[Value | None], TypeProto | None]) -> Iterator[TypeProto | None]:
    """Yield what the operators around `value`, an output of `node`, tell of its type."""
    for user in (node, *(reader for reader in value.consumers if reader.inputs[0] is value)):
        # A convolution's data has the rank of its kernel.
        kernel = known(user.reads[1]) if user.is_op("Conv", "ConvTranspose") and user.reads[1:] else None
        if kernel is not None and (shape := shape_of(kernel)):
            yield tensor_type(kernel.tensor_type.elem_type, [None] * len(shape))
    slot, op = node.outputs.index(value), node.proto.op_type
    if node.inputs and (node.domain, op) in _SAME_SHAPE and (data := known(node.inputs[0])):
        element = TensorProto.FLOAT if op in ("Scaler", "Normalizer") else data.tensor_type.elem_type
        yield tensor_type(element, stated_shape(data))
    elif node.is_op("Loop") and node.subgraphs and node.inputs[slot + 2 :] and node.subgraphs[0].outputs[slot + 1 :]:
        # A carried tensor is what the body made of it, or after no round what went in.
        first, last = (stated_shape(known(v)) for v in (node.inputs[slot + 2], node.subgraphs[0].outputs[slot + 1]))
        if first is not None and last is not None and len(first) == len(last):
            yield tensor_type(0, [a if a == b else None for a, b in zip(first, last, strict=True)])


def _same_type(node: Node, value: Value) -> list[Value]:
    operator = operator_of(node)
    if operator is None:
        return []
    ports = [(operator.input(slot), other) for slot, other in enumerate(node.inputs)]
    ports += [(operator.output(slot), other) for slot, other in enumerate(node.outputs)]
    groups = {port.group for port, other in ports if port and port.group and other is value}
    return [other for port, other in ports if port and other and port.group in groups]
