"""Operators that move elements about: Reshape, Shape, Slice, Split, Pad, the scatters, OneHot and Trilu."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.errors import quoted, warn
from pzkm._graph.index import Value
from pzkm._graph.opset.adapters.axes import positive_axis
from pzkm._graph.opset.adapters.table import down_from, up_to
from pzkm._graph.opset.site import Inexpressible, Site
from pzkm._graph.shapes import numbers

_END = 2**63 - 1


@down_from(14, "Reshape")
def _reshape_down(site: Site) -> None:
    """Without `allowzero`, a 0 in the shape copies the input's size on that axis."""
    if site.attribute("allowzero") and not _zero_is_harmless(site):
        sizes = list(site.info(1).items or ())
        doubtful = [axis for axis, size in enumerate(sizes) if not isinstance(size, int) or size == 0]
        if len(doubtful) != 1:
            _reshape_allowing_zero(site)
            return
        sizes[doubtful[0]] = -1
        site.set_inputs(site.input(0), site.constant(sizes))
    site.set(allowzero=None)


def _zero_is_harmless(site: Site) -> bool:
    data, sizes = site.info(0), site.info(1).items
    if data.size or -1 in (sizes or ()):  # a 0 would be an error
        return True
    dims = data.dims or ()
    return sizes is not None and all(
        (isinstance(size, int) and size > 0) or (size != "" and dims[axis : axis + 1] == (size,))
        for axis, size in enumerate(sizes)
    )


def _reshape_allowing_zero(site: Site) -> None:
    """Ask for -1 in place of the first 0 and for 1 in place of the others, then broadcast those to 0."""
    shape, one = site.input(1), site.constant(1)
    is_zero = site.emit("Equal", shape, site.constant(0))
    zeros = site.emit("Cast", is_zero, to=TensorProto.INT64)
    is_first = site.emit("Equal", site.emit("CumSum", zeros, site.constant(0)), one)
    without_zero = site.emit("Where", is_zero, site.emit("Where", is_first, site.constant(-1), one), shape)
    reshaped = site.emit("Reshape", site.input(0), without_zero)
    site.replace(site.emit("Expand", reshaped, site.emit("Sub", one, zeros)))


@down_from(15, "Shape")
def _shape_down(site: Site) -> None:
    start, end = site.attribute("start"), site.attribute("end", _END)
    if (start, end) == (0, _END):
        site.set(end=None)
        return
    site.replace(site.emit("Slice", site.emit("Shape", site.input(0)), site.constant([start]), site.constant([end])))


@up_to(10, "Slice")
def _slice_up(site: Site) -> None:
    lists = [site.attribute(name) for name in ("starts", "ends", "axes")]
    site.set(starts=None, ends=None, axes=None)
    site.set_inputs(site.input(0), *(None if items is None else site.constant(items) for items in lists))


@down_from(10, "Slice")
def _slice_down(site: Site) -> None:
    if site.input(4) and set(site.integers(4)) - {1}:
        raise Inexpressible("has steps other than 1, unknown before opset 10")
    site.set(starts=site.integers(1), ends=site.integers(2), axes=site.integers(3) if site.input(3) else None)
    site.set_inputs(site.input(0))


@down_from(11, "Slice")
def _slice_axes(site: Site) -> None:
    if site.input(3) and min(axes := site.integers(3), default=0) < 0:
        positive = site.constant([axis % site.rank(0) for axis in axes], site.dtype(3))
        site.set_inputs(*site.node.inputs[:3], positive, site.input(4))


@up_to(13, "Split")
def _split_to_input(site: Site) -> None:
    if sizes := site.attribute("split"):
        site.set_inputs(site.input(0), site.constant(sizes))
    site.set(split=None)


@down_from(13, "Split")
def _split_to_attribute(site: Site) -> None:
    if site.input(1) is None or site.known(1) is not None:
        site.set(split=site.integers(1) if site.input(1) and site.info(1).size else None)
        site.set_inputs(site.input(0))
        return
    ends, axis = site.emit("CumSum", site.input(1), site.constant(0)), site.constant([site.attribute("axis")])
    bounds = [site.constant([0])]
    bounds += [site.emit("Gather", ends, site.constant([part])) for part in range(len(site.node.outputs))]
    site.replace(*(site.emit("Slice", site.input(0), *bounds[at : at + 2], axis) for at in range(len(bounds) - 1)))


@up_to(18, "Split")
def _split_counted(site: Site) -> None:
    if site.input(1) is None:
        site.set(num_outputs=len(site.node.outputs))
        site.set_inputs(site.input(0))


