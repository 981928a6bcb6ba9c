"""A node as inference sees it: an operator, its attributes and what is known of its inputs, without any names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, NodeProto, TensorProto, helper

from pzkm._graph.document import Document
from pzkm._graph.operators import operator
from pzkm._graph.shapes.info import UNKNOWN, TensorInfo, Terms, Trust, numbers
from pzkm._graph.shapes.symbols import Symbols

if TYPE_CHECKING:
    from pzkm._graph.shapes.inference import Inference


class Signature:
    """All that decides a node's outputs, apart from its inputs. Nodes that are alike share one."""

    def __init__(
        self,
        doc: Document,
        op_type: str,
        domain: str,
        opsets: Mapping[str, int] | None,
        ports: tuple[Sequence[bool], Sequence[bool]],
        attributes: Iterable[AttributeProto],
    ) -> None:
        """`ports` tells which inputs and which outputs are given. A call of a function has no `opsets`."""
        self.type, self.domain, self.opsets = op_type, domain, opsets or {}
        self.opset = self.opsets.get("", 0)
        self.operator = None if opsets is None else operator(op_type, domain, opsets.get(domain))
        self.inputs, self.outputs = ports
        #: A copy of the node that names its ports by position, and holds the data of its attributes.
        self.proto = proto = NodeProto(op_type=op_type, domain=domain, attribute=attributes)
        proto.input.extend(f"i{slot}" if given else "" for slot, given in enumerate(self.inputs))
        proto.output.extend(f"o{slot}" if given else "" for slot, given in enumerate(self.outputs))
        #: How it departs from its operator's schema.
        self.violations = self.operator.violations(*ports, proto.attribute) if self.operator else []
        for position in reversed(range(len(proto.attribute))):
            entry = proto.attribute[position]
            wanted = self.operator and self.operator.attributes.get(entry.name)
            if wanted is None or entry.type != wanted:
                del proto.attribute[position]
            elif entry.name == "axes" and op_type in ("Squeeze", "Unsqueeze"):
                entry.ints.sort()  # before opset 11, ONNX's inference and evaluator assume that they are
            elif op_type == "ConstantOfShape":
                doc.materialize(entry.t)
        #: Whether inference can be asked. In a function that is never called, an attribute may have no value.
        self.is_inferable = (
            self.operator is not None
            and all(cause.kind == "attribute" for cause in self.violations)
            and not any(entry.ref_attr_name for entry in proto.attribute)
        )

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {entry.name: helper.get_attribute_value(entry) for entry in self.proto.attribute}

    @property
    def has_early_negative_axis(self) -> bool:
        """Whether it counts axes from the end before opset 11. Runtimes allow that, but ONNX's tools misread it."""
        is_early = self.opset < 11 and self.type in ("Squeeze", "Unsqueeze")
        return is_early and min(self.attributes.get("axes") or [0]) < 0


@dataclass(eq=False)
class Operation:
    """A signature applied to inputs. It is worked out once, however often the model repeats it."""

    signature: Signature
    inputs: tuple[TensorInfo, ...]
    inference: Inference
    outputs: list[TensorInfo] = field(default_factory=list)
    #: What ONNX's inference had against the inputs.
    error: str = ""

    @property
    def symbols(self) -> Symbols:
        return self.inference.symbols

    @property
    def trust(self) -> Trust:
        return self.inference.trust

    @property
    def type(self) -> str:
        return self.signature.type

    @property
    def opset(self) -> int:
        return self.signature.opset

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.signature.attributes.get(name, default)

    def has(self, slot: int) -> bool:
        return slot < len(self.inputs) and self.signature.inputs[slot]

    def input(self, slot: int) -> TensorInfo:
        return self.inputs[slot] if slot < len(self.inputs) else UNKNOWN

    def dims(self, slot: int) -> Terms | None:
        return self.input(slot).dims

    def terms(self, slot: int) -> Terms | None:
        """Return the items of an input that is a list of integers, with "" for each that is not known."""
        info = self.input(slot)
        return ("",) * (info.size or 0) if info.items is None and info.is_followed else info.items

    def integers(self, slot: int, name: str) -> tuple[int, ...] | None:
        """Return a list that is an input in newer opsets and an attribute in older ones, if it is known."""
        if self.has(slot):
            return numbers(self.inputs[slot].items)
        listed = self.attribute(name)
        return None if listed is None else tuple(listed)

    def shapes_as(self, op_type: str, shapes: Sequence[Terms | None]) -> list[Terms | None]:
        """Return the shapes that one of ONNX's operators would give, with the same attributes, for these inputs."""
        ports = (True,) * len(shapes), (True,)
        signature = self.inference.signature(op_type, "", {"": 17}, ports, self.signature.proto.attribute)
        other = self.inference.operation(signature, tuple(TensorInfo(TensorProto.FLOAT, dims) for dims in shapes))
        return [info.dims for info in other.outputs]

    @property
    def pads_itself(self) -> bool:
        return self.attribute("auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")

    def per_axis(self, name: str, default: int, count: int) -> list[int]:
        """Return an attribute such as `strides` as a list of this length."""
        return [*self.attribute(name, ()), *[default] * count][:count]
