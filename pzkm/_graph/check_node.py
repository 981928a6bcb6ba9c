"""One node against its operator's schema and the types around it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from onnx import AttributeProto, NodeProto, TypeProto

from pzkm._core import elements
from pzkm._core.errors import printable, quoted, suggest
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Scope, Value
from pzkm._graph.infer import ONNX_ERRORS, Types, infer_node, small_constant
from pzkm._graph.operators import STANDARD_DOMAINS, Operator, operator_names, operator_of
from pzkm._graph.types import describe, elements_differ, schema_name, shape_of, shapes_differ

#: A `Problem`'s kind and signature, and the words that follow the node's label.
Fault = tuple[str, str, str]

# ONNX dropped these from its schemas, but its checker and runtimes still let them pass.
_EXPERIMENTAL = frozenset(
    {"ATen", "Affine", "ConstantFill", "Crop", "DynamicSlice", "GRUUnit", "GivenTensorFill", "ImageScaler"}
    | {"ParametricSoftplus", "Scale", "ScaledTanh"}
)


class NodeChecker:
    """Finds the faults of nodes. Models repeat themselves, so a sound kind of node is checked once."""

    def __init__(self, doc: Document, index: Index, types: Types) -> None:
        self._doc, self._index, self._types = doc, index, types
        self._sound: set[tuple[object, ...]] = set()
        self._bytes = {value: kind.SerializeToString() for value, kind in types.items()}

    def faults(self, node: Node) -> list[Fault]:
        if callee := self._index.callee(node):
            return list(_call(node, callee))
        operator = operator_of(node)
        if operator is None:
            return list(_unknown(node))
        key = None if node.subgraphs else self._key(node, operator)
        if key in self._sound:
            return []
        found = [*_ports(node, operator), *_attributes(node, operator)]
        if all(kind == "attribute" for kind, _, _ in found):
            found += list(self._input_types(node, operator)) or self._inferred(node, operator)
        if key is not None and not found:
            self._sound.add(key)
        return found

    def _key(self, node: Node, operator: Operator) -> tuple[object, ...]:
        key: list[object] = [operator, len(node.inputs)]
        for value in node.inputs:
            key += (self._bytes.get(value, b""), self._data(value)) if value else (None,)
        for value in node.outputs:
            key.append(value and self._bytes.get(value, b""))
            if value and len(value.infos) > 1:
                key += (info.type.SerializeToString() for info in value.infos)
        key += (attribute.SerializeToString() for attribute in node.proto.attribute)
        return tuple(key)

    def _data(self, value: Value) -> bytes:
        small = small_constant(self._doc, value.constant)
        return b"" if small is None else small.raw_data or small.SerializeToString()

    def _input_types(self, node: Node, operator: Operator) -> Iterator[Fault]:
        """Check what is known of the inputs, which ONNX does only when it knows them all."""
        first: dict[str, tuple[str, str]] = {}
        for slot, value in enumerate(node.inputs):
            port = operator.input(slot)
            if value is None or port is None or (name := schema_name(self._types.get(value))) is None:
                continue
            what = f"{quoted(value.name)} is {describe(self._types[value])}"
            if name not in port.allowed:
                cause = f"has a type clash: {what}, which its input {port.name} does not take"
                yield "type", f"input {slot}", cause
            elif port.group and first.setdefault(port.group, (name, what))[0] != name:
                yield "type", f"input {slot}", f"has a type clash: {first[port.group][1]}, but {what}"

    def _inferred(self, node: Node, operator: Operator) -> Iterator[Fault]:
        reads = node.reads + [value for scope in node.subgraphs for value in scope.outputs]
        if not all(schema_name(self._types.get(value)) for value in reads) or any(
            attribute.ref_attr_name for attribute in node.proto.attribute
        ):
            return
        try:
            outputs = self._run(node, operator)
        except ONNX_ERRORS as error:
            text = re.sub(r"\[\w+Error\] ?|\(op_type:[^)]*\):? ?", "", str(error)).strip()
            inputs = ", ".join(describe(self._types[value]) for value in node.inputs[:6] if value)
            kind = "shape" if "ShapeInferenceError" in str(error) else "type"
            cause = printable(" ".join(text.split())[:300])
            yield kind, "inference", f"has a {kind} clash with inputs ({inputs}): {cause}"
            return
        if node.is_op("Reshape"):
            yield from self._reshaped(node, outputs)
        elif node.is_op("Conv", "ConvTranspose"):
            yield from self._channels(node)
        yield from misdeclared(node, [outputs.get(value.name) if value else None for value in node.outputs])

    def _channels(self, node: Node) -> Iterator[Fault]:
        """ONNX's inference does not hold a kernel against the channels of the data and of the bias."""
        kinds = [self._types[value] for value in node.reads]
        data, kernel, *bias = (shape_of(kind) or [] for kind in kinds)
        groups = next((attribute.i for attribute in node.proto.attribute if attribute.name == "group"), 1)
        if len(kernel) < 2 or not isinstance(kernel[0], int) or not isinstance(kernel[1], int):
            return
        made, taken = (kernel[0], kernel[1] * groups)[:: 1 if node.is_op("Conv") else -1]
        for slot, sizes, wanted in ((0, data[1:2], taken), (2, bias[0][:1] if bias else [], made)):
            if any(isinstance(size, int) and size != wanted for size in sizes):
                cause = (
                    f"has a shape clash: {quoted(node.reads[slot].name)} is {describe(kinds[slot])}, "
                    f"but the kernel {describe(kinds[1])} with group {groups} calls for {wanted} channels"
                )
                yield "shape", f"channels {slot}", cause

    def _reshaped(self, node: Node, outputs: dict[str, TypeProto]) -> Iterator[Fault]:
        """ONNX's inference takes a Reshape's target on trust."""
        made = outputs.get(node.proto.output[0])
        # A target that is computed from constants is known only to the inference of the whole graph.
        if node.writes and elements.count(shape_of(made) or [None]) is None:
            made = self._types.get(node.writes[0])
        kinds = self._types[node.reads[0]], made
        shapes = [shape_of(kind) for kind in kinds]
        counts = {None if shape is None else elements.count(shape) for shape in shapes}
        if None not in counts and len(counts) > 1:
            yield (
                "shape",
                "count",
                f"has a shape clash: {describe(kinds[0])} does not fit {describe(kinds[1])}",
            )

    def _run(self, node: Node, operator: Operator) -> dict[str, TypeProto]:
        proto = NodeProto(op_type=node.proto.op_type, input=node.proto.input, output=node.proto.output)
        proto.attribute.extend(a for a in node.proto.attribute if a.name in operator.attributes)
        if node.subgraphs:
            # The subgraphs' own nodes are checked one by one; here only their signatures count.
            graphs = {scope.attribute: scope for scope in node.subgraphs}
            for attribute in proto.attribute:
                if scope := graphs.get(attribute.name):
                    self._hollow(attribute, scope)
        data = {v.name: small for v in node.reads if (small := small_constant(self._doc, v.constant))}
        types = {value.name: self._types[value] for value in node.reads}
        return infer_node(node.scope, operator, proto, types, data)

    def _hollow(self, attribute: AttributeProto, scope: Scope) -> None:
        graph = attribute.g
        for name in ("node", "initializer", "sparse_initializer", "value_info"):
            graph.ClearField(name)
        for info, value in zip(graph.output, scope.outputs, strict=True):
            info.type.CopyFrom(self._types[value])


