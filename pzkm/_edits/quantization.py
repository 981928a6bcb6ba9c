"""The edits that set and remove quantization parameters."""

from __future__ import annotations

import numpy as np

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.elements import Element
from pzkm._core.errors import PzkmError, quoted
from pzkm._edits import literals
from pzkm._edits.fields import Dtype, Flag, Integer, Json, Name, Place
from pzkm._edits.session import EditSession
from pzkm._graph.annotations import add_parameters
from pzkm._graph.index import Scope, Value
from pzkm._graph.types import describe, shape_of


def _numbers(key: str, values: object, element: Element) -> Array:
    try:
        array = literals.from_values(values, element)
    except PzkmError as error:
        raise PzkmError(f"{quoted(key)} is wrong: {error}") from None
    if array.ndim > 1 or not array.size:
        raise PzkmError(f"{quoted(key)} must be a number, or a list with one for each channel")
    return array


def _parameters(scale: object, zero_point: object, axis: int | None, element: Element | None) -> dict[str, Array]:
    scales = _numbers("scale", scale, elements.BY_NAME["float32"])
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise PzkmError("'scale' must be above 0, and finite")
    points = _numbers("zero_point", zero_point, element or elements.BY_NAME["int64"])
    if element is None:
        fitting = (n for n in ("uint8", "int8") if np.iinfo(n).min <= points.min() <= points.max() <= np.iinfo(n).max)
        points = _numbers("zero_point", zero_point, elements.BY_NAME[next(fitting, "int32")])
    if points.size not in (1, scales.size):
        raise PzkmError(f"there are {scales.size} scales, but {points.size} zero points")
    if axis is None:
        if scales.size > 1:
            raise PzkmError("a scale for each channel needs an 'axis'")
        return {"scale": scales.reshape(()), "zero_point": points.reshape(())}
    scales = scales.reshape(-1)
    return {"scale": scales, "zero_point": np.resize(points, scales.shape), "axis": np.array(axis, np.int64)}


def _check_axis(session: EditSession, values: list[Value], axis: int, channels: int) -> None:
    for value in values:
        kind = session.shapes().type_proto(value)
        if (shape := shape_of(kind)) is None:
            continue
        if not -len(shape) <= axis < len(shape):
            raise PzkmError(f"{quoted(value.name)} is {describe(kind)}, which has no axis {axis}")
        if isinstance(shape[axis], int) and channels not in (1, shape[axis]):
            raise PzkmError(
                f"{quoted(value.name)} is {describe(kind)}, so axis {axis} needs {shape[axis]} scales, not {channels}"
            )


def _annotate(session: EditSession, scope: Scope, values: list[Value], stem: str, parameters: dict[str, Array]) -> None:
    tensors = add_parameters(session.doc, session.graph, scope, stem, parameters)
    for value in values:
        session.release(session.graph.annotate(value, tensors))


def _everywhere(session: EditSession, graph: Place | None) -> list[Scope]:
    return session.graph.scopes if graph is None else session.find.scope(graph).inward()


def set_quantization(
    session: EditSession,
    name: Name,
    scale: Json,
    zero_point: Json = 0,
    axis: Integer | None = None,
    dtype: Dtype | None = None,
    graph: Place | None = None,
    overwrite: Flag = False,
) -> None:
    if name == "*":
        outputs = (value for scope in _everywhere(session, graph) for node in scope.nodes for value in node.writes)
        values = [value for value in outputs if overwrite or not value.annotations]
        if not values and not overwrite:
            session.warnings.append("every node output has parameters already; give 'overwrite' to replace them")
        if skipped := sum(value.scope.graph is None for value in values):
            session.warnings.append(f"{skipped} tensors in functions got no parameters, as ONNX has no place for them")
        values = [value for value in values if value.scope.graph]
    else:
        values = [session.find.value(name, graph)]
        if values[0].scope.graph is None:
            raise PzkmError("ONNX has no place for quantization parameters in a function; run inline_functions first")
        declared = values[0].declared if values[0].producer is None else None
        own = elements.BY_ONNX.get(declared.tensor_type.elem_type) if declared else None
        dtype = dtype or (own if own and own.is_integer else None)
    parameters = _parameters(scale, zero_point, axis, dtype)
    if axis is not None:
        _check_axis(session, values, axis, parameters["scale"].size)
    by_scope: dict[Scope, list[Value]] = {}
    for value in values:
        by_scope.setdefault(value.scope, []).append(value)
    for scope, members in by_scope.items():
        _annotate(session, scope, members, "quantization" if name == "*" else name, parameters)


def remove_quantization(session: EditSession, name: Name, graph: Place | None = None) -> None:
    if name == "*":
        values = [value for scope in _everywhere(session, graph) for value in scope.values.values()]
    elif not (values := [session.find.value(name, graph)])[0].annotations:
        raise PzkmError(f"{quoted(name)} has no quantization parameters")
    for value in values:
        session.release(session.graph.remove_annotations(value))
