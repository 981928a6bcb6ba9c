"""What the check sees beyond a plain run: float16 overflow, and a model that the runtime's optimiser refuses."""

import os

import numpy as np
import onnx
import pytest
from measured import layers
from rewriting import parse

import pzkm
from pzkm._graph.document import load
from pzkm._running import loading
from pzkm._running.check import check_outputs


def check(before, after, *arguments):
    with load(before) as one, load(after) as other:
        return check_outputs(one, other, *arguments)


def test_float16_overflow_fails_the_check():
    text = "(float[2] x) => (float[2] y) {{a = Cast<to={}>(x) b = Mul(a, a) c = Div(b, a) y = Cast<to=1>(c)}}"
    before, after = parse(text.format(1)), parse(text.format(10))
    assert 0 < check(before, after, {"x": [0.1, 200]})["y"] < 1
    with pytest.raises(pzkm.PzkmError, match=r"'y' holds infinity where it was finite, with float16 rounded"):
        check(before, after, [{"x": [0.1, 200]}, {"x": [1, 300]}])


def test_a_result_that_runs_in_stages_but_does_not_load_fails_the_check():
    text = "(float[2] x) => (float[2] y) {{[n] a = Neg(x) [{}] y = Abs(a)}}"
    with pytest.raises(pzkm.PzkmError, match=r"loads the original but not the result: .*two nodes with same"):
        check(parse(text.format("other")), parse(text.format("n")))


def test_a_crash_of_the_runtime_is_reported(monkeypatch):
    monkeypatch.setattr(loading, "_CHILD", "import os; os._exit(139)")
    with load(layers()) as doc:
        assert loading.load_failure(doc) == "it crashed with status 139"
        assert loading.new_load_failure(doc, doc) is None


@pytest.mark.parametrize(("most", "level"), [(2, "ORT_ENABLE_ALL"), (1, "ORT_DISABLE_ALL")])
def test_a_very_large_graph_is_loaded_without_the_optimiser(monkeypatch, most, level):
    monkeypatch.setattr(loading, "_MOST_OPTIMISED_NODES", most)
    with load(parse("(float[2] x) => (float[2] y) {[n] a = Neg(x) [n] y = Abs(a)}")) as doc:
        assert "two nodes with same" in loading.load_failure(doc)
        telling = "raise ValueError(options.graph_optimization_level); onnxruntime.InferenceSession"
        monkeypatch.setattr(loading, "_CHILD", loading._CHILD.replace("onnxruntime.InferenceSession", telling))
        assert level in loading.load_failure(doc)


def test_loading_reads_no_weight(tmp_path):
    model = layers()
    model.graph.node[4].input[1] = "narrow"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((47, 48), np.float32), "narrow"))
    for name, saved in (("good", layers()), ("bad", model)):
        onnx.save(saved, tmp_path / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
        os.remove(tmp_path / f"{name}.data")
    with load(tmp_path / "good.onnx") as good, load(tmp_path / "bad.onnx") as bad:
        assert "/block.1/MatMul" in loading.new_load_failure(good, bad)
