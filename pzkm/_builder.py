"""Making a model from Python, with each layer checked as it is added."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

from pzkm._core import arrays, elements
from pzkm._core.errors import PzkmError, StrPath, quoted, suggest
from pzkm._core.guard import guarded
from pzkm._edits import fields
from pzkm._edits.attributes import build_attribute
from pzkm._edits.edit import edited
from pzkm._edits.quantization import set_quantization
from pzkm._edits.session import EditSession
from pzkm._graph import types
from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.index import Index
from pzkm._graph.operators import STANDARD_DOMAINS, operator
from pzkm._graph.opset import least_ir_version
from pzkm._graph.shapes import Shapes

Shape = Sequence[int | str | None]


@dataclass(frozen=True)
class Value:
    """A tensor of a model being built, with what is known of its type. Its name will do in its place."""

    __module__ = "pzkm"
    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None


@contextmanager
def _concerning(what: str) -> Iterator[None]:
    try:
        yield
    except PzkmError as error:
        raise PzkmError(f"{what} {error}") from None


def _element(dtype: DTypeLike) -> elements.Element:
    """ONNX's names come before numpy's, because its "float" is float32."""
    try:
        return fields.element(dtype)
    except PzkmError:
        if dtype is not None:  # which numpy would take for float64
            with suppress(TypeError, ValueError, SyntaxError, PzkmError):
                return arrays.element_of(np.empty(0, dtype))
        raise


def _tensor_type(name: str, dtype: DTypeLike, shape: Shape | None) -> onnx.TypeProto:
    with _concerning(f"the dtype of {quoted(name)}"):
        element = _element(dtype)
    with _concerning(f"the shape of {quoted(name)}"):
        sizes = shape.tolist() if isinstance(shape, np.ndarray) else shape
        return types.tensor_type(element.onnx, None if sizes is None else fields.shape(sizes))


def _is_native(value: object) -> bool:
    """Whether an attribute is given in ONNX's own terms: bytes, or a message such as a `GraphProto`."""
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, bytes | Message)