@down_from(18, "Split")
def _split_uneven(site: Site) -> None:
    """`num_outputs` lets the last part be smaller. Before it, the parts were equal or their sizes were given."""
    count, axis, dims = len(site.node.outputs), site.attribute("axis"), site.info(0).dims
    site.set(num_outputs=None)
    if site.input(1) or count == 1:
        return
    if dims and isinstance(size := dims[axis], int):
        part = -(-size // count)
        sizes = site.constant([max(0, min(part, size - number * part)) for number in range(count)])
    else:
        total = site.emit("Gather", site.emit("Shape", site.input(0)), site.constant([axis]))
        parts = site.emit("Div", site.emit("Add", total, site.constant(count - 1)), site.constant(count))
        last = site.emit("Sub", total, site.emit("Mul", parts, site.constant(count - 1)))
        sizes = site.emit("Concat", *[parts] * (count - 1), last, axis=0)
    site.set_inputs(site.input(0), sizes)


@up_to(11, "Pad")
def _pad_up(site: Site) -> None:
    value = site.attribute("value")
    filling = site.constant(value, site.dtype(0)) if value else None
    site.set_inputs(site.input(0), site.constant(site.attribute("pads")), filling)
    site.set(pads=None, value=None)


@down_from(11, "Pad")
def _pad_down(site: Site) -> None:
    value = site.input(2) if site.attribute("mode") == "constant" else None
    known = site.contents(value)
    with np.errstate(over="ignore"):
        fits = known is not None and np.array_equal(known, known.astype(np.float32), equal_nan=True)
    if value is None or fits:
        site.set(pads=site.integers(1), value=None if known is None else float(known.item()))
        site.set_inputs(site.input(0))
        return
    # The attribute is a constant float32. Any other value is put in where a mask has been padded.
    data, pads = site.input(0), site.input(1)
    zeros = site.emit("ConstantOfShape", site.emit("Shape", data))
    is_padding = site.emit("Cast", site.emit("Pad", zeros, pads, site.constant(1, np.float32)), to=TensorProto.BOOL)
    site.replace(site.emit("Where", is_padding, value, site.emit("Pad", data, pads)))


@down_from(18, "Pad")
def _pad_every_axis(site: Site) -> None:
    if site.input(3) is None:
        return
    pads = per_axis(site, site.input(1), site.integers(3), [0] * 2 * site.rank(0))
    site.set_inputs(site.input(0), pads, site.input(2))


@down_from(19, "Pad")
def _pad_wrap(site: Site) -> None:
    if site.attribute("mode") != "wrap":
        return
    pads, data = site.integers(1), site.input(0)
    axes, dims = site.integers(3) if site.input(3) else range(len(pads) // 2), site.dims(0)

    def part(start: int, end: int, axis: int) -> Value:
        return site.emit("Slice", data, site.constant([start]), site.constant([end]), site.constant([axis]))

    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        size = dims[axis]
        if before or after:
            if not isinstance(size, int) or min(before, after) < 0 or max(before, after) > size:
                raise Inexpressible("has mode=wrap, unknown before opset 19, on an axis that may be too short to copy")
            data = site.emit("Concat", part(size - before, size, axis), data, part(0, after, axis), axis=axis)
    site.replace(data)


def per_axis(site: Site, value: Value | None, axes: list[int], defaults: list[int]) -> Value:
    """Spread a list for some axes of the first input over all its axes. Pads hold two such lists in a row."""
    rank, info = site.rank(0), site.conversion.info(value)
    places = [half + axis % rank for half in range(0, len(defaults), rank) for axis in axes]
    order = [len(defaults) + places.index(at) if at in places else at for at in range(len(defaults))]
    filler = np.array(defaults, elements.BY_ONNX[info.element or TensorProto.INT64].dtype())
    if (given := site.contents(value)) is not None:
        return site.constant(np.concatenate([filler, given])[order], filler.dtype)
    joined = site.emit("Concat", site.constant(filler, filler.dtype), value, axis=0)
    return site.emit("Gather", joined, site.constant(order))


@up_to(11, "Scatter")
def _scatter_up(site: Site) -> None:
    site.graph.set_operator(site.node, "ScatterElements")


@down_from(11, "ScatterElements")
def _scatter_down(site: Site) -> None:
    positive_axis(site)
    site.graph.set_operator(site.node, "Scatter")


@down_from(18, "ScatterElements", "ScatterND")
@down_from(29, "ScatterElements", "ScatterND")
def _scatter_reduction(site: Site) -> None:
    if (reduction := site.attribute("reduction")) in {18: ("max", "min"), 29: ("mean",)}[site.version]:
        raise Inexpressible(f"has reduction={reduction}, unknown before opset {site.version}")
    if site.version == 29 and site.op_type == "ScatterND" and (site.info(1).dims or ())[-1:] == (0,):
        raise Inexpressible("has empty index tuples, unknown before opset 29")


@up_to(11, "OneHot")
def _one_hot_up(site: Site) -> None:
    """Before opset 11 a negative index selects nothing. From then on it counts from the end."""
    if _may_be_negative(site):
        warn(
            f"a negative index in {quoted(site.node.proto.input[0])} still selects nothing, as OneHot's old opset "
            "defines; ONNX Runtime counted it from the end, so there it now gives another result"
        )
        indices, depth = _indices_and_depth(site)
        _set_indices(site, site.emit("Where", site.emit("Less", indices, site.constant(0)), depth, indices))


@down_from(11, "OneHot")
def _one_hot_down(site: Site) -> None:
    if (axis := site.attribute("axis")) < -1:
        site.set(axis=axis + site.rank(0) + 1)
    if _may_be_negative(site):
        (indices, depth), zero = _indices_and_depth(site), site.constant(0)
        wrapped = site.emit("Where", site.emit("Less", indices, zero), site.emit("Add", indices, depth), indices)
        # ONNX Runtime wraps in every opset, so an index that is still negative must not stay so.
        _set_indices(site, site.emit("Where", site.emit("Less", wrapped, zero), depth, wrapped))


def _may_be_negative(site: Site) -> bool:
    indices = site.input(0)
    assert indices is not None
    if indices.constant is not None:
        return any((piece < 0).any() for piece in site.conversion.doc.arrays(indices.constant))
    is_position = indices.producer is not None and indices.producer.is_op("ArgMax", "ArgMin")
    return not is_position and site.dtype(0).kind != "u"


def _indices_and_depth(site: Site) -> tuple[Value | None, Value]:
    indices, known = site.cast(site.input(0), TensorProto.INT64), site.known(1)
    if known is not None:
        return indices, site.constant(known.item())
    return indices, site.emit("Reshape", site.cast(site.input(1), TensorProto.INT64), site.constant([]))


def _set_indices(site: Site, indices: Value) -> None:
    """Runtimes have kernels for only some mixes of types, so the type stays if it can hold the depth."""
    element = site.element(0) if site.dtype(0).itemsize >= 4 else TensorProto.INT64
    site.set_inputs(site.cast(indices, element), *site.node.inputs[1:])


@down_from(14, "Trilu")
def _trilu(site: Site) -> None:
    """Keep the elements whose column minus row lies on the wanted side of `k`."""
    data, element = site.input(0), site.element(0)
    if element == TensorProto.STRING:
        raise Inexpressible("does not exist for strings before opset 14")
    known, shape = numbers((site.info(0).dims or ("",))[-2:]), site.emit("Shape", data)

    def positions(axis: int) -> Value:
        size = site.constant(known[axis]) if known else site.emit("Gather", shape, site.constant(axis))
        return site.emit("Range", site.constant(0), size, site.constant(1))

    diagonal = site.emit("Sub", positions(-1), site.emit_with_axes("Unsqueeze", positions(-2), [1]))
    k = site.input(1) or site.constant(0)
    is_cleared = site.emit("Less" if site.attribute("upper") else "Greater", diagonal, k)
    if element == TensorProto.BOOL:  # ONNX Runtime has no Where for these
        site.replace(site.emit("And", site.emit("Not", is_cleared), data))
        return
    site.replace(site.emit("Where", is_cleared, site.constant(0, site.dtype(0)), data))


@down_from(12, "Constant")
def _constant_as_tensor(site: Site) -> None:
    for entry in list(site.node.proto.attribute):
        if entry.name.startswith("value_"):
            values = site.attribute(entry.name)
            dtype = np.int64 if "int" in entry.name else np.float32 if "float" in entry.name else object
            site.set(**{entry.name: None}, value=site.conversion.doc.tensor("", np.array(values, dtype)))


@down_from(9, "Constant")
def _constant_as_weight(site: Site) -> None:
    """Before opset 9 a Constant holds floats alone."""
    value, scope = site.node.writes[0], site.node.scope
    if value.constant is not None and scope.graph and not elements.BY_ONNX[value.constant.data_type].is_float:
        tensor = TensorProto()
        tensor.CopyFrom(value.constant)
        tensor.name = value.name
        site.graph.set_weight(scope, tensor)
        site.graph.remove_nodes([site.node])
