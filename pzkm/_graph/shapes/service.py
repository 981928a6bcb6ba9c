"""What is known of every tensor of a model, worked out node by node and only as far as it is asked for."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterator, Mapping, Sequence

from onnx import AttributeProto, TypeProto

from pzkm._core.arrays import Array
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.shapes import control_flow, hints
from pzkm._graph.shapes.calls import Calls
from pzkm._graph.shapes.contents import SIZED_BY_DATA, Contents
from pzkm._graph.shapes.evaluate import Evaluator
from pzkm._graph.shapes.inference import Inference
from pzkm._graph.shapes.info import UNKNOWN, TensorInfo, Term, Trust, info_of
from pzkm._graph.shapes.operation import Operation, Signature
from pzkm._graph.shapes.symbols import Symbols
from pzkm._graph.types import set_shape, stated_shape


class Shapes:
    """`shapes[value]` is what is known of a tensor, in a subgraph too. Nodes may be unsorted or faulty.

    No weight is read. A function's body has the types of its first call.

    `input_shapes` replaces the shapes that inputs declare. The declarations of `ignore` are set aside, and
    nothing is assumed of the contents of `opaque`. After a change to the graph, call `visit` or `forget`
    if every tensor has kept its meaning, and otherwise make a new analysis.
    """

    def __init__(
        self,
        doc: Document,
        index: Index,
        input_shapes: Mapping[str, Sequence[int | str | None]] | None = None,
        *,
        trust: Trust = Trust.HINTS,
        ignore: Container[Value] = (),
        opaque: Container[Value] = (),
        symbols: Symbols | None = None,
    ) -> None:
        self.doc, self.index, self.trust = doc, index, trust
        self._input_shapes, self._ignore, self._opaque = input_shapes or {}, ignore, opaque
        self._inference = Inference(doc, trust)
        self._evaluator = Evaluator()
        self.symbols = self._inference.symbols = symbols or self._inference.symbols
        self._constant_node = self._inference.operation(
            self._inference.signature("Constant", "", None, ((), ()), ()), ()
        )
        self.calls = Calls(self)
        self._enter(index.main, {}, None)

    def _enter(self, root: Scope, infos: dict[Value, TensorInfo], bound: Mapping[str, AttributeProto] | None) -> None:
        self.root, self._infos, self._bound = root, infos, bound
        self._omitted = {value for value in root.inputs if value not in infos} if bound is not None else set()
        self._visits: dict[Node, tuple[Operation, list[Value | None], object]] = {}
        self._signatures: dict[tuple[object, ...], Signature] = {}
        self._contents = Contents(self, self._opaque)

    def of_body(
        self, function: Scope, inputs: dict[Value, TensorInfo], attributes: Mapping[str, AttributeProto] | None
    ) -> Shapes:
        """Return the analysis of a function's body in one call; with no `attributes`, in none."""
        body = copy.copy(self)
        body._enter(function, inputs, attributes)
        return body

    def __getitem__(self, value: Value | None) -> TensorInfo:
        if value is None:
            return UNKNOWN
        info = self._infos.get(value)
        if info is not None:
            return info
        if value.scope.root is not self.root:
            return self.calls.first(value.scope.root)[value]
        if (info := self._given(value)) is not None:
            self._infos[value] = info
        elif value.producer is not None:
            self._visit_upstream(value.producer)
        return self._infos.setdefault(value, UNKNOWN)

    def name(self, size: Term) -> int | str | None:
        """Return a size as the model would declare it: a number, one of its own names, or `None`."""
        return self.symbols.name(size)

    def type_proto(self, value: Value, *, guess: bool = True) -> TypeProto:
        """Return a new type that is fit to declare, with the model's own names for sizes. It may be empty.

        With `guess`, what the analysis lacks is taken from what the tensor's readers require.
        """
        info, declared = self[value], self._declared(value)
        if info.container and declared is not None and value.is_input:
            return copy.deepcopy(declared)
        element, dims = info.element, info.dims
        if guess and not info.container:
            element = element or hints.element_from_neighbours(self, value)
            dims = hints.rank_from_readers(self, value) if dims is None else dims
        kind = TensorInfo(element, container=info.container).type_proto()
        if element and dims is not None:
            shape, stated = [self.name(size) for size in dims], stated_shape(declared) or []
            for axis, size in enumerate(stated if len(stated) == len(shape) else ()):
                if shape[axis] is None and isinstance(size, str):
                    shape[axis] = size
            set_shape(kind, shape)
        return kind

    def integers(self, node: Node, slot: int, name: str) -> tuple[int, ...] | None:
        """Return a list that is an input in newer opsets and an attribute in older ones, if it is known."""
        return self.visit(node).integers(slot, name)

    def array(self, value: Value | None) -> Array | None:
        """Return the contents of a short vector that is a constant, or is computed from constants and known sizes."""
        return self._contents.array(value)

    def evaluate(self, node: Node, inputs: Sequence[Array | None]) -> list[Array] | None:
        """Return the node's outputs for these inputs, or `None` where that is for a runtime to decide."""
        return self._evaluator.run(self.signature(node), inputs)

    def forget(self, value: Value) -> None:
        """Take note that the value has become a constant."""
        self._infos.pop(value, None)

    def operation(self, node: Node) -> Operation:
        """Return the node with what is known of its inputs and outputs, as of its last visit."""
        return self._visits[node][0] if node in self._visits else self.visit(node)

    def visit(self, node: Node) -> Operation:
        """Work out the node's outputs again, if it or its inputs have changed."""
        if is_constant(node):
            return self._constant_node
        inputs = tuple([self[value] for value in node.inputs])
        signature = self.signature(node)
        if signature.type in SIZED_BY_DATA:
            inputs = self._contents.with_data(node, signature, inputs)
        op = self._inference.operation(signature, inputs)
        inner: object = None
        if node.subgraphs:
            inner = results = [[self[value] for value in scope.outputs] for scope in node.subgraphs]
        elif callee := self.index.callee(node):
            inner = node.signature
        if self._visits.get(node) == (op, node.outputs, inner):
            return op
        self._visits[node] = op, list(node.outputs), inner
        outputs = op.outputs
        if node.subgraphs:
            outputs = control_flow.node_outputs(node, op, results)
        elif callee:
            outputs = self.calls.outputs(self, node, callee, self._attributes(node))
        for slot, value in enumerate(node.outputs):
            if value is None or value.definitions != 1:
                continue
            info = outputs[slot] if slot < len(outputs) else UNKNOWN
            if value.declarations and (info.dims is None or self.trust is Trust.DECLARATIONS):
                info = hints.with_declaration(op, info, self._stated(value))
            self._infos[value] = self._named(info if value not in self._opaque else info._replace(items=None))
        return op

    def signature(self, node: Node) -> Signature:
        """Return what decides the node's outputs, with its inputs. Nodes that are alike get the same object."""
        inputs = tuple([value is not None and value not in self._omitted for value in node.inputs])
        if node.subgraphs:
            return self._signature(node, inputs)
        key = node.signature, inputs
        if key not in self._signatures:
            self._signatures[key] = self._signature(node, inputs)
        return self._signatures[key]

    def _signature(self, node: Node, inputs: tuple[bool, ...]) -> Signature:
        attributes = self._attributes(node)
        if node.subgraphs:
            results = {scope.attribute: [self[value] for value in scope.outputs] for scope in node.subgraphs}
            attributes = [control_flow.hollow(a, results[a.name]) if a.name in results else a for a in attributes]
        ports = inputs, tuple([value is not None for value in node.outputs])
        # A function of the model's own may have the name of an operator.
        opsets = None if self.index.callee(node) else node.scope.opsets
        return self._inference.signature(node.proto.op_type, node.domain, opsets, ports, attributes)

    def _attributes(self, node: Node) -> Sequence[AttributeProto]:
        """Return the node's attributes, with the values that the call of its function gives them."""
        attributes = node.proto.attribute[:]
        if self._bound is None:
            return attributes
        bound = [attribute for attribute in attributes if not attribute.ref_attr_name]
        for attribute in attributes:
            if attribute.ref_attr_name in self._bound:
                bound.append(copy.deepcopy(self._bound[attribute.ref_attr_name]))
                bound[-1].name = attribute.name
        return bound

    def _visit_upstream(self, last: Node) -> None:
        """Visit a node after those that it needs, without recursion, since chains are long."""
        path = [(last, self._needs(last))]
        while path:
            node, needs = path[-1]
            for value in node.writes:  # which ends the search if the node is on a cycle
                self._infos.setdefault(value, UNKNOWN)
            if (earlier := next(needs, None)) is not None:
                path.append((earlier, self._needs(earlier)))
            else:
                self._visits.pop(node, None)
                self.visit(path.pop()[0])

    def _needs(self, node: Node) -> Iterator[Node]:
        for value in (*node.inputs, *(value for scope in node.subgraphs for value in scope.outputs)):
            maker = value.producer if value is not None and value not in self._infos else None
            if maker is not None and (maker.inputs or maker.subgraphs):
                yield maker

    def _declared(self, value: Value) -> TypeProto | None:
        return None if value in self._ignore else value.declared

    def _stated(self, value: Value) -> TensorInfo:
        """Return what the model declares, with symbols in place of its names."""
        info = info_of(self._declared(value), self.trust)
        if value.scope is self.index.main and value.is_input and value.name in self._input_shapes:
            info = info._replace(dims=tuple("" if size is None else size for size in self._input_shapes[value.name]))
        return info._replace(dims=info.dims and tuple(map(self._symbol, info.dims)))

    def _symbol(self, size: Term) -> Term:
        if isinstance(size, int) or not size:
            return size
        is_shared = self.trust is not Trust.PROOF and size.strip("?") and size != "None"
        symbol = self.symbols.derived("named", size) if is_shared else self.symbols.fresh()
        self.symbols.names[symbol] = size
        return symbol

    def _named(self, info: TensorInfo) -> TensorInfo:
        if info.dims and "" in info.dims:
            return info._replace(dims=tuple(self.symbols.fresh() if size == "" else size for size in info.dims))
        if info.items and "" in info.items:
            return info._replace(items=tuple(self.symbols.fresh(False) if item == "" else item for item in info.items))
        return info

    def _given(self, value: Value) -> TensorInfo | None:
        """Return what is known of a value without inference, or `None` if a node has to tell."""
        if (tensor := value.constant) is not None and value.definitions == 1:
            return self._contents.constant(value, tensor)
        if value.definitions != 1:
            return UNKNOWN
        if value.producer is not None:
            return None
        info, owner = self._stated(value), value.scope.owner
        if value.is_input and owner is not None:
            slot = value.scope.inputs.index(value)
            outer = self[owner.inputs[slot]] if slot < len(owner.inputs) else UNKNOWN
            info = control_flow.body_input(owner, slot, outer, info, self.trust)
        return self._named(info)


def is_constant(node: Node) -> bool:
    """Whether it is a Constant node that is no more than a weight."""
    if node.inputs or len(node.outputs) != 1 or node.outputs[0] is None:
        return False
    return node.outputs[0].producer is node and node.outputs[0].constant is not None