class Builder:
    """Makes a model with no ONNX file. A call that fails raises `PzkmError` and changes nothing.

    `opset` is the version of ONNX's operators; `domains` gives the versions of others, by default 1.
    """

    __module__ = "pzkm"

    def __init__(
        self,
        name: str = "model",
        author: str = "",
        version: str = "",
        *,
        opset: int = 21,
        domains: Mapping[str, int] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        if not 1 <= opset <= onnx.defs.onnx_opset_version():
            raise PzkmError(f"the installed onnx has opsets 1 to {onnx.defs.onnx_opset_version()}, not {opset}")
        if {"", "ai.onnx"} & set(domains or ()):
            raise PzkmError("give the version of ONNX's own operators as `opset`, not in `domains`")
        self._opsets = {"": opset, **(domains or {})}
        self._doc = Document(helper.make_model(onnx.GraphProto(name=name or "model"), producer_name="pzkm"))
        header = {key: "" if text is None else str(text) for key, text in (("author", author), ("version", version))}
        self._doc.header.author, self._doc.header.version = header.values()
        # ONNX has no fields for these, but conversion back to PzkM finds them in the metadata.
        entries = {key: text for key, text in header.items() if text} | dict(metadata or {})
        helper.set_model_props(self._doc.proto, {str(key): str(text) for key, text in entries.items()})
        self._graph = self._doc.proto.graph
        self._types: dict[str, onnx.TypeProto] = {}
        self._weights: dict[str, onnx.TensorProto] = {}
        self._constants: dict[str, onnx.NodeProto] = {}
        self._layer_names: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._quantization: list[dict[str, Any]] = []

    def _new_name(self, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise PzkmError(f"a tensor needs a name, not {name!r}")
        if name in self._types:
            raise PzkmError(f"the name {quoted(name)} is already taken")
        return name

    def _known(self, value: Value | str) -> str:
        name = value.name if isinstance(value, Value) else value
        if not isinstance(name, str):
            raise PzkmError(f"expected a tensor or its name, not {type(name).__name__}; add an array with weight()")
        if name not in self._types:
            raise PzkmError(f"there is no tensor {quoted(name)}{suggest(name, self._types)}")
        return name

    def _define(self, name: str, kind: onnx.TypeProto) -> Value:
        self._types[name] = kind
        element, shape = elements.BY_ONNX.get(kind.tensor_type.elem_type), types.shape_of(kind)
        return Value(name, element.dtype() if element else None, None if shape is None else tuple(shape))

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        """Add an input. An axis is a number, a symbol such as "batch", or None."""
        if shape is None:
            raise PzkmError(f"input {quoted(name)} needs a shape; use None for each axis of unknown size")
        kind = _tensor_type(self._new_name(name), dtype, shape)
        self._graph.input.add(name=name, type=kind)
        return self._define(name, kind)

    def weight(self, name: str, values: ArrayLike) -> Value:
        """Add a constant. Its values are copied, large ones to a temporary file."""
        self._new_name(name)
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise PzkmError(f"the values of {quoted(name)} are no array: {error}") from None
        self._weights[name] = tensor = self._doc.tensor(name, array)
        self._graph.initializer.append(tensor)
        return self._define(name, types.type_of(tensor))

    def _probe(self, names: Sequence[str], opsets: Mapping[str, int]) -> Document:
        """Return a model that has only these tensors, so that checking a layer takes constant time."""
        model = onnx.ModelProto()
        _set_versions(model, opsets)
        for name in dict.fromkeys(names):
            if name in self._weights:
                model.graph.initializer.append(self._weights[name])
            elif name in self._constants:
                model.graph.node.append(self._constants[name])
            elif name in self._types:
                model.graph.input.add(name=name, type=self._types[name])
        return self._doc.with_proto(model)

    def _add(
        self,
        type: str,
        inputs: Sequence[Value | str | None],
        outputs: int | Sequence[str],
        name: str | None,
        domain: str,
        attributes: Mapping[str, Any],
    ) -> tuple[Value, ...]:
        number = self._counts[type]
        while f"{type}_{number}" in self._layer_names or f"{type}_{number}" in self._types:
            number += 1
        name, domain = name or f"{type}_{number}", "" if domain in ("ai.onnx", None) else domain
        if name in self._layer_names:
            raise PzkmError(f"another layer is already named {quoted(name)}")
        if isinstance(outputs, int | np.integer):
            outputs = [f"{name}:{position}" for position in range(outputs)]
        wanted = [self._new_name(output) for output in outputs if output != ""]
        if len(set(wanted)) < len(wanted):
            raise PzkmError(f"layer {quoted(name)} names an output twice")
        with _concerning(f"layer {quoted(name)}:"):
            given = [inputs] if isinstance(inputs, Value | str) else inputs
            names = ["" if value is None else self._known(value) for value in given]
        node = helper.make_node(type, names, outputs, name, domain=domain or None)
        opsets = self._opsets if domain in self._opsets else {**self._opsets, domain: _default_version(type, domain)}

        session = EditSession(self._probe(names, opsets))
        session.doc.proto.graph.node.append(node)
        for key, value in attributes.items():
            if _is_native(value):
                node.attribute.append(helper.make_attribute(key, value))
            elif value is not None:
                node.attribute.append(build_attribute(session, session.graph.main.nodes[-1], key, value))
        captured = Index(onnx.ModelProto(graph=onnx.GraphProto(node=[node]))).main.nodes[0].captures
        probe = self._probe([*names, *(value.name for value in captured)], opsets)
        probe.proto.graph.node.append(node)
        index = Index(probe.proto)
        shapes = Shapes(probe, index)
        # The probe has no outputs, and its inputs may come from layers whose types are unknown.
        found = [each for each in check(probe, shapes) if each.signature not in ("no output", "no type")]
        if refused := [each.message for each in found if each.kind not in ("", "spec")]:
            raise PzkmError("; ".join(refused[:3]))

        self._opsets, self._counts[type] = opsets, number + 1
        self._layer_names.add(name)
        self._graph.node.append(node)
        if type == "Constant" and not domain:
            self._constants[outputs[0]] = node
        kinds = (shapes.type_proto(index.main.values[output]) for output in wanted)
        return tuple(map(self._define, wanted, kinds))

    def layer(
        self,
        type: str,
        inputs: Sequence[Value | str | None] = (),
        output: str | None = None,
        *,
        name: str | None = None,
        domain: str = "",
        attributes: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> Value:
        """Add a layer with one output, and return that. None stands for an omitted optional input.

        Attributes are keywords, or go in `attributes` if their names clash with the arguments'. The layer
        is checked against ONNX's schema; one of a custom domain is taken on trust.
        """
        outputs = [output] if output else 1
        return self._add(type, inputs, outputs, name, domain, {**(attributes or {}), **keywords})[0]

    def multi_layer(
        self,
        type: str,
        inputs: Sequence[Value | str | None],
        outputs: int | Sequence[str],
        *,
        name: str | None = None,
        domain: str = "",
        attributes: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> tuple[Value, ...]:
        """Like `layer`, for several outputs: `outputs` is their number, or their names with "" to omit one."""
        named = [outputs] if isinstance(outputs, str) else outputs
        return self._add(type, inputs, named, name, domain, {**(attributes or {}), **keywords})

    def output(self, value: Value | str, dtype: DTypeLike | None = None, shape: Shape | None = None) -> Value:
        """Make a tensor an output. `dtype` and `shape` are needed only where they could not be inferred."""
        name = self._known(value)
        if any(output.name == name for output in self._graph.output):
            raise PzkmError(f"{quoted(name)} is already an output")
        kind = known = self._types[name]
        element = elements.BY_ONNX.get(known.tensor_type.elem_type)
        stated = element.name if element and dtype is None else dtype
        if stated is not None:
            kind = _tensor_type(name, stated, types.shape_of(known) if shape is None else shape)
        if types.elements_differ(kind, known) or types.shapes_differ(kind, known):
            raise PzkmError(f"{quoted(name)} is {types.describe(known)}, not {types.describe(kind)}")
        if not kind.WhichOneof("value") or (kind.HasField("tensor_type") and types.shape_of(kind) is None):
            raise PzkmError(f"the type of {quoted(name)} cannot be inferred in full; pass dtype and shape")
        self._graph.output.add(name=name, type=kind)
        return self._define(name, kind)

    def quantization(
        self, value: Value | str, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> None:
        """Record that real = scale * (quantized - zero_point), with a pair for each index of `axis` if given."""
        name = self._known(value)
        parameters = {"scale": np.asarray(scale).tolist(), "zero_point": np.asarray(zero_point).tolist()}
        with _concerning(f"the quantization of {quoted(name)}:"):
            set_quantization(EditSession(self._probe([name], self._opsets)), name, **parameters, axis=axis)
        self._quantization.append({"op": "set_quantization", "name": name, "axis": axis, **parameters})

    def save(self, path: StrPath, compress: bool = False, *, external_data: bool = False, force: bool = False) -> None:
        """Write the model in the format that the extension names. Building may go on afterwards."""
        if not self._graph.output:
            raise PzkmError("the model has no output; name one with output()")
        model = copy.deepcopy(self._doc.proto)
        _set_versions(model, self._opsets)
        declared = {*self._weights, *(value.name for value in (*model.graph.input, *model.graph.output))}
        for name, kind in self._types.items():
            if name not in declared and kind.WhichOneof("value"):
                model.graph.value_info.add(name=name, type=kind)
        model.ir_version = least_ir_version(Index(model))  # an element type may be newer than the opset
        with guarded(path, force):
            edited(self._doc.with_proto(model), self._quantization).save(path, compress, external_data)

    def __repr__(self) -> str:
        return f"<pzkm.Builder {quoted(self._graph.name)}: {len(self._graph.node):,} layers>"


def _set_versions(model: onnx.ModelProto, opsets: Mapping[str, int]) -> None:
    """Declare the oldest IR version that will do, because runtimes lag behind onnx."""
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*item) for item in opsets.items())
    model.ir_version = max(4, helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))


def _default_version(type: str, domain: str) -> int:
    newest = operator(type, domain, 2**31) if domain in STANDARD_DOMAINS else None
    return newest.schema.since_version if newest else 1
