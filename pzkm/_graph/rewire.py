"""Fresh names, and changes to a graph that follow every use of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto

from pzkm._core.errors import PzkmError, quoted
from pzkm._graph.index import Index, Node, Scope, Value

_M = TypeVar("_M", bound=Message)


class Names:
    """Hands out names that nothing in the model has, in any scope."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    @classmethod
    def of_values(cls, index: Index) -> Names:
        names = cls(name for scope in index.scopes for name in scope.values)
        names._taken.update(info.name for scope in index.scopes for info in scope.body.value_info)
        return names

    @classmethod
    def of_nodes(cls, index: Index) -> Names:
        return cls(node.proto.name for node in index.nodes())

    def fresh(self, stem: str | bytes) -> str:
        """Return `stem` if it is free, else `stem_1`, `stem_2`..., and reserve it."""
        name = stem = stem.decode("utf-8", "replace") if isinstance(stem, bytes) else stem
        while name in self._taken or not name:
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name


def assignable(name: str) -> str:
    """Return `name`, or refuse one that protobuf can read but not write."""
    if not isinstance(name, str):
        raise PzkmError(f"the name {quoted(name)} is not UTF-8, so it cannot be written elsewhere")
    return name


def clash(index: Index, scope: Scope, name: str) -> Value | None:
    """Return a tensor that stands in the way of defining `name` in `scope`: outside, in or inside it."""
    if outer := scope.lookup(name):
        return outer
    return next((s.values[name] for s in index.scopes if name in s.values and scope in s.outward()), None)


def rename(index: Index, value: Value, new: str) -> None:
    """Rename a tensor where it is defined, read, captured, returned, described and annotated.

    The caller makes sure that `new` is free (`Names`, `clash`). The index stays current.
    """
    old, scope = value.name, value.scope
    assignable(new)
    writers = scope.nodes if value.definitions > 1 else [value.producer] if value.producer else []
    for node in writers:
        for slot, output in enumerate(node.outputs):
            if output is value:
                node.proto.output[slot] = new
    for node in value.consumers:
        for slot, read in enumerate(node.inputs):
            if read is value:
                node.proto.input[slot] = new
    for node in (*writers, *value.consumers):
        for configuration in node.proto.device_configurations:
            for spec in configuration.sharding_spec:
                if spec.tensor_name == old:
                    spec.tensor_name = new
    for info in value.infos:
        info.name = new
    if value.initializer is not None:
        value.initializer.name = new
    if value.sparse is not None:
        value.sparse.values.name = new
    if isinstance(scope.body, FunctionProto):
        for names in (scope.body.input, scope.body.output):
            for slot, name in enumerate(names):
                if name == old:
                    names[slot] = new
    for place in index.annotations().get(value, ()):
        setattr(*place, new)
    if scope is index.main and index.model.training_info:
        _rename_in_training(index, old, new)
    del scope.values[old]
    scope.values[new] = value
    value.name = new


def _rename_in_training(index: Index, old: str, new: str) -> None:
    """A training step runs as a continuation of the main graph, and binds its initializers by name."""
    for training in index.model.training_info:
        for binding in (*training.initialization_binding, *training.update_binding):
            if binding.key == old:
                binding.key = new
        for binding in training.update_binding:
            if binding.value == old:
                binding.value = new
        if training.HasField("algorithm"):
            step = Index(type(index.model)(graph=training.algorithm))
            if (value := step.main.values.get(old)) and not value.defined:
                rename(step, value, new)
                training.algorithm.CopyFrom(step.model.graph)


def set_input(node: Node, slot: int, value: Value | None) -> None:
    """Make `node` read `value` at an existing input. Consumers stay current; `captures` do not."""
    old = node.inputs[slot]
    node.proto.input[slot] = assignable(value.name) if value else ""
    if value is not None and value not in node.inputs:
        value.consumers.append(node)
    node.inputs[slot] = value
    if old is not None and old not in node.inputs:
        old.consumers.remove(node)


def redirect(old: Value, new: Value) -> None:
    """Make every node that reads `old` read `new`, in subgraphs too. Outputs of scopes are left alone.

    Consumers stay current; `captures` do not.
    """
    name = assignable(new.name)
    readers, old.consumers = old.consumers, []
    for node in readers:
        if new not in node.inputs or new is old:
            new.consumers.append(node)
        for slot, read in enumerate(node.inputs):
            if read is old:
                node.inputs[slot] = new
                node.proto.input[slot] = name


def remove_where(items: RepeatedCompositeFieldContainer[_M], unwanted: Callable[[_M], bool]) -> int:
    """Remove items of a repeated field in linear time, without copying the rest. Returns how many."""
    held = list(items)  # keeps the wrappers, and so their ids, alive
    doomed = {id(item) for item in held if unwanted(item)}
    if doomed:
        items.sort(key=lambda item: id(item) in doomed)
        del items[len(held) - len(doomed) :]
    return len(doomed)


def remove_nodes(nodes: Iterable[Node]) -> None:
    """Take nodes out of the model, and nothing else. The index is stale afterwards."""
    by_scope: dict[Scope, set[int]] = {}
    for node in nodes:
        by_scope.setdefault(node.scope, set()).add(id(node.proto))
    for scope, ids in by_scope.items():
        remove_where(scope.body.node, lambda proto: id(proto) in ids)  # noqa: B023


def forget(scope: Scope, names: Collection[str]) -> None:
    """Drop the initializers, value_info and annotations of `names`. The index is stale afterwards."""
    body = scope.body
    remove_where(body.value_info, lambda info: info.name in names)
    if isinstance(body, GraphProto):
        remove_where(body.initializer, lambda tensor: tensor.name in names)
        remove_where(body.sparse_initializer, lambda sparse: sparse.values.name in names)
        remove_where(body.quantization_annotation, lambda annotation: annotation.tensor_name in names)