def misdeclared(node: Node, made: Sequence[TypeProto | None]) -> Iterator[Fault]:
    """Compare the types that a node makes with what the model declares of its outputs."""
    for slot, (value, actual) in enumerate(zip(node.outputs, made, strict=False)):
        if value is None or actual is None:
            continue
        for info in value.infos:
            if (wrong := elements_differ(actual, info.type)) or shapes_differ(actual, info.type):
                kind = "type" if wrong else "shape"
                cause = (
                    f"has a {kind} clash: it makes {quoted(value.name)} {describe(actual)}, "
                    f"but the model declares {describe(info.type)}"
                )
                yield kind, f"output {slot}", cause
                break


def _unknown(node: Node) -> Iterator[Fault]:
    domain, op_type = node.domain, node.proto.op_type
    version = node.scope.opsets.get(domain)
    if version is None:
        yield (
            "schema",
            "domain",
            f"is of domain {quoted(domain or 'ai.onnx')}, which the model does not import",
        )
    elif domain in STANDARD_DOMAINS and op_type not in _EXPERIMENTAL:
        names = operator_names(domain)
        if op_type in names:
            yield "schema", op_type, f"needs a newer opset than the model's {version}"
        else:
            yield "schema", str(op_type), f"is not an ONNX operator{suggest(str(op_type), names)}"


def _call(node: Node, callee: Scope) -> Iterator[Fault]:
    sides = (("inputs", node.inputs, callee.inputs), ("outputs", node.outputs, callee.outputs))
    for side, given, taken in sides:
        if len(given) > len(taken):
            yield "schema", side, f"has {len(given)} {side}, but {callee.label} has {len(taken)}"
    for slot, (given_input, value) in enumerate(zip_longest(node.inputs[: len(callee.inputs)], callee.inputs)):
        if given_input is None and any(_requires(reader, value) for reader in value.consumers):
            yield "schema", f"input {slot}", f"lacks its input {slot}, {quoted(value.name)} of {callee.label}"


def _requires(node: Node, value: Value) -> bool:
    operator = operator_of(node)
    ports = (operator.input(slot) for slot, read in enumerate(node.inputs) if operator and read is value)
    return any(port and port.required for port in ports)


def _ports(node: Node, operator: Operator) -> Iterator[Fault]:
    schema = operator.schema
    sides = (
        ("input", node.inputs, operator.inputs, schema.min_input, schema.max_input),
        ("output", node.outputs, operator.outputs, schema.min_output, schema.max_output),
    )
    for side, values, ports, least, most in sides:
        if len(values) > most:
            yield "schema", f"{side}s", f"has {len(values)} {side}s, but the operator has at most {most}"
        for slot, port in enumerate(ports):
            absent = slot >= len(values) or values[slot] is None
            if (port.required and absent) or (port.variadic and len(values) < least):
                yield "schema", f"{side} {slot}", f"lacks its {side} {slot} ({port.name})"


def _attributes(node: Node, operator: Operator) -> Iterator[Fault]:
    seen: set[str] = set()
    for attribute in node.proto.attribute:
        name, wanted = attribute.name, operator.attributes.get(attribute.name)
        if name in seen:
            yield "schema", f"twice {name}", f"has attribute {quoted(name)} twice"
        elif wanted is None:
            # By ONNX's rules, names with two leading underscores are for internal use and not checked.
            if not str(name).startswith("__"):
                hint = suggest(str(name), operator.attributes)
                yield "attribute", str(name), f"has attribute {quoted(name)}, which its schema lacks{hint}"
        elif attribute.type not in (wanted, AttributeProto.UNDEFINED):
            kinds = [AttributeProto.AttributeType.Name(kind).lower() for kind in (attribute.type, wanted)]
            yield "schema", f"type {name}", f"has attribute {quoted(name)} of type {kinds[0]}, not {kinds[1]}"
        seen.add(name)
    for name in sorted(operator.required - seen):
        yield "schema", f"lacks {name}", f"lacks its required attribute {quoted(name)}"
