"""What an adapter works with: one node, what is known of its tensors, and ways to rewrite it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.errors import quoted
from pzkm._graph.document import Document
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.mutable import MutableGraph, attribute_protos
from pzkm._graph.operators import operator_of
from pzkm._graph.protos import inherit_notes
from pzkm._graph.shapes import Shapes, TensorInfo, Trust, numbers
from pzkm._graph.shapes.info import Terms, common_dims

#: Constants with more elements than this are never read.
MOST_ELEMENTS = 256


class Inexpressible(Exception):
    """The next opset cannot say what a node does. The message follows the node's label."""


class Conversion:
    """A model on its way through the opsets. No tensor changes its meaning, so one analysis serves throughout."""

    def __init__(self, doc: Document) -> None:
        self.doc = doc
        self.graph = MutableGraph(doc.proto)
        self.shapes = Shapes(doc, self.graph, trust=Trust.PROOF)
        #: The Resize nodes that were Upsample, and so never shrink.
        self.upsamples: set[Node] = set()
        self.weights: dict[tuple[object, ...], Value] = {}
        self._analyses: dict[Scope, list[Shapes]] = {self.graph.main: [self.shapes]}
        if self.graph.functions:
            self.shapes.calls.explore()
            for body in () if self.shapes.calls.skipped else self.shapes.calls.bodies:
                self._analyses.setdefault(body.root, []).append(body)

    def analyses(self, scope: Scope) -> list[Shapes]:
        """Return the analysis of the main graph, or that of each call of the function that `scope` lies in."""
        if scope.root not in self._analyses:
            self._analyses[scope.root] = [self.shapes.of_body(scope.root, {}, None)]
        return self._analyses[scope.root]

    def info(self, value: Value | None) -> TensorInfo:
        """Return what holds for a tensor in every run, and in every call of its function."""
        if value is None:
            return TensorInfo()
        known, *others = (shapes[value] for shapes in self.analyses(value.scope))
        for other in others:
            if other != known:
                element = known.element if known.element == other.element else 0
                known = TensorInfo(element, common_dims(known.dims, other.dims))
        return known


