"""Facts about every tensor, found node by node so that they keep up with the rewrites.

ONNX infers each node. Its whole-model inference is no basis for rewriting: it believes declared shapes,
which are often left over from a traced run, and takes sizes with the same name to be equal.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto, helper, shape_inference

from pzkm._graph.index import Node, Value
from pzkm._graph.infer import ONNX_ERRORS, infer, small_constant
from pzkm._graph.operators import operator_of
from pzkm.passes._engine.evaluate import Evaluator, detached, has_early_negative_axis
from pzkm.passes._engine.facts import UNKNOWN, Fact, Symbols, Term, Terms, fact_of, numbers
from pzkm.passes._engine.items import ItemTracker
from pzkm.passes._engine.sizes import BROADCASTING, refine
from pzkm.passes._engine.workspace import Workspace

# Operators whose output shape depends on the values of a floating-point input.
_SIZED_BY_FLOATS = frozenset({"Resize", "Upsample", "Range", "OneHot"})


class Analysis:
    """Call `visit` on each node in running order; `analysis[value]` is then what is known of a value."""

    def __init__(self, work: Workspace) -> None:
        self._work = work
        self.symbols = Symbols()
        self.evaluator = Evaluator(work)
        #: The names that the model's inputs give to their varying sizes.
        self.size_names: dict[str, str] = {}
        self._tracker = ItemTracker(work, self.symbols, self.evaluator)
        self._facts: dict[Value, Fact] = {}
        self._visits: dict[Node, tuple[object, ...]] = {}
        self._inferred: dict[tuple[object, ...], list[Fact]] = {}
        self._opsets = [helper.make_opsetid(d, v) for d, v in work.main.opsets.items()]
        # Only whole-model inference sees into functions, and it needs the graph before any rewrite.
        stale = {value for scope in work.main.inward() for value in scope.values.values() if value.producer}
        self._call_types = infer(work.doc, work, ignore=stale) if work.functions else {}

    def __getitem__(self, value: Value | None) -> Fact:
        if value is None:
            return UNKNOWN
        fact = self._facts.get(value)
        if fact is None:
            fact = self._facts[value] = self._given(value)
        return fact

    def forget(self, value: Value) -> None:
        """Take note that the value has become a constant."""
        self._facts.pop(value, None)

    def integers(self, node: Node, slot: int, name: str) -> tuple[int, ...] | None:
        """Return a list that is an input in newer opsets and an attribute in older ones, if it is known."""
        if (value := node.input(slot)) is not None:
            return numbers(self[value].items)
        listed = node.attribute(name)
        return None if listed is None else tuple(listed)

    def _given(self, value: Value) -> Fact:
        """Return what is known of a value that no node computes."""
        if (tensor := self._work.constant(value)) is not None:
            fact = Fact(tensor.data_type, tuple(tensor.dims))
            if fact.is_followed:
                return fact._replace(items=tuple(map(int, self._work.doc.array(tensor).flat)))
            return fact
        if value.producer is not None or value.definitions != 1:
            return UNKNOWN
        declared = fact_of(value.declared)
        owner = value.scope.owner
        if value.is_input and owner is not None:
            # What a Loop carries may change its shape on the way, and even its rank.
            return self._unnamed(_rank_only(declared) if owner.is_op("Scan") else declared._replace(dims=None))
        fact = self._unnamed(declared)
        if owner is None:
            for symbol, name in zip(fact.dims or (), declared.dims or (), strict=True):
                if isinstance(symbol, str) and isinstance(name, str) and name:
                    self.size_names[symbol] = name
        return fact

    def _unnamed(self, fact: Fact) -> Fact:
        """Give each varying size a symbol of its own: no runtime checks that equal names are equal."""
        if fact.dims is None:
            return fact
        return fact._replace(dims=tuple(d if isinstance(d, int) else self.symbols.fresh() for d in fact.dims))

    def visit(self, node: Node) -> None:
        """Work out the facts of the node's outputs. Its subgraphs must have been visited."""
        inputs = [self[value] for value in node.inputs]
        if node.subgraphs:
            state: tuple[object, ...] = tuple(self[v] for scope in node.subgraphs for v in scope.outputs)
        else:
            state = (node.signature, *inputs, *map(_is_computed, node.inputs))
        state += tuple(node.outputs)
        if self._visits.get(node) == state:
            return
        self._visits[node] = state
        if self._work.op(node) == "Constant" and self._work.constant(node.outputs[0]) is not None:
            self.forget(node.writes[0])
            return
        for value, fact in zip(node.outputs, self._outputs(node, inputs), strict=False):
            if value is not None and value.definitions == 1:
                self._facts[value] = fact

    def _outputs(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        if node.subgraphs:
            return self._control_flow(node)
        if self._work.callee(node) or operator_of(node) is None:
            return [self._unnamed(self._stated(node, value)) for value in node.outputs]
        if node in self._work.protection.malformed:
            return []
        facts = self._infer(node, inputs)
        if not node.domain:
            facts = refine(node.proto.op_type, node, inputs, facts, self.symbols, self._work)
        facts = [self._named(fact) for fact in facts]
        op = self._work.op(node)
        return self._tracker.follow(op, node, inputs, facts) if op else facts

    def _named(self, fact: Fact) -> Fact:
        if fact.dims is None or "" not in fact.dims:
            return fact
        return fact._replace(dims=tuple(self.symbols.fresh() if size == "" else size for size in fact.dims))

    def _stated(self, node: Node, value: Value | None) -> Fact:
        """Return the type of a function's or a custom operator's output."""
        if value is None:
            return UNKNOWN
        if self._work.callee(node) is None:
            return _rank_only(fact_of(value.declared))
        return fact_of(self._call_types.get(value))

    def _control_flow(self, node: Node) -> list[Fact]:
        results = [[self[value] for value in scope.outputs] for scope in node.subgraphs]
        if node.is_op("If") and len(results) == 2:
            return [self._either(*pair) for pair in zip(*results, strict=False)]
        if node.is_op("Loop", "Scan"):
            passed = results[0][1:] if node.is_op("Loop") else results[0]
            return [Fact(fact.element, container=fact.container) for fact in passed]
        return []

    def _either(self, one: Fact, other: Fact) -> Fact:
        dims: Terms | None = None
        if one.dims is not None and other.dims is not None and len(one.dims) == len(other.dims):
            dims = tuple(a if a == b else "" for a, b in zip(one.dims, other.dims, strict=True))
        container = one.container if one.container == other.container else b""
        return self._named(Fact(one.element if one.element == other.element else 0, dims, None, container))

    def _infer(self, node: Node, inputs: list[Fact]) -> list[Fact]:
        """Ask ONNX. Symbols are numbered afresh for the question, so that one answer serves many nodes."""
        aliases: dict[Term, Term] = {}

        def alias(size: Term) -> Term:
            return size if isinstance(size, int) else aliases.setdefault(size, f"a{len(aliases)}")

        asked = [
            Fact(fact.element, fact.dims and tuple(map(alias, fact.dims)), None, fact.container) for fact in inputs
        ]
        data = self._shape_data(node, inputs)
        key = (node.signature, *asked, *data)
        answer = self._inferred.get(key)
        if answer is None:
            answer = self._inferred[key] = self._confirmed(node, asked, data)
        if not aliases and all(numbers(fact.dims or ()) is not None for fact in answer):
            return answer
        real = {name: size for size, name in aliases.items()}
        return [
            fact._replace(dims=tuple(d if isinstance(d, int) else real.get(d, "") for d in fact.dims))
            if fact.dims
            else fact
            for fact in answer
        ]

    def _confirmed(self, node: Node, inputs: list[Fact], data: Sequence[tuple[float, ...] | None]) -> list[Fact]:
        """Return ONNX's answer, less any symbol that it passes through where it would change a number."""
        answer = self._ask(node, inputs, data)
        if all(numbers(fact.dims or ()) is not None for fact in answer):
            return answer
        numeric = [fact._replace(dims=fact.dims and tuple(_as_number(size) for size in fact.dims)) for fact in inputs]
        for slot, (fact, probe) in enumerate(zip(answer, self._ask(node, numeric, data), strict=False)):
            if fact.dims and probe.dims and len(fact.dims) == len(probe.dims):
                pairs = zip(fact.dims, probe.dims, strict=True)
                answer[slot] = fact._replace(dims=tuple(d if _as_number(d) == n else "" for d, n in pairs))
        return answer

    def _shape_data(self, node: Node, inputs: list[Fact]) -> list[tuple[float, ...] | None]:
        """Return the contents of those inputs that could decide an output's shape."""
        op = node.proto.op_type
        if op in BROADCASTING or op in ("Gather", "Concat", "Cast"):
            return []
        data: list[tuple[float, ...] | None] = [numbers(fact.items) for fact in inputs]
        for slot, value in enumerate(node.inputs) if op in _SIZED_BY_FLOATS else ():
            tensor = small_constant(self._work.doc, self._work.constant(value))
            if tensor is not None and tensor.data_type in (TensorProto.FLOAT, TensorProto.DOUBLE):
                data[slot] = tuple(map(float, self._work.doc.array(tensor).flat))
        return data

    def _ask(self, node: Node, inputs: list[Fact], data: Sequence[tuple[float, ...] | None]) -> list[Fact]:
        operator = operator_of(node)
        assert operator is not None
        given = [(f"i{slot}", fact) for slot, fact in enumerate(inputs) if node.inputs[slot] is not None]
        if not all(fact.element or fact.container for _, fact in given):
            to = node.attribute("to") if node.is_op("Cast") else node.is_op("Shape") and TensorProto.INT64
            return [Fact(to)] if to and isinstance(to, int) else []
        proto = detached(self._work, node)
        try:
            tensors = {
                f"i{slot}": helper.make_tensor("", fact.element, numbers(fact.dims) or (), values)
                for slot, (fact, values) in enumerate(zip(inputs, data, strict=False))
                if values is not None
            }
            types = {name: fact.type_proto() for name, fact in given}
            found = shape_inference.infer_node_outputs(
                operator.schema, proto, types, tensors, opset_imports=self._opsets
            )
        except ONNX_ERRORS:
            return []
        facts = [fact_of(found.get(name)) for name in proto.output]
        return [fact._replace(dims=None) for fact in facts] if has_early_negative_axis(self._work, node) else facts


def _as_number(size: Term) -> int:
    return size if isinstance(size, int) else 5040  # which much divides


def _rank_only(fact: Fact) -> Fact:
    """Doubt declared sizes: they outlive a change to the model's inputs, which a rank seldom does."""
    return fact._replace(dims=fact.dims and ("",) * len(fact.dims))


def _is_computed(value: Value | None) -> bool:
    return value is not None and value.producer is not None
