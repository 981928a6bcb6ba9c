"""Cutting the main graph into stages, each a small model with only the weights that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pzkm._graph.document import Document
from pzkm._graph.index import Index, Node, Value
from pzkm._graph.order import running_order, upstream
from pzkm._graph.randomness import takes_seed
from pzkm._graph.shapes import Shapes

#: A stage ends before its weights exceed this many bytes, counted as float32, which is what they may expand to.
WEIGHT_BUDGET = 32 * 2**20
#: About the most bytes of watched tensors that one stage gives for one set of inputs.
WATCH_BUDGET = 48 * 2**20

#: The bytes of a tensor, by name, where they are known before a run.
Sizes = Callable[[str], int | None]


def size_estimates(doc: Document, index: Index, sets: Iterable[Mapping[str, Sequence[int]]]) -> Sizes:
    """Take the shapes of each set of inputs, and go by the largest."""
    largest = max(sets, key=lambda shapes: sum(map(math.prod, shapes.values())), default={})
    shapes, values = Shapes(doc, index, largest), index.main.values
    return lambda name: shapes[values.get(name)].nbytes


@dataclass
class Stage:
    nodes: list[Node] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    weight_bytes: int = 0
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


class Schedule:
    """The nodes that compute `wanted` (by default the outputs), handed out in stages.

    What is computed from weights alone, such as a dequantized matrix, counts as a weight: each stage that
    reads it computes it anew, and it is never held between stages.
    """

    def __init__(self, index: Index, wanted: Iterable[Value] | None = None, fed: Container[str] = ()) -> None:
        main = index.main
        self._wanted = dict.fromkeys(main.outputs if wanted is None else wanted)
        needed, _ = upstream(self._wanted)
        self._constants = {value for value in main.values.values() if value.is_weight and value.name not in fed}
        #: The nodes that depend on an input or on chance, in running order.
        self.steps: list[Node] = []
        for node in running_order(main):
            if node in needed:
                is_plain = not (node.subgraphs or takes_seed(node) or index.callee(node))
                if is_plain and self._constants.issuperset(node.reads):
                    self._constants.update(node.writes)
                else:
                    self.steps.append(node)
        self._last_reader = {value: place for place, node in enumerate(self.steps) for value in node.reads}
        self._position = 0
        self._wanted_constants = [value for value in self._wanted if value in self._constants]

    @property
    def activations(self) -> list[Value]:
        """The tensors that the steps compute and that something reads, in running order."""
        return [v for node in self.steps for v in node.writes if v in self._last_reader or v in self._wanted]

    def is_constant(self, value: Value) -> bool:
        return value in self._constants

    def is_read_later(self, value: Value) -> bool:
        """Whether a stage that has not been taken yet reads it."""
        return self._last_reader.get(value, -1) >= self._position

    def take(self, watched: Collection[Value], most_watched: int, sizes: Sizes) -> Stage | None:
        """Return the next stage, which gives at most about `most_watched` of `watched`, or `None` at the end."""
        stage, held = Stage(), set[Value]()
        start, watching, watched_bytes = self._position, 0, 0
        while self._position < len(self.steps) and watching < most_watched:
            node = self.steps[self._position]
            watched_bytes += sum(sizes(value.name) or 0 for value in node.writes if value in watched)
            if watching and watched_bytes > WATCH_BUDGET:
                break
            if not self._add_constants(stage, node.reads, held, force=self._position == start):
                break
            stage.inputs += dict.fromkeys(value for value in node.reads if value not in held)
            stage.nodes.append(node)
            held.update(node.reads, node.writes)
            watching += sum(value in watched for value in node.writes)
            self._position += 1
        written = (value for node in self.steps[start : self._position] for value in node.writes)
        stage.outputs = [value for value in written if value in watched or self.is_read_later(value)]
        if self._position == len(self.steps):
            self._add_constants(stage, self._wanted_constants, held, force=True)
            stage.outputs += self._wanted_constants
            self._wanted_constants = []
        return stage if stage.outputs else None

    def _add_constants(self, stage: Stage, values: list[Value], held: set[Value], force: bool) -> bool:
        """Add the constants among `values` to the stage with all that computes them, if they fit the budget."""
        missing = [value for value in values if value in self._constants and value not in held]
        if not missing:
            return True
        _, met = upstream(missing, stop=held)
        met = [value for value in met if value not in held]
        tensors = (value.initializer or value.constant for value in met)
        size = sum(4 * math.prod(tensor.dims) for tensor in tensors if tensor is not None)
        if not force and stage.weight_bytes and stage.weight_bytes + size > WEIGHT_BUDGET:
            return False
        nodes = list(dict.fromkeys(value.producer for value in reversed(met) if value.producer))
        stage.nodes += nodes  # ONNX Runtime sorts the main graph itself
        stage.weights += (value for value in met if value.is_weight)
        stage.weight_bytes += size
        held.update(met, *(node.writes for node in nodes))
        return True
