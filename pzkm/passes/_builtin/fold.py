"""Constant folding, of whole tensors and of the known parts of shapes."""

from __future__ import annotations

import copy
import math

import numpy as np
import onnx
from onnx import TensorProto

from pzkm._core import elements
from pzkm._core.arrays import Array
from pzkm._core.traits import Trait, ops_with
from pzkm._graph.index import Node, Value
from pzkm._graph.operators import operator
from pzkm._graph.protos import inherit_notes
from pzkm._graph.shapes import TensorInfo, numbers
from pzkm._graph.types import schema_name
from pzkm.passes._builtin.chains import fixed_target
from pzkm.passes._engine.sweep import Rewrite, RewriteContext
from pzkm.passes._engine.workspace import MOST_BYTES_READ

# Operators that are repeatable, and that the reference evaluator computes as runtimes do, in any opset.
# Missing on purpose: random ones, quantization, and those with ties or rounding rules, such as Resize.
_FOLDED = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Clip Compress Concat ConstantOfShape Cos Cosh CumSum DepthToSpace Div Einsum Elu
    Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm Greater
    GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log LogSoftmax
    MatMul Max Mean Min Mod Mul Neg NonZero Not OneHot Or Pad Pow Range Reciprocal ReduceL1 ReduceL2
    ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Round
    ScatterElements ScatterND Shape Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth
    Split Sqrt Squeeze Sub Sum Tan Tanh Tile Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
# Older evaluators get some uses of these wrong, such as an index of OneHot that is out of range.
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    _FOLDED -= {"Elu", "GatherElements", "Gemm", "Mod", "OneHot", "ScatterElements", "ScatterND", "Shape", "Softplus"}
_HALVES = frozenset({TensorProto.FLOAT16, TensorProto.BFLOAT16})
_PLAIN_ELEMENTS = _HALVES | {
    elements.BY_NAME[name].onnx
    for name in ("bool", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))
}
_EXACT = ops_with(Trait.DATA_MOVEMENT) - {"Expand", "Tile"}
# Where integers overflow in these, numpy wraps around and runtimes may not.
_SATURATING = frozenset({"Pow", "ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"})
# The output of these has no size before they have run, but at most a few times that of their input.
_SIZED_BY_VALUES = frozenset({"NonZero", "Compress"})
_NAN_DEPENDENT = frozenset({"ArgMax", "ArgMin", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "Relu", "Sign"})


def fold(work: RewriteContext, node: Node) -> None:
    op = work.op(node)
    if not op or node.subgraphs:
        return
    outputs = node.writes
    if op == "Constant":
        if not work.is_kept(outputs[0]) and (tensor := work.constant(outputs[0])) is not None:
            replace_by_constants(work, node, [tensor])
        return
    infos = [work.shapes[value] for value in outputs]
    if op == "Identity" and work.is_kept(outputs[0]) and work.constant(node.inputs[0]) is not None:
        return
    if not outputs or not all(can_hold(work, *pair) for pair in zip(outputs, infos, strict=True)):
        return
    if op in ops_with(Trait.RESHAPING) and (reshaped := _reshaped_reference(work, node, infos[0])) is not None:
        replace_by_constants(work, node, [reshaped])
        return
    arrays = _from_items(infos)
    if arrays is None and op in _FOLDED and has_constant_inputs(work, node):
        arrays = _evaluate(work, node, infos)
    if arrays is not None:
        tensors = [work.doc.tensor("", array) for array in arrays]
        # A weight that was only transposed or cast is still the weight that its notes describe.
        if (source := work.constant(node.input(0))) is not None:
            inherit_notes(tensors[0], source)
        replace_by_constants(work, node, tensors)
    elif op == "Reshape":
        _fix_target(work, node)
    elif op == "CastLike" and work.constant(node.inputs[0]) is not None:
        options = {entry.name: node.attribute(entry.name) for entry in node.proto.attribute}
        work.become(node, "Cast", node.inputs[:1], to=infos[0].element, **options)


def _reshaped_reference(work: RewriteContext, node: Node, info: TensorInfo) -> TensorProto | None:
    """Return a weight under the node's output shape, without reading it."""
    source, dims = work.constant(node.inputs[0]), numbers(info.dims)
    if source is None or dims is None or not work.doc.is_reference(source):
        return None
    if info.size != math.prod(source.dims) or not work.affords(work.doc.nbytes(source), node):
        return None
    tensor = copy.deepcopy(source)
    tensor.dims[:] = dims
    return tensor


def has_constant_inputs(work: RewriteContext, node: Node) -> bool:
    return all(value is None or work.constant(value) is not None for value in node.inputs)


def can_hold(work: RewriteContext, value: Value, info: TensorInfo) -> bool:
    """Whether the value can be stored. An output needs a Constant node, which once took only floats."""
    if info.element not in _PLAIN_ELEMENTS:
        return False
    if not work.is_kept(value):
        return True
    constant = operator("Constant", "", work.opset())
    return constant is not None and schema_name(info.type_proto()) in constant.outputs[0].allowed


def _from_items(infos: list[TensorInfo]) -> list[Array] | None:
    arrays = []
    for info in infos:
        if (items := numbers(info.items)) is None:
            return None
        arrays.append(np.array(items, _dtype(info)).reshape(numbers(info.dims) or ()))
    return arrays


def _dtype(info: TensorInfo) -> np.dtype[np.generic]:
    return np.dtype(elements.BY_ONNX[info.element].dtype())


