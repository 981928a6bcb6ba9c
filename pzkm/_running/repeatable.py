"""Changes to a copy of a model that make its run comparable with another: equal seeds, and true 16-bit rounding."""

from __future__ import annotations

import zlib

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TensorProto, helper

from pzkm._core.traits import Trait, ops_with
from pzkm._graph.document import Document, all_tensors
from pzkm._graph.index import Index, Node, bodies
from pzkm._graph.operators import operator_of
from pzkm._graph.randomness import takes_seed

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# These compute nothing to round, or give what ONNX Runtime's Identity does not take.
_NOT_ROUNDED = frozenset(
    {"Constant", "Shape", "Identity", "QuantizeLinear", "If", "Loop", "Scan", "ZipMap", "Optional"}
    | {"OptionalGetElement", "SplitToSequence", "SequenceConstruct", "SequenceEmpty", "SequenceErase"}
    | {"SequenceInsert", "SequenceMap"}
)


def uses_16bit_floats(doc: Document) -> bool:
    """Whether the model stores or computes anything in 16 bits, where the order of two roundings already shows."""
    casts = (_cast_type(node) for body in bodies(doc.proto) for node in body.node)
    inputs = (info.type.tensor_type.elem_type for info in doc.proto.graph.input)
    return any(code in _HALVES for code in (*inputs, *casts, *(t.data_type for t in all_tensors(doc.proto))))


def computes_in_16bits(doc: Document) -> bool:
    """Whether it does more with them than to store weights that it casts to a wider type."""
    nodes = [node for body in bodies(doc.proto) for node in body.node]
    halves = {info.name for info in doc.proto.graph.input if info.type.tensor_type.elem_type in _HALVES}
    if halves or any(_cast_type(node) in _HALVES for node in nodes):
        return True
    halves = {tensor.name for tensor in all_tensors(doc.proto) if tensor.data_type in _HALVES}
    for node in nodes if halves else ():
        if node.op_type == "Constant" and any(entry.t.data_type in _HALVES for entry in node.attribute):
            halves.update(node.output)
        elif node.op_type != "Cast" and not halves.isdisjoint(node.input):
            if node.op_type not in ops_with(Trait.DATA_MOVEMENT):
                return True
            halves.update(node.output)
    return False


def _cast_type(node: NodeProto) -> int | None:
    return next((entry.i for entry in node.attribute if entry.name == "to"), None) if node.op_type == "Cast" else None


def with_equal_seeds(*docs: Document) -> list[Document]:
    """Return the models, copied where needed, with random operators that draw the same numbers in each."""
    if not any(_unseeded(doc) for doc in docs):
        return list(docs)
    copies = [doc.copy() for doc in docs]
    nodes = [_unseeded(doc) for doc in copies]
    names = [{node.proto.output[0] for node in side} for side in nodes]
    for node in (node for side in nodes for node in side):
        name, operator = node.proto.output[0], operator_of(node)
        assert operator is not None
        # A node whose output was renamed cannot be matched with its old self, so all those share a seed.
        seed = zlib.crc32(repr(name).encode()) % 2**20 if all(name in side for side in names) else 0
        is_float = operator.attributes["seed"] == AttributeProto.FLOAT
        node.proto.attribute.append(helper.make_attribute("seed", float(seed) if is_float else seed))
    return copies


def _unseeded(doc: Document) -> list[Node]:
    return [
        node
        for node in Index(doc.proto).nodes()
        if takes_seed(node) and node.outputs and all(entry.name != "seed" for entry in node.proto.attribute)
    ]


def drop_repeated_node_names(model: ModelProto) -> None:
    """ONNX Runtime refuses two nodes of one name, which does not bear on what they compute."""
    for body in bodies(model):
        seen = set()
        for node in body.node:
            if node.name in seen:
                node.ClearField("name")
            seen.add(node.name)


def round_after_each_node(model: ModelProto) -> None:
    """Make ONNX Runtime's CPU provider round every float16 tensor, as 16-bit hardware does.

    It computes most float16 operators in float32, and drops the Casts between them, so nothing overflows.
    Identity has a true float16 kernel, and so keeps those Casts. It takes two in a row: the provider moves
    a lone float16 node to float32 as well. The graph optimiser must be off.
    """
    calls = {(function.domain, function.name) for function in model.functions}
    for body in bodies(model):
        holder = body if isinstance(body, FunctionProto) else model
        if all(entry.domain not in ("", "ai.onnx") for entry in holder.opset_import):
            holder.opset_import.add(domain="", version=14)
        for position, node in reversed(list(enumerate(body.node))):
            is_call = (node.domain, node.op_type) in calls
            if is_call or node.op_type in _NOT_ROUNDED or _cast_type(node) not in (None, *_HALVES):
                continue
            for slot, name in enumerate(node.output):
                if name:
                    computed, rounded = f"{name}/pzkm_computed", f"{name}/pzkm_rounded"
                    node.output[slot] = computed
                    body.node.insert(position + 1, helper.make_node("Identity", [computed], [rounded]))
                    body.node.insert(position + 2, helper.make_node("Identity", [rounded], [name]))
