"""compare beside Polygraphy, profile beside onnx-tool, and the memory of both checks beside one plain run."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.harness import Measure, Report, pzkm, script, with_children
from benchmarks.models import zoo
from pzkm._graph.document import load
from pzkm._graph.index import Index

_PLAIN_RUN = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""
# What `polygraphy run --onnx-outputs mark all` does, in one process and without saving the tensors as JSON.
_POLYGRAPHY = """
import sys, numpy
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.comparator import Comparator
from polygraphy.constants import MARK_ALL
from polygraphy.logger import G_LOGGER
G_LOGGER.module_severity = G_LOGGER.CRITICAL
models = [BytesFromOnnx(ModifyOutputs(OnnxFromPath(path), outputs=MARK_ALL)) for path in sys.argv[1:3]]
results = Comparator.run([OnnxrtRunner(SessionFromOnnx(m)) for m in models], [dict(numpy.load(sys.argv[3]))])
if sys.argv[4] == "compare":
    Comparator.compare_accuracy(results)
"""
_ONNX_TOOL = """
import sys, onnx_tool
graph = onnx_tool.Model(sys.argv[1]).graph
graph.shape_infer()
graph.profile()
"""
_INPUTS = {"MiniLM": "inputs/minilm-0.npz", "SmolLM2": "inputs/smollm2-0.npz"}


def _with_a_fault(source: Path, target: Path) -> str:
    """Negate eight columns of the weight of the middle MatMul, and return the name of that node."""
    with load(source) as doc:
        products = [node for node in Index(doc.proto).main.nodes if node.is_op("MatMul")]
        weights = [(node, value.initializer) for node in products if (value := node.input(1)) and value.initializer]
        node, tensor = weights[len(weights) // 2]
        array = doc.array(tensor).copy()
        array[:, :8] *= -1
        tensor.CopyFrom(doc.tensor(tensor.name, array))
        doc.save(target)
    return node.proto.name


def _compare(a: Path, b: Path, inputs: Path, culprit: str) -> Measure:
    """The command exits with 1 on a difference, so the function is measured, and must name the faulty node."""
    code = "import sys, pzkm; assert pzkm.compare(*sys.argv[1:4])['first'] == sys.argv[4]"
    return with_children("-c", code, a, b, inputs, culprit)


def _comparing(report: Report) -> None:
    """Each runs once, since Polygraphy is slow and peaks of memory hardly vary."""
    minilm, faulty, inputs = report.models.onnx("MiniLM"), report.folder / "faulty.onnx", zoo(_INPUTS["MiniLM"])
    ours = _compare(minilm, faulty, inputs, _with_a_fault(minilm, faulty))
    theirs = with_children("-c", _POLYGRAPHY, minilm, faulty, inputs, "compare")
    cells = f"{ours.seconds:.3g} s", "Polygraphy", f"{theirs.seconds:.3g} s"
    report.row("compare MiniLM with a faulty copy, one run", *cells, ours.seconds / theirs.seconds)
    report.memory("peak memory of that", ours, "Polygraphy", theirs)

    smollm, inputs = report.models.onnx("SmolLM2"), zoo(_INPUTS["SmolLM2"])
    compared = _compare(smollm, faulty, inputs, _with_a_fault(smollm, faulty))
    # Its comparison of these tensors takes minutes.
    collected = script(_POLYGRAPHY, smollm, faulty, inputs, "collect")()
    faulty.unlink()
    report.memory("peak memory of compare on SmolLM2", compared, "Polygraphy, only collecting the tensors", collected)
    plain = script(_PLAIN_RUN, smollm, inputs)()
    report.memory("the same", compared, "one run in ONNX Runtime", plain, 2)
    checked = with_children("-m", "pzkm", "optimize", smollm, report.folder / "out.onnx", "--inputs", inputs)
    report.memory("peak memory of optimize --check on SmolLM2", checked, "one run in ONNX Runtime", plain, 2)


def _write_products(path: Path, rows: int, shape: tuple[int, int], count: int) -> None:
    """A chain of MatMuls and Relus, and beside it an .npz with its input."""
    random, nodes, weights = np.random.default_rng(0), [], []
    for n in range(count):
        weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / shape[0] ** 0.5, f"w{n}"))
        nodes += [
            helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"m{n}"]),
            helper.make_node("Relu", [f"m{n}"], [f"x{n + 1}"]),
        ]
    x, y = (helper.make_tensor_value_info(f"x{n}", 1, [rows, size]) for n, size in zip((0, count), shape, strict=True))
    graph = helper.make_graph(nodes, "products", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    np.savez(path.with_suffix(".npz"), x0=random.standard_normal((rows, shape[0]), np.float32))


def _large_tensors(report: Report) -> None:
    cases = {"tensors of 50 MB": (200_000, (64, 64), 6), "one weight of 512 MiB": (4, (8192, 16384), 1)}
    for number, (name, sizes) in enumerate(cases.items()):
        _write_products(model := report.folder / f"large{number}.onnx", *sizes)
        inputs = model.with_suffix(".npz")
        plain = script(_PLAIN_RUN, model, inputs)()
        for command, second in (("compare", model), ("quantize", report.folder / "out.onnx")):
            ours = with_children("-m", "pzkm", command, model, second, "--inputs", inputs)
            report.memory(f"peak memory of {command} with {name}", ours, "one run in ONNX Runtime", plain, 2)
        Path(f"{model}.data").unlink()


def _profiling(report: Report) -> None:
    for name, label in (("ResNet-18", "ResNet-18"), ("ViT", "the ViT")):
        model = report.models.onnx(name)
        work, ours, theirs = (
            f"profile --no-run on {label}",
            pzkm("profile", model, "--no-run"),
            script(_ONNX_TOOL, model),
        )
        try:
            peaks = report.compare(work, ours, "onnx-tool", theirs, runs=2)
        except RuntimeError:
            (alone,) = report.measure(ours, runs=2)
            print(f"| {work} | {alone.seconds:.3g} s, {alone.mebibytes:,.0f} MiB | onnx-tool | fails | | |", flush=True)
        else:
            report.memory("peak memory of that", peaks[0], "onnx-tool", peaks[1])


def run(report: Report) -> None:
    _comparing(report)
    _large_tensors(report)
    _profiling(report)
    source, result = report.models.onnx("T5"), report.folder / "out.onnx"
    pzkm("optimize", source, result, "--passes", "default,to_float16", "--inputs", zoo("flan_t5_inputs.npz"))()
    report.sizes("the T5 encoder after to_float16, checked in 16 bits", result, "float32", source, 0.55)
