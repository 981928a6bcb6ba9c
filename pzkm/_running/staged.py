"""Running a model a stage at a time, so that memory grows with neither its weights nor the number of inputs."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, NamedTuple, Protocol, overload

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper

from pzkm._core import elements
from pzkm._core.arrays import element_of
from pzkm._core.errors import PzkmError, errors_in_file, quoted
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Value
from pzkm._running import repeatable
from pzkm._running.engines import Settings
from pzkm._running.feeds import Values, shapes_of
from pzkm._running.runtime import CPU, Runtime, RuntimeRefusal, Session, naming_set
from pzkm._running.stages import WATCH_BUDGET, Schedule, Sizes, Stage, size_estimates
from pzkm._running.store import TensorStore, size_of

_FIRST_WATCHED, _MOST_WATCHED = 16, 512
_WIDE = "/pzkm_float32"


class Observation(NamedTuple):
    #: Which set of inputs.
    number: int
    name: str
    value: Any


class Supply(Protocol):
    """Gives, when a stage first needs them, the tensors that a graph reads but does not define."""

    def value(self, number: int, name: str) -> Any: ...
    def type(self, name: str) -> TypeProto: ...


class StagedRun:
    """Iterating runs the model on every set of inputs, and yields the watched tensors of its main graph.

    Each stage is loaded once and run on all the sets, so tensors arrive stage by stage, and set by set within
    a stage. `watch` holds names; by default the inputs and all that depends on them are watched. Float16
    tensors are rounded as 16-bit hardware rounds them, unless `optimized` turns the runtime's graph optimiser on
    within each stage.
    `sizes` gives the bytes to expect of a tensor, where the model's own shapes would not tell.
    """

    def __init__(
        self,
        doc: Document,
        sets: Iterable[Values],
        watch: Collection[str] | None = None,
        *,
        optimized: bool = False,
        keep_failures: bool = False,
        supply: Supply | None = None,
        sizes: Sizes | None = None,
        runtime: Runtime = CPU,
        what: str = "the model",
    ) -> None:
        self._doc, self._sets, self._watch, self._sizes, self._runtime = doc, sets, watch, sizes, runtime
        self._keep_failures, self._supply, self._what = keep_failures, supply, what
        self._optimized, self._rounds = optimized, not optimized and repeatable.computes_in_16bits(doc)
        #: The type of each tensor that has entered or left a stage so far.
        self.types = {info.name: info.type for info in doc.proto.graph.input}
        #: With `keep_failures`, why the runtime refused a set. Such a set is left out from then on.
        self.failures: dict[int, PzkmError] = {}
        #: The sets' files, for an error to name.
        self.set_names: Sequence[str | None] = ()

    def __iter__(self) -> Generator[Observation, None, None]:
        index = Index(self._doc.proto)
        main = index.main
        with TensorStore() as live:
            count, fed, largest, shapes = 0, set[str](), 1, list[dict[str, list[int]]]()
            for values in self._sets:
                for name, value in values.items():
                    live[count, main.values[name]] = value
                    if self._watch is None or name in self._watch:
                        yield Observation(count, name, value)
                count, fed = count + 1, fed | values.keys()
                shapes.append(shapes_of(values))
            values = value = {}
            wanted = None if self._watch is None else [main.values[name] for name in self._watch]
            schedule = Schedule(index, wanted, fed)
            watched = {*schedule.activations, *main.outputs} if wanted is None else set(wanted)
            # The outputs are there at the end of any run, so only other tensors need a budget.
            only_outputs = watched.issubset(main.outputs)
            sizes = self._sizes or (dict[str, int]().get if only_outputs else size_estimates(self._doc, index, shapes))
            most = _FIRST_WATCHED
            while len(self.failures) < count and (stage := schedule.take(watched, most, sizes)):
                largest //= 2
                for observation in self._run_stage(stage, schedule, watched, live, count):
                    largest = max(largest, size_of(observation.value))
                    yield observation
                    del observation
                # Some sizes are known only after a run, so stages grow slowly and shrink at once.
                most = max(1, min(2 * most, _MOST_WATCHED, WATCH_BUDGET // max(largest, 1)))

    def _run_stage(
        self, stage: Stage, schedule: Schedule, watched: set[Value], live: TensorStore, count: int
    ) -> Iterator[Observation]:
        with self._session(stage) as session:
            for number in range(count):
                if number in self.failures:
                    continue
                for value in stage.inputs:
                    if (number, value) not in live:
                        live[number, value] = self._missing(number, value)
                try:
                    with naming_set(self.set_names, number):
                        results = self._run(session, stage, live, number)
                except RuntimeRefusal as error:
                    if not self._keep_failures:
                        raise
                    self.failures[number] = error
                    continue
                for value in stage.inputs:
                    if not schedule.is_read_later(value):
                        live.discard((number, value))
                for value in stage.outputs:
                    if schedule.is_read_later(value):
                        live[number, value] = results[value]
                    if value in watched:
                        yield Observation(number, value.name, results.pop(value))
                del results

    def _missing(self, number: int, value: Value) -> Any:
        if value.initializer is not None:  # a default that another set overrides
            return self._doc.array(value.initializer)
        return None if value.defined or self._supply is None else self._supply.value(number, value.name)

    def _run(self, session: Session, stage: Stage, live: TensorStore, number: int) -> dict[Value, Any]:
        given = {}
        for value in stage.inputs:
            if (narrow := self._narrow(value)) is not None:
                given[value.name + _WIDE] = live[number, value].view(narrow.dtype()).astype(np.float32)
            else:
                given[value.name] = live.to_send((number, value))
        results = dict(zip(stage.outputs, session.run(None, given), strict=True))
        for value, result in results.items():
            if value.name not in self.types:  # only ONNX Runtime says beforehand
                self.types[value.name] = _type_of(result)
            elif (narrow := self._narrow(value)) is not None:
                results[value] = result.astype(narrow.dtype())
        return results

    def _narrow(self, value: Value) -> elements.Element | None:
        """Return its element type if numpy lacks that, so that it enters and leaves a session as float32."""
        kind = self.types.get(value.name)
        element = None if kind is None else elements.BY_ONNX.get(kind.tensor_type.elem_type)
        return element if element and element.bits and not element.in_numpy else None

    @contextmanager
    def _session(self, stage: Stage) -> Iterator[Session]:
        """Load a stage. The runtime says what types it gives, and a narrow one calls for a second load."""
        with self._load(stage) as session:
            for value, port in zip(stage.outputs, session.ports.outputs, strict=True):
                if port.type:
                    self.types[value.name] = _parse_type(port.type)
            if not any(map(self._narrow, stage.outputs)):
                yield session
                return
        with self._load(stage) as session:
            yield session

    def _load(self, stage: Stage) -> AbstractContextManager[Session]:
        model = self._model(stage)
        # MatMulNBits needs its weights packed, to compute as it does in a plain session.
        packing = self._optimized or any(node.op_type == "MatMulNBits" for node in model.graph.node)
        settings = Settings(optimized=self._optimized, packing=packing, brief=True)
        return self._runtime.load(self._doc.with_proto(model).skeleton(), settings, what=self._what)

    def _model(self, stage: Stage) -> ModelProto:
        source = self._doc.proto
        model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
        model.functions.extend(source.functions)
        graph = model.graph
        graph.name = "stage"
        graph.node.extend(node.proto for node in stage.nodes)
        graph.initializer.extend(value.initializer for value in stage.weights if value.initializer is not None)
        graph.sparse_initializer.extend(value.sparse for value in stage.weights if value.sparse is not None)
        # The runtime cannot infer the types that every operator gives. Declared shapes are only hints.
        for value in (value for node in stage.nodes for value in node.writes):
            if (declared := value.declared) is not None and declared.tensor_type.elem_type:
                graph.value_info.add(name=value.name).type.tensor_type.elem_type = declared.tensor_type.elem_type
        repeatable.drop_repeated_node_names(model)
        if self._rounds:
            repeatable.round_after_each_node(model)
        self._declare_ports(graph, stage)
        return model

    def _declare_ports(self, graph: GraphProto, stage: Stage) -> None:
        for value in stage.inputs:
            if not value.defined and self._supply is not None:
                self.types[value.name] = self._supply.type(value.name)
            if value.name not in self.types:
                with errors_in_file(self._doc.path):
                    raise PzkmError(f"{self._what} reads tensor {quoted(value.name)} before anything computes it")
            if (narrow := self._narrow(value)) is None:
                info = graph.input.add(name=value.name, type=self.types[value.name])
                # The runtime shares buffers between sizes of one name, and keeps a name across opset 10's Slice.
                for dim in info.type.tensor_type.shape.dim:
                    dim.ClearField("dim_param")
            else:
                graph.input.append(helper.make_tensor_value_info(value.name + _WIDE, TensorProto.FLOAT, None))
                graph.node.append(helper.make_node("Cast", [value.name + _WIDE], [value.name], to=narrow.onnx))
        for value in stage.outputs:
            name = value.name
            if self._narrow(value) is not None:
                name += _WIDE
                graph.node.append(helper.make_node("Cast", [value.name], [name], to=TensorProto.FLOAT))
            graph.output.add(name=name)


def _type_of(result: Any) -> TypeProto:
    if isinstance(result, list):
        return helper.make_sequence_type_proto(_type_of(result[0] if result else np.zeros(0, np.float32)))
    return helper.make_tensor_type_proto(element_of(np.asarray(result)).onnx, None)


def _parse_type(text: str) -> TypeProto:
    """Return the type that the runtime spells as `seq(map(string,tensor(float)))`."""
    kind, _, inner = text.removesuffix(")").partition("(")
    match kind:
        case "seq":
            return helper.make_sequence_type_proto(_parse_type(inner))
        case "optional":
            return helper.make_optional_type_proto(_parse_type(inner))
        case "map":
            key, _, value = inner.partition(",")
            return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _parse_type(value))
    return helper.make_tensor_type_proto(TensorProto.DataType.Value((inner or kind).upper()), None)


@overload
def run_outputs(
    doc: Document, sets: Iterable[Values], *, keep_failures: Literal[True], what: str = ...
) -> list[Values | PzkmError]: ...
@overload
def run_outputs(doc: Document, sets: Iterable[Values], *, optimized: bool = ..., what: str = ...) -> list[Values]: ...
def run_outputs(doc: Document, sets: Iterable[Values], **options: Any) -> list[Any]:
    """Return the outputs for each set of inputs, or with `keep_failures` the runtime's refusal of that set."""
    names = [info.name for info in doc.proto.graph.output]
    results: list[Values] = []

    def counted() -> Iterator[Values]:
        for values in sets:
            results.append(dict.fromkeys(names))
            yield values

    run = StagedRun(doc, counted(), names, **options)
    for number, name, value in run:
        results[number][name] = value
    return [run.failures.get(number, outputs) for number, outputs in enumerate(results)]
