"""Asking ONNX's inference about one node.

Its whole-model inference is not used: that believes declared shapes, which are often left over from a traced run.
"""

from __future__ import annotations

from collections.abc import Sequence

from google.protobuf.message import DecodeError
from onnx import checker, helper, shape_inference

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.shapes.info import TensorInfo, Term, Trust, info_of, numbers
from pzkm._graph.shapes.operation import Operation, Signature

#: What ONNX's C++ side raises for a node or a model that it cannot make sense of.
ONNX_ERRORS = (
    shape_inference.InferenceError,
    checker.ValidationError,
    DecodeError,
    RuntimeError,
    ValueError,
    IndexError,
    TypeError,
    OverflowError,
)

# The contents of these operators' inputs never decide a shape.
_SIZED_BY_SHAPES = ops_with(Trait.BROADCASTING) | {"Gather", "Concat", "Cast"}
#: A highly composite number, so that any Reshape or Split fits.
TRIAL_SIZE = 5040

#: The outputs, or the text of ONNX's error.
Answer = list[TensorInfo] | str


class OnnxInference:
    def __init__(self, trust: Trust) -> None:
        self._trust = trust
        self._answers: dict[tuple[object, ...], Answer] = {}

    def __call__(self, op: Operation) -> Answer:
        """Symbols are numbered afresh for the question, so that one answer serves many operations."""
        aliases: dict[Term, Term] = {}

        def alias(size: Term) -> Term:
            return size if isinstance(size, int) else aliases.setdefault(size, f"a{len(aliases)}")

        def asked(info: TensorInfo) -> TensorInfo:
            contents = numbers(info.items) if info.data is None else info.data
            data = None if op.type in _SIZED_BY_SHAPES else contents
            return TensorInfo(info.element, info.dims and tuple(map(alias, info.dims)), None, info.container, data)

        inputs = list(map(asked, op.inputs))
        key = (op.signature, *inputs)
        answer = self._answers.get(key)
        if answer is None:
            answer = self._answers[key] = self._confirmed(op.signature, inputs)
        if isinstance(answer, str):
            return answer
        real = {name: size for size, name in aliases.items()}
        return [
            TensorInfo(info.element, tuple(d if isinstance(d, int) else real.get(d, "") for d in info.dims))
            if info.dims
            else info
            for info in answer
        ]

    def _confirmed(self, signature: Signature, inputs: Sequence[TensorInfo]) -> Answer:
        """Return ONNX's answer, less any symbol that it passes through where it would change a number."""
        answer = self._ask(signature, inputs)
        if isinstance(answer, str) or all(numbers(info.dims or ()) is not None for info in answer):
            return answer
        trial = [info._replace(dims=info.dims and tuple(map(_as_number, info.dims))) for info in inputs]
        probes = [] if signature.type in ops_with(Trait.BROADCASTING) else self._ask(signature, trial)
        for slot, (info, probe) in enumerate(zip(answer, [] if isinstance(probes, str) else probes, strict=False)):
            if info.dims and probe.dims and len(info.dims) == len(probe.dims):
                pairs = zip(info.dims, probe.dims, strict=True)
                answer[slot] = info._replace(dims=tuple(d if _as_number(d) == n else "" for d, n in pairs))
        return answer

    def _ask(self, signature: Signature, inputs: Sequence[TensorInfo]) -> Answer:
        assert signature.operator is not None
        proto, schema = signature.proto, signature.operator.schema
        given = {name: info for name, info in zip(proto.input, inputs, strict=True) if name}
        try:
            tensors = {
                name: helper.make_tensor("", info.element, numbers(info.dims) or (), info.data)
                for name, info in given.items()
                if info.data is not None
            }
            found = shape_inference.infer_node_outputs(
                schema,
                proto,
                {name: info.type_proto() for name, info in given.items()},
                tensors,
                opset_imports=[helper.make_opsetid(signature.domain, schema.since_version)],
            )
        except ONNX_ERRORS as error:
            return str(error) or type(error).__name__
        return [info_of(found.get(name), self._trust) for name in proto.output]


def _as_number(size: Term) -> int:
    return size if isinstance(size, int) else TRIAL_SIZE
