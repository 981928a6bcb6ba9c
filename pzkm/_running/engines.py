"""ONNX Runtime, OpenVINO and ONNX's reference evaluator behind one interface. They live in the worker process."""

from __future__ import annotations

import os
import sys
from time import perf_counter
from typing import Any, NamedTuple

from pzkm._running.ports import Port, Ports

CPU_PROVIDER = "CPUExecutionProvider"
FOLDER_KEY = "session.model_external_initializers_file_folder_path"
MODEL_FILE, OPTIMIZED_FILE = "model.onnx", "optimized.onnx"
_MOST_AXES = 16

Provider = str | tuple[str, dict[Any, Any]]


class Settings(NamedTuple):
    """How ONNX Runtime loads a model. The defaults are its own."""

    optimized: bool = True
    #: Packing copies each matrix, and folding computes from weights.
    packing: bool = True
    folding: bool = True
    #: For a session of few runs: it keeps no memory between them, and its threads do not spin.
    brief: bool = False
    #: Where to write a profile and the optimised model.
    profile_folder: str | None = None


class Engine:
    ports: Ports
    notes: tuple[str, ...] = ()

    def run(self, names: list[str] | None, feeds: dict[str, Any]) -> tuple[list[Any], float]:
        """Return the outputs, and the seconds that computing them took."""
        self._prepare(feeds)
        start = perf_counter()
        results = self._compute(names or [port.name for port in self.ports.outputs], feeds)
        return results, perf_counter() - start

    def end_profiling(self) -> str | None:
        return None

    def _prepare(self, feeds: dict[str, Any]) -> None:
        pass

    def _compute(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        raise NotImplementedError


class OnnxRuntime(Engine):
    def __init__(self, model: bytes | str, folder: str | None, providers: list[Provider], settings: Settings) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors arrive as exceptions
        entries = {} if folder is None else {FOLDER_KEY: folder}
        if not settings.optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if not settings.packing:
            entries["session.disable_prepacking"] = "1"
        if settings.brief:
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
            entries["session.intra_op.allow_spinning"] = "0"
        if settings.profile_folder:
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(settings.profile_folder, "profile")
            if providers == [CPU_PROVIDER]:  # what another provider has compiled cannot be saved
                options.optimized_model_filepath = os.path.join(settings.profile_folder, OPTIMIZED_FILE)
                entries["session.optimized_model_external_initializers_file_name"] = "weights"
        providers = [_with_full_name(entry, onnxruntime.get_all_providers()) for entry in providers]
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers]
        # A list that names the CPU asks for the fall back.
        required = [] if CPU_PROVIDER in names else names
        _require(required, onnxruntime.get_available_providers(), "is not installed")
        if required:
            entries["session.record_ep_graph_assignment_info"] = "1"
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        skipped = [] if settings.folding else ["ConstantFolding"]
        session = self._session = onnxruntime.InferenceSession(
            model, options, providers=providers, enable_fallback=False, disabled_optimizers=skipped
        )
        _require(required, session.get_providers(), "did not start")
        if required and not settings.brief:
            self._check_share(required[0])
        sides = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        self.ports = Ports(*([Port(port.name, port.type, port.shape) for port in side] for side in sides))

    def _check_share(self, provider: str) -> None:
        parts = [(part.ep_name, len(part.get_nodes())) for part in self._session.get_provider_graph_assignment_info()]
        left, total = sum(count for name, count in parts if name == CPU_PROVIDER), sum(count for _, count in parts)
        if total and left == total:
            raise ValueError(f"{provider} takes none of its nodes, so it would all run on the CPU")
        if left:
            self.notes = (f"{provider} leaves {left:,} of {total:,} nodes to the CPU.",)

    def _compute(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        return list(self._session.run(names, feeds))

    def end_profiling(self) -> str | None:
        return str(self._session.end_profiling())


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").lower()


def _with_full_name(provider: Provider, known: list[str]) -> Provider:
    if not isinstance(provider, str):
        return provider
    return next((name for name in known if short_name(name) == short_name(provider)), provider)


def _require(providers: list[str], present: list[str], fault: str) -> None:
    for name in providers:
        if name not in present:
            raise ValueError(f"the provider {name} {fault}; it has {', '.join(map(short_name, present))}")


class Reference(Engine):
    def __init__(self, folder: str) -> None:
        import onnx
        from onnx.reference import ReferenceEvaluator

        model = onnx.load(os.path.join(folder, MODEL_FILE))
        self.ports, self._evaluator = Ports.declared_in(model), ReferenceEvaluator(model)

    def _compute(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        import numpy as np

        with np.errstate(all="ignore"):
            results = self._evaluator.run(names, feeds)
        return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]


class OpenVino(Engine):
    def __init__(self, folder: str) -> None:
        import onnx

        # Importing OpenVINO reports to Intel through this package, and does without if it is missing.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        self._core, self._path = openvino.Core(), os.path.join(folder, MODEL_FILE)
        self._model = onnx.load(self._path, load_external_data=False)
        self.ports = Ports.declared_in(self._model)
        self._unranked = {info.name for info in self._model.graph.input if not info.type.tensor_type.HasField("shape")}
        self._compiled_for: object = None
        if not self._unranked:
            self._prepare({})

    def _prepare(self, feeds: dict[str, Any]) -> None:
        """Its CPU device must know every rank: an input without one gets its shape, and a list of sizes its values."""
        from onnx import ModelProto, helper, numpy_helper

        given = {name: feeds[name] for name in sorted(self._unranked)}
        sizes = {
            name: array
            for name, array in given.items()
            if array.dtype.kind == "i" and array.ndim < 2 and array.size <= _MOST_AXES
        }
        key = [array.shape for array in given.values()], [array.tolist() for array in sizes.values()]
        if key == self._compiled_for:
            return
        model = ModelProto()
        model.CopyFrom(self._model)
        inputs = [info for info in self._model.graph.input if info.name not in sizes]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in sizes.items())
        for info in (info for info in model.graph.input if info.name in given):
            info.type.CopyFrom(helper.make_tensor_type_proto(info.type.tensor_type.elem_type, given[info.name].shape))
        with open(self._path, "wb") as file:
            file.write(model.SerializeToString())
        self._compiled, self._compiled_for = self._core.compile_model(self._path, "CPU"), key

    def _compute(self, names: list[str], feeds: dict[str, Any]) -> list[Any]:
        # It merges the names of tensors that are the same, and drops inputs that nothing reads.
        given = {port: feeds[name] for port in self._compiled.inputs for name in port.get_names() & feeds.keys()}
        results = self._compiled(given)
        by_name = {port.name: results[place] for place, port in enumerate(self.ports.outputs)}
        return [by_name[name] for name in names]


ENGINES: dict[str, type[Engine]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino, "reference": Reference}