def _bytes(infos: list[TensorInfo]) -> int | None:
    if not all(info.size is not None and info.element in _PLAIN_ELEMENTS for info in infos):
        return None
    return sum((info.size or 0) * _dtype(info).itemsize for info in infos)


def _evaluate(work: RewriteContext, node: Node, infos: list[TensorInfo]) -> list[Array] | None:
    op, given = node.proto.op_type, [work.shapes[value] for value in filter(None, node.inputs)]
    size, read = _bytes(infos), _bytes(given)
    if read is None or read > MOST_BYTES_READ or not _is_portable(work, node, given):
        return None
    if size is None:
        if op not in _SIZED_BY_VALUES or read > 4096:
            return None
    elif not (work.affords(size, node) or _affords_together(work, node)):
        return None
    inputs = [work.array(value) for value in node.inputs]
    if op in _NAN_DEPENDENT and any(array is not None and (array != array).any() for array in inputs):
        return None
    if op in _SATURATING and _dtype(given[0]).kind in "iu" and _may_overflow(work, node, inputs):
        return None
    widen = given[0].element in _HALVES and op not in _EXACT
    if widen:
        half = _dtype(given[0])
        inputs = [a.astype(np.float32) if a is not None and a.dtype == half else a for a in inputs]
    arrays = work.shapes.evaluate(node, inputs)
    if arrays is None or len(arrays) != len(infos):
        return None
    for place, (array, info) in enumerate(zip(arrays, infos, strict=True)):
        if widen and info.element in _HALVES:
            with np.errstate(over="ignore"):
                arrays[place] = array.astype(_dtype(info))
            # A runtime may keep a whole chain of 16-bit operators in float32, so rounding here could lose more.
            if not np.array_equal(arrays[place].astype(array.dtype), array):
                return None
        if arrays[place].dtype != _dtype(info) or numbers(info.dims) not in (None, array.shape):
            return None
    return arrays if size is not None or work.affords(sum(a.nbytes for a in arrays), node) else None


def _may_overflow(work: RewriteContext, node: Node, inputs: list[Array | None]) -> bool:
    assert inputs[0] is not None
    results = work.shapes.evaluate(node, [inputs[0].astype(np.float64), *inputs[1:]])
    return results is None or not (np.abs(results[0]) <= min(np.iinfo(inputs[0].dtype).max, 2**53)).all()


def _is_portable(work: RewriteContext, node: Node, given: list[TensorInfo]) -> bool:
    """Whether the reference evaluator follows the specification, and runtimes, for this use."""
    op, first = node.proto.op_type, given[0]
    rank, is_float = len(first.dims or ()), _dtype(first).kind not in "iub"
    if op in ("Softmax", "LogSoftmax") and work.opset() < 13:  # these flattened from `axis` on
        return node.attribute("axis", 1 if rank == 2 else None) in (-1, rank - 1)
    if op.startswith("Reduce") and first.size == 0:
        return False
    if op in ("ReduceMean", "ReduceL2", "ReduceLogSum", "Mean", "Gemm"):
        return is_float
    if op in ("Erf", "Gelu"):  # the evaluator works in float32
        return is_float and first.element != TensorProto.DOUBLE
    if op == "Pow":
        return is_float or given[1].element == first.element
    if op == "Pad":
        pads = work.shapes.integers(node, 1, "pads")
        return pads is not None and min(pads, default=0) >= 0 and node.attribute("mode") in (None, b"constant")
    if op == "NonZero":
        return rank > 0
    return True


def _affords_together(work: RewriteContext, node: Node) -> bool:
    """Whether the node is one of a few that cut up a weight, and their parts are no larger than it."""
    readers = node.inputs[0].consumers if node.inputs[0] is not None else {}
    if not 1 < len(readers) <= 16:
        return False
    if not all(work.op(reader) in ("Slice", "Gather") and has_constant_inputs(work, reader) for reader in readers):
        return False
    for reader in readers:
        work.shapes.visit(reader)
    size = _bytes([work.shapes[reader.outputs[0]] for reader in readers])
    return size is not None and work.affords(size, *readers)


def replace_by_constants(work: RewriteContext, node: Node, tensors: list[TensorProto]) -> None:
    """Make the node's outputs the given constants."""
    for value, tensor in zip(node.writes, tensors, strict=True):
        inherit_notes(tensor, node.proto)
        if work.is_kept(value):
            # Not every runtime accepts an initializer as the output of a graph.
            work.emit(node, "Constant", [], [value.name], value=tensor)
        else:
            weight = copy.copy(tensor)
            weight.name = value.name
            work.set_weight(node.scope, weight)
    outputs = node.writes
    work.remove(node)
    for value in outputs:
        work.shapes.forget(value)
    work.remove_unused(outputs)


def _fix_target(work: RewriteContext, node: Node) -> None:
    """Give a Reshape whose target is computed from its input's shape a constant one."""
    data, target = node.inputs[0], node.input(1)
    if target is None or work.constant(target) is not None:
        return
    terms, dims = work.shapes[target].items, work.shapes[data].dims
    if terms is None or (node.attribute("allowzero") and 0 in terms):
        return
    if (fixed := fixed_target(terms, dims)) is not None:
        shape = work.new_constant(node.scope, f"{target.name}_fixed", np.array(fixed, np.int64))
        work.become(node, "Reshape", [data, shape])


FOLD_CONSTANTS = Rewrite("Compute what is known before the model runs, partly known shapes included.", fold)
