"""Each node against its operator and the types around it, in a function once for each different call."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from onnx import defs

from pzkm._core.errors import printable, quoted, suggest
from pzkm._graph.check.requirements import WHEN_RUN, unmet_requirements
from pzkm._graph.finding import Cause, Finding
from pzkm._graph.index import Node, Scope, Value
from pzkm._graph.operators import KNOWN_DOMAINS, STANDARD_DOMAINS, Operator, operator_names, operator_of
from pzkm._graph.order import upstream
from pzkm._graph.shapes import Shapes, TensorInfo, Trust
from pzkm._graph.shapes.control_flow import ruled_out
from pzkm._graph.shapes.operation import Operation
from pzkm._graph.shapes.service import is_constant
from pzkm._graph.types import describe, elements_differ, lacks_element, schema_name, shape_of, shapes_differ

# ONNX dropped these from its schemas, but its checker still lets them pass.
_EXPERIMENTAL = frozenset({"ATen", "ConstantFill"})


def node_findings(shapes: Shapes) -> Iterator[Finding]:
    checker = _NodeChecker()
    found = {(origin, node): causes for body, origin, node in _walk(shapes) if (causes := checker.causes(body, node))}
    if checker.may_not_load:
        # The runtime refuses a model whose clash it can see, even in a branch that never runs.
        for body, origin, node in _walk(Shapes(shapes.doc, shapes.index, trust=Trust.DECLARATIONS)):
            if (cause := _inference_error(body, node)) and cause.signature == WHEN_RUN:
                others = [other for other in found.get((origin, node), ()) if other.signature != WHEN_RUN]
                found[origin, node] = [cause._replace(signature="inference"), *others]
    for (origin, node), causes in found.items():
        known = {cause.signature for cause in found.get((None, node), ())}
        for cause in causes:
            if origin is None:
                yield cause.at(node)
            elif cause.signature not in known and not cause.signature.startswith("output"):
                text = f"calls {node.scope.root.label}, where {node.label} {cause.text}"
                yield cause._replace(signature=f"call {cause.signature}", text=text).at(origin)
    for origin in list(shapes.calls.skipped)[:1]:
        yield Cause("", "skipped", "leads to too many calls to check the types in all of them", "note").at(origin)


def _walk(shapes: Shapes) -> Iterator[tuple[Shapes, Node | None, Node]]:
    """Yield each node with the analysis around it, and for a function's later calls the node that leads there."""
    shapes.calls.explore()
    bodies: dict[Shapes, Node | None] = {shapes: None}
    bodies |= {shapes.calls.first(function): None for function in shapes.index.functions.values()}
    bodies |= {body: call.origin for body, call in shapes.calls.bodies.items() if body not in bodies}
    for body, origin in bodies.items():
        for scope in body.root.inward():
            for node in scope.nodes:
                yield body, origin, node


class _NodeChecker:
    """Models repeat themselves, so a sound operation or declaration is checked once."""

    def __init__(self) -> None:
        self._sound: set[Operation | tuple[TensorInfo, bytes]] = set()
        #: Whether a runtime, which believes declared shapes, might find a clash on loading.
        self.may_not_load = False

    def causes(self, shapes: Shapes, node: Node) -> list[Cause]:
        op, found = shapes.operation(node), list[Cause]()
        if callee := shapes.index.callee(node):
            found += _call(node, callee)
        elif op not in self._sound and not is_constant(node):
            found += _operator(node, op)
            if op.signature.is_inferable:
                found += list(_input_types(shapes, node, op)) or self._clashes(shapes, node, op)
            if not found:
                self._sound.add(op)
            found = [graded for cause in found if (graded := _graded(cause, shapes, node))]
        for slot, value in enumerate(node.outputs):
            if value is not None and value.declarations:
                found += self._misdeclared(shapes, value, slot)
        return found

    def _clashes(self, shapes: Shapes, node: Node, op: Operation) -> Iterable[Cause]:
        if error := _inference_error(shapes, node):
            self.may_not_load = True
            return [error]
        return unmet_requirements(op, lambda slot: _described(shapes, node.inputs[slot]))

    def _misdeclared(self, shapes: Shapes, value: Value, slot: int) -> Iterator[Cause]:
        for info in value.infos:
            key = shapes[value], info.type.SerializeToString()
            if key in self._sound:
                continue
            actual = shapes[value].type_proto()
            sizes = zip_longest(shape_of(actual) or (), shape_of(info.type) or ())
            self.may_not_load |= any(isinstance(theirs, int) and ours != theirs for ours, theirs in sizes)
            if lacks_element(info.type):
                text = f"makes {quoted(value.name)}, which is declared with no element type"
                yield Cause("type", f"output {slot}", text)
                return
            if (wrong := elements_differ(actual, info.type)) or shapes_differ(actual, info.type):
                kind = "type" if wrong else "shape"
                made = f"{quoted(value.name)} {describe(shapes.type_proto(value, guess=False))}"
                text = f"has a {kind} clash: it makes {made}, but the model declares {describe(info.type)}"
                # The runtime only warns of a wrong shape, and takes a constant as it finds it.
                yield Cause(kind, f"output {slot}", text, "error" if wrong and value.constant is None else "note")
                return
            self._sound.add(key)


def _described(shapes: Shapes, value: Value | None) -> str:
    assert value is not None
    return f"{quoted(value.name)} is {describe(shapes.type_proto(value, guess=False))}"


