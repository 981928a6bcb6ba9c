"""The runtime in which pzkm runs models. Each session has a process of its own, so that every run can be ended."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

from pzkm._core import elements
from pzkm._core.atomic import writing
from pzkm._core.errors import PzkmError, errors_in_file, import_extra, option, printable, quoted
from pzkm._running import mapping, processes
from pzkm._running.engines import CPU_PROVIDER, MODEL_FILE, Provider, Settings, short_name
from pzkm._running.ports import Port, Ports
from pzkm.converters.onnx.skeleton import Skeleton

Providers = Sequence[Provider]

#: How long a run on made-up inputs may take. Nothing says that a model ends on them.
MADE_UP_SECONDS = 30.0
# A load may take that long, and a second more for so many bytes of graph and of weights.
_GRAPH_BYTES_A_SECOND, _WEIGHT_BYTES_A_SECOND = 2**14, 2**24
_TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "reference": "ONNX's reference evaluator"}
# The runtime holds inline weights three times, so more than this go to a temporary file.
_MOST_INLINE_BYTES = 2**20
_DEFAULTS = Settings()


class RuntimeRefusal(PzkmError):
    """A runtime does not load or run a model, or crashes on it."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        #: The message without the model's file.
        self.cause = cause
        self.is_crash = False


class RuntimeTimeout(PzkmError):
    """A load or a run took too long, and was ended."""


class _Limit(NamedTuple):
    timeout: float | None
    made_up: bool


_limit = ContextVar("limit", default=_Limit(None, made_up=True))  # noqa: B039


@contextmanager
def time_limit(timeout: float | None, *, made_up: bool) -> Iterator[None]:
    """Bound each load and each run in the block. Outside any such block, inputs count as made up."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise PzkmError(f"{option('timeout')} must be a number of seconds above 0, not {timeout}")
    token = _limit.set(_Limit(timeout, made_up))
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def running_on(*, made_up: bool) -> Iterator[None]:
    """Say what the inputs of the block's runs are. The user's own timeout stays."""
    with time_limit(_limit.get().timeout, made_up=made_up):
        yield


@contextmanager
def naming_set(names: Sequence[str | None], number: int) -> Iterator[None]:
    """Say which of several files of inputs a run in the block failed on."""
    try:
        yield
    except (RuntimeRefusal, RuntimeTimeout) as error:
        if names[1:] and (name := names[number]):
            error.args = (f"{error}\nThe inputs were those of {printable(name)}.",)
        raise


@dataclass(frozen=True)
class Runtime:
    engine: str = "onnxruntime"
    providers: Providers = (CPU_PROVIDER,)

    @classmethod
    def named(cls, name: str) -> Runtime:
        """Take `cpu`, another provider's short name, `openvino` or `reference`."""
        if name.lower() in _TITLES:
            return cls(name.lower())
        return CPU if short_name(name) == "cpu" else cls(providers=(name,))

    @property
    def name(self) -> str:
        first = self.providers[0]
        return short_name(first if isinstance(first, str) else first[0]) if self.is_onnx_runtime else self.engine

    @property
    def title(self) -> str:
        return _TITLES[self.engine]

    @property
    def is_onnx_runtime(self) -> bool:
        return self.engine == "onnxruntime"

    @property
    def is_installed(self) -> bool:
        """This does not import it."""
        if self.engine == "reference":
            return True
        return sys.modules.get(self.engine, True) is not None and find_spec(self.engine) is not None

    def require(self) -> None:
        """Raise unless it is installed. Its process starts meanwhile."""
        if not self.is_installed:
            import_extra(self.engine, self.engine)
        processes.release(processes.acquire())

    def refusal(self, doing: str, cause: Exception) -> RuntimeRefusal:
        text = " ".join(str(cause).split()).removeprefix("[ONNXRuntimeError] : ")
        text = re.sub(r"Load model from .*? failed:", "", text)  # which is a temporary file
        return RuntimeRefusal(f"{self.title} cannot {doing}: {printable(text[:1000])}")

    @contextmanager
    def load(
        self,
        model: Skeleton | mapping.MappedModel,
        settings: Settings = _DEFAULTS,
        *,
        what: str = "the model",
        new_process: bool = False,
        one_file: bool = False,
    ) -> Iterator[Session]:
        """Yield a session. `what` is the model's name in an error.

        The peak of memory is the model's own only in a `new_process`, and that of a plain ONNX file with `one_file`.
        """
        if not self.is_installed:
            import_extra(self.engine, self.engine)
        path = model.path if isinstance(model, Skeleton) else None
        with ExitStack() as stack:
            with errors_in_file(path):
                plan = self._plan(model, stack, one_file) if isinstance(model, Skeleton) else model
                worker = processes.acquire(unused=new_process)
                session = Session(self, worker, what, path, is_brief=settings.brief, load_seconds=_load_seconds(model))
                stack.callback(session.close)
                with mapping.checked_meanwhile(plan.unchecked):
                    if self.is_onnx_runtime:
                        session.load(plan.model, plan.folder, list(self.providers), settings)
                    else:
                        session.load(plan.folder)
                plan.check_files()
            yield session

    def _plan(self, model: Skeleton, stack: ExitStack, one_file: bool) -> mapping.MappedModel:
        if self.is_onnx_runtime and one_file:
            return mapping.in_one_file(model, stack)
        if self.is_onnx_runtime:
            return mapping.mapped(model, _MOST_INLINE_BYTES) or mapping.unpacked(model, stack)
        plan = mapping.unpacked(model, stack)  # the others look for weights only beside a model's file
        assert plan.folder is not None and isinstance(plan.model, bytes)
        with writing(plan.folder), open(os.path.join(plan.folder, MODEL_FILE), "wb") as file:
            file.write(plan.model)
        return plan


