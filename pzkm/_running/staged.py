"""Running a model a stage at a time, so that memory grows with neither its weights nor the number of inputs."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, overload

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, helper

from pzkm._core import elements
from pzkm._core.errors import PzkmError, errors_in_file, import_extra, quoted
from pzkm._graph.document import Document
from pzkm._graph.index import Index, Value
from pzkm._running import repeatable
from pzkm._running.feeds import Values
from pzkm._running.session import document_session, runtime_errors
from pzkm._running.stages import Schedule, Stage
from pzkm._running.store import TensorStore, size_of

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

#: About the most bytes of watched tensors that one stage gives for one set of inputs.
_WATCH_BUDGET = 48 * 2**20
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
    tensors are rounded as 16-bit hardware rounds them. `optimized` turns the runtime's graph optimiser on
    within each stage, for a model without float16. `rounds` is false for one that only stores weights in it.
    """

    def __init__(
        self,
        doc: Document,
        sets: Iterable[Values],
        watch: Collection[str] | None = None,
        *,
        optimized: bool = False,
        rounds: bool | None = None,
        keep_failures: bool = False,
        supply: Supply | None = None,
        what: str = "the model",
    ) -> None:
        self._doc, self._sets, self._watch = doc, sets, watch
        self._keep_failures, self._supply, self._what = keep_failures, supply, what
        self._rounds = repeatable.has_halves(doc) if rounds is None else rounds
        self._optimized = optimized and not self._rounds
        #: The type of each tensor that has entered or left a stage so far.
        self.types = {info.name: info.type for info in doc.proto.graph.input}
        #: With `keep_failures`, why the runtime refused a set. Such a set is left out from then on.
        self.failures: dict[int, PzkmError] = {}

    def __iter__(self) -> Iterator[Observation]:
        index = Index(self._doc.proto)
        main = index.main
        with TensorStore() as live:
            count, fed, largest = 0, set[str](), 1
            for values in self._sets:
                for name, value in values.items():
                    live[count, main.values[name]] = value
                    if self._watch is None or name in self._watch:
                        yield Observation(count, name, value)
                count, fed = count + 1, fed | values.keys()
            wanted = None if self._watch is None else [main.values[name] for name in self._watch]
            schedule = Schedule(index, wanted, fed)
            watched = {*schedule.activations, *main.outputs} if wanted is None else set(wanted)
            most = _FIRST_WATCHED
            while len(self.failures) < count and (stage := schedule.take(watched, most)):
                largest //= 2
                for observation in self._run_stage(stage, schedule, watched, live, count):
                    largest = max(largest, size_of(observation.value))
                    yield observation
                # Sizes are known only after a run, so stages grow slowly and shrink at once.
                most = max(1, min(2 * most, _MOST_WATCHED, _WATCH_BUDGET // max(largest, 1)))

    def _run_stage(
        self, stage: Stage, schedule: Schedule, watched: set[Value], live: TensorStore, count: int
    ) -> Iterator[Observation]:
        session = self._session(stage)
        for number in range(count):
            if number in self.failures:
                continue
            for value in stage.inputs:
                if (number, value) not in live:
                    live[number, value] = self._missing(number, value)
            try:
                results = self._run(session, stage, [live[number, value] for value in stage.inputs])
            except PzkmError as error:
                if not self._keep_failures:
                    raise
                self.failures[number] = error
                continue
            for value in stage.inputs:
                if not schedule.is_read_later(value):
                    live.discard((number, value))
            for value, result in zip(stage.outputs, results, strict=True):
                if schedule.is_read_later(value):
                    live[number, value] = result
                if value in watched:
                    yield Observation(number, value.name, result)

    def _missing(self, number: int, value: Value) -> Any:
        if value.initializer is not None:  # a default that another set overrides
            return self._doc.array(value.initializer)
        return None if value.defined or self._supply is None else self._supply.value(number, value.name)

    def _run(self, session: InferenceSession, stage: Stage, arrays: list[Any]) -> list[Any]:
        given = {}
        for value, array in zip(stage.inputs, arrays, strict=True):
            if (narrow := self._narrow(value)) is not None:
                given[value.name + _WIDE] = array.view(narrow.dtype()).astype(np.float32)
            elif array is not None:
                given[value.name] = array
        with errors_in_file(self._doc.path), runtime_errors(f"run {self._what}"):
            results = session.run(None, given)
        # Older runtimes return the items of a sequence or optional in the memory of an input, which is freed next.
        if not all(self.types[value.name].HasField("tensor_type") for value in (*stage.inputs, *stage.outputs)):
            results = copy.deepcopy(results)
        return [
            result if (narrow := self._narrow(value)) is None else result.astype(narrow.dtype())
            for value, result in zip(stage.outputs, results, strict=True)
        ]

    def _narrow(self, value: Value) -> elements.Element | None:
        """Return its element type if numpy lacks that, so that it enters and leaves a session as float32."""
        kind = self.types.get(value.name)
        element = None if kind is None else elements.BY_ONNX.get(kind.tensor_type.elem_type)
        return element if element and element.bits and not element.in_numpy else None

    def _session(self, stage: Stage) -> InferenceSession:
        """Load a stage. The runtime says what types it gives, and a narrow one calls for a second load."""
        session = self._load(self._model(stage))
        for value, port in zip(stage.outputs, session.get_outputs(), strict=True):
            self.types[value.name] = _parse_type(port.type)
        return self._load(self._model(stage)) if any(map(self._narrow, stage.outputs)) else session

    def _load(self, model: ModelProto) -> InferenceSession:
        runtime = import_extra("onnxruntime", "onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = 4  # errors arrive as exceptions, and its log would print names raw
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not self._optimized:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Packing copies each matrix. MatMulNBits needs it, to compute as it does in a plain session.
            if all(node.op_type != "MatMulNBits" for node in model.graph.node):
                options.add_session_config_entry("session.disable_prepacking", "1")
        try:
            return document_session(self._doc.with_proto(model), ["CPUExecutionProvider"], options)
        except PzkmError as error:
            error.args = (str(error).replace("cannot load the model", f"cannot load {self._what}", 1),)
            raise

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