def _graded(cause: Cause, shapes: Shapes, node: Node) -> Cause | None:
    """Kernels let empty tensors pass, and a subgraph may not run for the inputs that the model gets."""
    if cause.signature != WHEN_RUN:
        return cause
    if any(0 in (shapes[value].dims or ()) for value in node.inputs) or _never_runs(shapes, node.scope):
        return None
    if node.is_op("Range") and all(shapes[v].dims in ((), (1,)) for v in node.inputs) and not _is_foldable(node):
        return None  # the kernel takes a vector of one, which ONNX's own body of AffineGrid gives it
    return cause._replace(severity="note") if node.scope.owner else cause


def _is_foldable(node: Node) -> bool:
    """Whether it reads only weights and shapes, so that a runtime may compute its inputs while loading."""
    sizes = {value for each in upstream(node.reads)[0] if each.is_op("Shape", "Size") for value in each.writes}
    return all(value.producer is not None or value.is_weight for value in upstream(node.reads, sizes)[1])


def _never_runs(shapes: Shapes, scope: Scope) -> bool:
    """Whether the scope lies in a branch that a known condition rules out."""
    return any(outer.owner and ruled_out(shapes.operation(outer.owner)) == outer.attribute for outer in scope.outward())


def _operator(node: Node, op: Operation) -> Iterator[Cause]:
    operator, domain, name = op.signature.operator, node.domain, op.type
    version = node.scope.opsets.get(domain)
    if version is None:
        text = f"is of domain {quoted(domain or 'ai.onnx')}, which the model does not import"
        # The runtime imports the domains that it knows by itself.
        yield Cause("spec", "domain", text, "note") if domain in KNOWN_DOMAINS else Cause("schema", "domain", text)
    if operator is not None:
        yield from _standing(operator, domain)
        for cause in op.signature.violations:
            # A newer runtime may have given its own operators more inputs and attributes.
            is_newer = not operator.standard and (cause.kind == "attribute" or cause.signature in ("inputs", "outputs"))
            is_unchecked = cause.kind == "attribute" and name == "LayerNormalization"
            yield cause._replace(severity="note") if is_newer or is_unchecked else cause
    elif version is not None and domain in STANDARD_DOMAINS and name not in _EXPERIMENTAL:
        if name in (names := operator_names(domain)):
            yield Cause("schema", name, f"needs a newer opset than the model's {version}")
        elif not domain and version > defs.onnx_opset_version():
            yield Cause("", name, f"is not checked, since the installed onnx lacks opset {version}", "note")
        else:
            yield Cause("schema", name, f"is not an ONNX operator{suggest(name, names)}")


def _standing(operator: Operator, domain: str) -> Iterator[Cause]:
    if not operator.standard and not domain:
        yield Cause("spec", "runtime", "is an operator of ONNX Runtime, which ONNX lacks in this opset", "note")
    elif operator.schema.deprecated:
        text = f"is deprecated from opset {operator.schema.since_version}"
        still_runs = operator.schema.name == "GroupNormalization" or bool(domain)
        yield Cause("spec", "deprecated", text, "note") if still_runs else Cause("schema", "deprecated", text)


def _input_types(shapes: Shapes, node: Node, op: Operation) -> Iterator[Cause]:
    """Check what is known of the inputs, which ONNX does only when it knows them all."""
    assert op.signature.operator is not None
    first: dict[str, tuple[str, Value | None]] = {}
    for slot, (value, info) in enumerate(zip(node.inputs, op.inputs, strict=True)):
        port, name = op.signature.operator.input(slot), schema_name(info._replace(dims=None).type_proto())
        if port is None or name is None:
            continue
        if name not in port.allowed:
            text = f"{_described(shapes, value)}, which its input {port.name} does not take"
        elif port.group and first.setdefault(port.group, (name, value))[0] != name:
            text = f"{_described(shapes, first[port.group][1])}, but {_described(shapes, value)}"
        else:
            continue
        yield Cause("type", f"input {slot}", f"has a type clash: {text}")


def _inference_error(shapes: Shapes, node: Node) -> Cause | None:
    error = shapes.operation(node).error
    if not error:
        return None
    words = re.sub(r"\[\w+Error\] ?|\(op_type:[^)]*\):? ?", "", error).split()
    inputs = ", ".join(describe(shapes.type_proto(value, guess=False)) for value in node.inputs[:6] if value)
    kind = "shape" if "ShapeInferenceError" in error else "type"
    text = f"has a {kind} clash with inputs ({inputs}): {printable(' '.join(words)[:300])}"
    if node.is_op("STFT") and len(shapes[node.inputs[0]].dims or ()) == 2:  # which the runtime accepts
        return Cause("spec", "inference", text, "note")
    return Cause(kind, WHEN_RUN if kind == "shape" else "inference", text)


def _call(node: Node, callee: Scope) -> Iterator[Cause]:
    sides = (("inputs", node.inputs, callee.inputs), ("outputs", node.outputs, callee.outputs))
    for side, given, taken in sides:
        if len(given) > len(taken):
            yield Cause("schema", side, f"has {len(given)} {side}, but {callee.label} has {len(taken)}")
    for slot, (given_input, value) in enumerate(zip_longest(node.inputs[: len(callee.inputs)], callee.inputs)):
        if given_input is None and any(_requires(reader, value) for reader in value.consumers):
            yield Cause("schema", f"input {slot}", f"lacks its input {slot}, {quoted(value.name)} of {callee.label}")


def _requires(node: Node, value: Value) -> bool:
    operator = operator_of(node)
    ports = (operator.input(slot) for slot, read in enumerate(node.inputs) if operator and read is value)
    return any(port and port.required for port in ports)