CPU = Runtime()


def _load_seconds(model: Skeleton | mapping.MappedModel) -> int:
    """Return how much longer than a run its load may take, on made-up inputs. The runtime hangs on some wrong nodes."""
    graph, weights = (model.data, model.store.nbytes) if isinstance(model, Skeleton) else (model.model, 0)
    return len(graph) // _GRAPH_BYTES_A_SECOND + weights // _WEIGHT_BYTES_A_SECOND


# A process that has held more than this may keep some of it, and is not used again.
_MOST_REUSED_PEAK = 2**28


class Session:
    """A loaded model, with the methods of ONNX Runtime's `InferenceSession` that a metric needs."""

    ports: Ports
    #: What the user should know of how it runs.
    notes: tuple[str, ...]
    #: How long the last run took inside the runtime.
    seconds: float

    def __init__(
        self, runtime: Runtime, worker: processes.Worker, what: str, path: str | None, is_brief: bool, load_seconds: int
    ) -> None:
        self._load_seconds = load_seconds
        self._runtime, self._what, self._path, self._is_brief = runtime, what, path, is_brief
        self._worker: processes.Worker | None = worker

    def _call(self, verb: str, method: str, *arguments: Any) -> Any:
        timeout, made_up = _limit.get()
        seconds = timeout
        if timeout is None and made_up:
            seconds = MADE_UP_SECONDS + (self._load_seconds if verb == "load" else 0)
        with errors_in_file(self._path):
            if self._worker is None:
                raise PzkmError("the session has been closed")
            try:
                return self._worker.call(method, *arguments, seconds=seconds)
            except processes.WorkerError as error:
                refusal = self._runtime.refusal(f"{verb} {self._what}", error)
                refusal.is_crash = not self._worker.is_alive
                raise refusal from None
            except TimeoutError:
                on = " on made-up inputs" if made_up and verb == "run" else ""
                remedy = f"real {option('inputs')}, or " if on else ""
                raise RuntimeTimeout(
                    f"{self._what} did not {verb} within {seconds:g} s{on}; give {remedy}a longer {option('timeout')}"
                ) from None

    def load(self, *arguments: Any) -> None:
        self.ports, self.notes = self._call("load", "load", self._runtime.engine, *arguments)

    def get_inputs(self) -> list[Port]:
        return list(self.ports.required)

    def get_outputs(self) -> list[Port]:
        return list(self.ports.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        results, self.seconds = self._call("run", "run", list(output_names or ()), _present(input_feed))
        return list(results)

    def outputs(self, feeds: Mapping[str, Any], names: Sequence[str] | None = None) -> dict[str, Any]:
        """Run it, and return the outputs by name."""
        ports = {port.name: port for port in self.ports.outputs}
        for port in (*self.ports.required, *ports.values()):
            if port.element == "bfloat16" and self._runtime.engine != "reference":
                raise RuntimeRefusal(
                    f"{quoted(port.name)} is bfloat16, which {self._runtime.title} does not exchange with "
                    "numpy; give the model a Cast from or to float32 there"
                )
        names = list(ports) if names is None else names
        return {name: _typed(value, ports[name]) for name, value in zip(names, self.run(names, feeds), strict=True)}

    def hold(self, feeds: Mapping[str, Any]) -> None:
        """Give it the inputs for `repeat`, so that the caller need not keep them."""
        self._call("run", "hold", _present(feeds))

    def repeat(self, least: int, most: int, seconds: float) -> list[float]:
        """Return the times of at least and at most so many runs, which end after so many seconds."""
        times: list[float] = []
        while len(times) < least or (len(times) < most and sum(times) < seconds):
            times.append(self._call("run", "time"))
        return times

    def peak_bytes(self) -> int | None:
        """Return the most memory that its process has held, where the system tells."""
        peak: int | None = self._call("run", "peak_bytes")
        return peak

    def end_profiling(self) -> str | None:
        """Return the profile's file, if the runtime writes one."""
        path: str | None = self._call("profile", "end_profiling")
        return path

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            with suppress(processes.WorkerError):
                if self._is_brief or (worker.call("peak_bytes") or math.inf) <= _MOST_REUSED_PEAK:
                    worker.call("unload")
                    processes.release(worker)
                    return
            worker.end()


def _present(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in feeds.items() if value is not None}


def _typed(result: Any, port: Port) -> Any:
    """ONNX Runtime returns float8 values as their bytes."""
    name = port.element or ""
    return result.view(elements.BY_NAME[name].dtype()) if name.startswith("float8") else result