class Site:
    """A node that is about to move from opset `version` to the next one, up or down.

    An adapter either changes the node in place to the next opset's form, or replaces it. The nodes that it
    adds are written for `version`, and are then adapted in their turn.
    """

    def __init__(self, conversion: Conversion, node: Node) -> None:
        self.conversion, self.graph, self.node = conversion, conversion.graph, node
        self.op_type, self.version = node.proto.op_type, node.scope.opsets[""]
        self.added: list[Node] = []
        #: Tensors that may have been left without a use.
        self.released: list[Value] = []
        self._stem = next(filter(None, node.proto.output), self.op_type)

    # Reading

    def input(self, slot: int) -> Value | None:
        return self.node.input(slot)

    def output_is_used(self, slot: int) -> bool:
        return slot < len(self.node.outputs) and self.graph.is_used(self.node.outputs[slot])

    def info(self, slot: int) -> TensorInfo:
        return self.conversion.info(self.input(slot))

    def dims(self, slot: int) -> Terms:
        if (dims := self.info(slot).dims) is None:
            raise Inexpressible(f"needs the rank of {self._port(slot)}, which is not known")
        return dims

    def rank(self, slot: int) -> int:
        return len(self.dims(slot))

    def element(self, slot: int) -> int:
        if not (element := self.info(slot).element):
            raise Inexpressible(f"needs the type of {self._port(slot)}, which is not known")
        return element

    def dtype(self, slot: int) -> np.dtype[Any]:
        return elements.BY_ONNX[self.element(slot)].dtype()

    def known(self, slot: int) -> Array | None:
        """Return the contents of a small input, if they are the same in every run."""
        return self.contents(self.input(slot))

    def contents(self, value: Value | None) -> Array | None:
        info = self.conversion.info(value)
        if value is None or not info.element or info.size is None or info.size > MOST_ELEMENTS:
            return None
        if (items := numbers(info.items) if info.size else ()) is not None:
            return np.array(items, elements.BY_ONNX[info.element].dtype()).reshape(numbers(info.dims) or ())
        return None if value.constant is None else self.conversion.doc.array(value.constant)

    def array(self, slot: int) -> Array:
        if (array := self.known(slot)) is None:
            raise Inexpressible(f"needs {self._port(slot)} as a constant, but it is only known when the model runs")
        return array

    def integers(self, slot: int) -> list[int]:
        return [int(item) for item in self.array(slot).flat]

    def _port(self, slot: int) -> str:
        operator, value = operator_of(self.node), self.input(slot)
        port = operator and operator.input(slot)
        return f"its {port.name if port else 'input'} {quoted(value.name if value else None)}"

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return an attribute, else the schema's default, else `default`. Text is a `str`."""
        entry = self.node.attribute_proto(name)
        if entry is not None and entry.ref_attr_name:
            raise Inexpressible(f"takes {quoted(name)} from the call of its function")
        if entry is None and (operator := operator_of(self.node)) and name in operator.attributes:
            entry = operator.schema.attributes[name].default_value
        value = helper.get_attribute_value(entry) if entry is not None and entry.type else default
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    # Changing the node in place

    def set(self, **attributes: Any) -> None:
        """Set attributes, or with `None` remove them."""
        removed = [name for name, value in attributes.items() if value is None]
        self.graph.set_attributes(self.node, attribute_protos(attributes), removed)

    def set_inputs(self, *inputs: Value | None) -> None:
        listed = list(inputs)
        while listed and listed[-1] is None:
            listed.pop()
        self.released += self.graph.set_inputs(self.node, listed)

    # Replacing it

    def fresh(self, word: str) -> str:
        return self.graph.names.fresh(f"{self._stem}_{word}")

    def constant(self, values: Any, dtype: Any = np.int64) -> Value:
        array, scope = np.asarray(values, dtype), self.node.scope
        key = (scope, array.dtype, array.shape, array.tobytes())
        value = self.conversion.weights.get(key)
        if value is None or value.removed:
            value = self.graph.add_constant(scope, self.conversion.doc.tensor(self.fresh("constant"), array), self.node)
            if value.producer is None:
                self.conversion.weights[key] = value
            else:
                self.added.append(value.producer)
        self.released.append(value)
        return value

    def adopt(self, node: Node) -> Node:
        """Take note of a node that was added for this one. It gets a name if this one has one."""
        if name := self.node.proto.name:
            self.graph.rename_node(node, self.graph.node_names.fresh(f"{name}/{node.proto.name or node.proto.op_type}"))
        self.added.append(node)
        self.released += node.writes
        return node

    def add(self, proto: NodeProto) -> Node:
        return self.adopt(self.graph.add_node(self.node.scope, proto, before=self.node))

    def emit(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Add a node with one output before this one, and return that output."""
        return self.adopt(self.graph.emit(self.node, op_type, inputs, [self.fresh(op_type)], **attributes)).writes[0]

    def emit_with_axes(self, op_type: str, data: Value | None, axes: Sequence[int], **attributes: Any) -> Value:
        """Add a Squeeze, Unsqueeze or reduction, whose axes are an input in new opsets and an attribute in old."""
        if self.version >= (13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.emit(op_type, data, self.constant(axes), **attributes)
        return self.emit(op_type, data, axes=list(axes), **attributes)

    def cast(self, value: Value | None, element: int) -> Value | None:
        return value if self.conversion.info(value).element == element else self.emit("Cast", value, to=element)

    def replace(self, *results: Value | None) -> None:
        """Remove the node. `results` take the names of its outputs, and the first one's node takes its name."""
        graph, node, heir = self.graph, self.node, None
        outputs, added = set(node.outputs), set(self.added)
        for slot, (old, new) in enumerate(zip(node.outputs, results, strict=False)):
            if old is None or new is None:
                continue
            if new.producer not in added or new in outputs or new in results[slot + 1 :]:
                new = self.emit("Identity", new)
            heir = heir or new.producer
            graph.take_over(old, new)
        self.released += graph.remove_nodes([node])
        if heir is not None:
            inherit_notes(heir.proto, node.proto)
            if node.proto.name:
                graph.rename_node(heir, node.proto.name)
