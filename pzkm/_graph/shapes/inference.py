"""The outputs of one operation: ONNX's answer, less what is doubted, plus what our own rules know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest

from onnx import AttributeProto, TensorProto

from pzkm._graph.document import Document
from pzkm._graph.shapes.info import TensorInfo, Terms, Trust, element_or_unknown
from pzkm._graph.shapes.onnx_inference import OnnxInference
from pzkm._graph.shapes.operation import Operation, Signature
from pzkm._graph.shapes.rules import RULES
from pzkm._graph.shapes.runtime_mismatches import corrected_shape
from pzkm._graph.shapes.runtime_rules import RUNTIME_RULES
from pzkm._graph.shapes.symbols import Symbols
from pzkm._graph.shapes.values import ShapeValuePropagator
from pzkm._graph.types import element_of_schema_name


class Inference:
    """Remembers its answers: a model has many nodes, but few signatures and few different inputs to them."""

    def __init__(self, doc: Document, trust: Trust) -> None:
        self.symbols = Symbols()
        self._doc, self.trust = doc, trust
        self._onnx = OnnxInference(trust)
        self._signatures: dict[tuple[object, ...], Signature] = {}
        self._operations: dict[tuple[Signature, tuple[TensorInfo, ...]], Operation] = {}

    def signature(
        self,
        op_type: str,
        domain: str,
        opsets: Mapping[str, int] | None,
        ports: tuple[tuple[bool, ...], tuple[bool, ...]],
        attributes: Sequence[AttributeProto],
    ) -> Signature:
        version = -1 if opsets is None else opsets.get(domain)
        key = (op_type, domain, version, ports, *sorted([each.SerializeToString() for each in attributes]))
        found = self._signatures.get(key)
        if found is None:
            found = self._signatures[key] = Signature(self._doc, op_type, domain, opsets, ports, attributes)
        return found

    def operation(self, signature: Signature, inputs: tuple[TensorInfo, ...]) -> Operation:
        op = self._operations.get((signature, inputs))
        if op is None:
            op = self._operations[signature, inputs] = Operation(signature, inputs, self)
            op.outputs = [TensorInfo()] * len(signature.outputs)
            if signature.is_inferable and signature.operator and op.outputs:
                (self._infer if signature.operator.standard else _infer_runtime_operator)(op)
        return op

    def _infer(self, op: Operation) -> None:
        assert op.signature.operator is not None
        typed = all(info.is_typed for info, given in zip(op.inputs, op.signature.inputs, strict=True) if given)
        if typed and not op.signature.operator.schema.deprecated:
            answer = self._onnx(op)
            op.error, op.outputs = (answer, op.outputs) if isinstance(answer, str) else ("", answer)
        if not all(info.is_typed for info in op.outputs):
            op.outputs = [
                info if info.is_typed else info._replace(element=_element(op, slot))
                for slot, info in enumerate(op.outputs)
            ]
        # The runtime takes the STFT of a signal with two axes, which ONNX refuses.
        if (op.error and op.type != "STFT") or self.trust is Trust.DECLARATIONS:
            return
        op.outputs = [i if i.dims is None else TensorInfo(i.element, corrected_shape(op, i.dims)) for i in op.outputs]
        first = op.outputs[0]
        if (first.dims is None or "" in first.dims) and (rule := RULES.get(op.type)):
            op.outputs[0] = first._replace(dims=_completed(first.dims, rule(op)))
        if op.type == "Dropout":  # its mask was not inferred before opset 10
            op.outputs = [info._replace(dims=op.dims(0)) for info in op.outputs]
        if not op.signature.domain and all(info.is_followed for info in op.outputs):
            op.outputs = ShapeValuePropagator(op).outputs()


def _infer_runtime_operator(op: Operation) -> None:
    shapes: Sequence[Terms | None] = ()
    with suppress(ValueError, IndexError):  # an input of unknown or wrong rank
        shapes = RUNTIME_RULES[op.type](op) if op.type in RUNTIME_RULES else ()
    pairs = zip_longest(range(len(op.outputs)), shapes[: len(op.outputs)])
    op.outputs = [TensorInfo(_element(op, slot), dims) for slot, dims in pairs]


def _completed(dims: Terms | None, ours: Terms | None) -> Terms | None:
    if dims is None or ours is None or len(dims) != len(ours):
        return ours if dims is None else dims
    return tuple(our if size == "" else size for size, our in zip(dims, ours, strict=True))


def _element(op: Operation, slot: int) -> int:
    """Return an output's element type as far as the schema tells it."""
    operator = op.signature.operator
    assert operator is not None
    if op.type == "Cast":
        return element_or_unknown(op.attribute("to"))
    if op.type in ("Scaler", "Normalizer") or (op.type == "QGemm" and not op.has(7)):
        return TensorProto.FLOAT
    if op.type == "QGemm":
        return op.input(8).element
    port = operator.output(slot)
    if port is None:
        return 0
    if len(port.allowed) == 1:
        return element_of_schema_name(*port.allowed)
    for position, info in enumerate(op.inputs):
        if info.element and port.group and (other := operator.input(position)) and other.group == port.group:
            return info.element
    return 0
