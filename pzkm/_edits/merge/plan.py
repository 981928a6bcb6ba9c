"""What flows between the models that are merged, and what is left as the whole's inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import NamedTuple

from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._graph.document import Document
from pzkm._graph.index import Value
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.types import elements_differ, shapes_differ

_OLD_OR_NEW = re.compile(
    r"(?i)(?<![a-z])(?:in(?:put|it|itial)?|out(?:put)?|prev|next|old|new|final|updated|past(?:_key_values)?|present)"
    r"(?![a-z])|(?<=^[hc])[0n]$|(?<=state)n$|[\W_]"
)


@dataclass(eq=False)
class Part:
    """One of the models. `doc` and `graph` are a copy in the common opset, which the merge changes."""

    label: str
    original: Document
    doc: Document
    graph: MutableGraph
    #: By the names that they had in the original.
    inputs: dict[str, Value] = field(init=False)
    outputs: dict[str, Value] = field(init=False)
    renamed: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.inputs = {value.name: value for value in self.graph.main.inputs}
        self.outputs = {value.name: value for value in self.graph.main.outputs}


class PartPort(NamedTuple):
    part: Part
    name: str
    is_input: bool

    @property
    def value(self) -> Value:
        return (self.part.inputs if self.is_input else self.part.outputs)[self.name]

    def __str__(self) -> str:
        return f"{'input' if self.is_input else 'output'} {quoted(self.name)} of {self.part.label}"


class MergePlan:
    """An input takes the output that `connect` gives it, or else one of its name, or else shares an input.

    A streaming model keeps its state to itself, unless its name is in `shared` or paired with itself.
    """

    def __init__(
        self, parts: Sequence[Part], connect: Iterable[tuple[str, str]], outputs: Sequence[str], shared: Iterable[str]
    ) -> None:
        self.parts = list(parts)
        #: For each input that is no longer one, the output or the other model's input that feeds it.
        self.feeds: dict[PartPort, PartPort] = {}
        self._needs: dict[Part, set[Part]] = {part: set() for part in parts}
        self._told_to_share = set(shared)
        for output, input in dict.fromkeys(connect):
            is_input_only = any(input in p.inputs for p in parts) and not any(input in p.outputs for p in parts)
            if output == input and is_input_only:
                self._told_to_share.add(input)
            else:
                self._connect(output, input)
        for later in (False, True):  # the order given wins, where outputs could flow either way
            for port in self._free_inputs():
                self._link(port, port.name, later)
        #: The parts in running order.
        self.order = _running_order(self.parts, self._needs)
        self.inputs: list[PartPort] = []
        for port in self._free_inputs(self.order):
            if first := next((other for other in self.inputs if self._shares(other, port)), None):
                self.feeds[port] = first
            else:
                self.inputs.append(port)
        self.outputs = self._outputs(outputs)

    def _free_inputs(self, parts: Sequence[Part] = ()) -> Iterator[PartPort]:
        ports = (PartPort(part, name, True) for part in parts or self.parts for name in part.inputs)
        return (port for port in ports if port not in self.feeds)

    def _connect(self, output: str, input: str) -> None:
        for name, side, known in (
            (output, "output", [name for part in self.parts for name in part.outputs]),
            (input, "input", [name for part in self.parts for name in part.inputs]),
        ):
            if name not in known:
                hint = suggest(name, known) or f"; there are {', '.join(map(quoted, list(dict.fromkeys(known))[:8]))}"
                raise PzkmError(f"no model has an {side} {quoted(name)}{hint}")
        ports = [port for port in self._free_inputs() if port.name == input]
        if not any([self._link(port, output, False) for port in ports]) and not any(  # noqa: C419
            self._link(port, output, True) for port in ports
        ):
            taken = next((source for port, source in self.feeds.items() if port.name == input), None)
            cause = f"it is fed by {taken} already" if taken else "a model would feed itself"
            raise PzkmError(f"cannot connect {quoted(output)} to {quoted(input)}: {cause}")

    def _link(self, port: PartPort, output: str, later: bool) -> bool:
        """Feed an input from the nearest model before or after its own that has the output."""
        place = self.parts.index(port.part)
        for part in self.parts[place + 1 :] if later else self.parts[:place][::-1]:
            if output in part.outputs and not self._depends(part, port.part):
                self.feeds[port] = PartPort(part, output, False)
                self._needs[port.part].add(part)
                return True
        return False

    def _depends(self, part: Part, other: Part) -> bool:
        needed = [part]
        for each in needed:
            needed += self._needs[each].difference(needed)
        return other in needed

    def _shares(self, one: PartPort, other: PartPort) -> bool:
        if not _can_share(one, other):
            return False
        is_chain = self._depends(other.part, one.part)
        return one.name in self._told_to_share or not all(self._is_state(port, is_chain) for port in (one, other))

    def _is_state(self, port: PartPort, by_type: bool) -> bool:
        """Whether the model returns this input's next value, beside its result, for its caller to feed back.

        Names tell, as `state` and `state_out` do. With `by_type`, so does an output for each input of its type.
        """
        part, kind = port.part, port.value.declared
        if len(part.inputs) < 2 or len(part.outputs) < 2:
            return False

        def alike(ports: Iterable[PartPort]) -> list[PartPort]:
            fitting = (each for each in ports if not elements_differ(each.value.declared, kind))
            return [each for each in fitting if not shapes_differ(each.value.declared, kind)]

        consumed = set(self.feeds.values())
        returned = [
            each for each in alike(PartPort(part, name, False) for name in part.outputs) if each not in consumed
        ]
        if any(_stem(each.name) == _stem(port.name) for each in returned):
            return True
        fed = {each for each, source in self.feeds.items() if not source.is_input}
        taken = set(alike(PartPort(part, name, True) for name in part.inputs)) - fed
        # One output is the result, and in the first stage one input is the data.
        is_first = not self._needs[part]
        return by_type and max(len(taken) - is_first, 1) <= min(len(returned), len(part.outputs) - 1)

    def shared(self) -> dict[PartPort, list[PartPort]]:
        """Return the inputs that several models read, each with the later models' inputs of its name."""
        found: dict[PartPort, list[PartPort]] = {}
        for port, source in self.feeds.items():
            if source.is_input:
                found.setdefault(source, []).append(port)
        return found

    def _outputs(self, names: Sequence[str]) -> list[PartPort]:
        ports = [PartPort(part, name, False) for part in self.order for name in part.outputs]
        if not names:
            consumed = set(self.feeds.values())
            return [port for port in ports if port not in consumed]
        last = {port.name: port for port in ports}
        if missing := [name for name in names if name not in last]:
            raise PzkmError(f"no model has an output {quoted(missing[0])}{suggest(missing[0], last)}")
        return [last[name] for name in dict.fromkeys(names)]

    def origin(self, port: PartPort) -> PartPort:
        """Follow connections, and outputs that only hand an input on, to where the tensor comes from."""
        while True:
            if port in self.feeds:
                port = self.feeds[port]
            elif not port.is_input and port.name in port.part.inputs:
                port = port._replace(is_input=True)
            else:
                return port


def _running_order(parts: list[Part], needs: dict[Part, set[Part]]) -> list[Part]:
    """Keep the given order as far as the connections allow."""
    sorter, order, ready = TopologicalSorter(needs), list[Part](), list[Part]()
    sorter.prepare()
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=parts.index)
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order


def _stem(name: str) -> str:
    """Return a state's name without the words that tell its old value from its new one."""
    return _OLD_OR_NEW.sub("", name).lower()


def _can_share(one: PartPort, other: PartPort) -> bool:
    """Whether the inputs have one name, and the same default or none."""
    if one.name != other.name:
        return False
    first, second = one.value.initializer, other.value.initializer
    if first is None or second is None:
        return first is second
    return (first.data_type, first.dims) == (second.data_type, second.dims) and (
        b"".join(one.part.doc.chunks(first)) == b"".join(other.part.doc.chunks(second))
    )
