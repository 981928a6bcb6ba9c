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
from pzkm._running.check import Check
from pzkm._running.engines import Settings


def check(before, after, inputs=None):
    with load(before) as one, load(after) as other:
        checker = Check(inputs=inputs)
        return checker.outputs(one, other, checker.given_sets(one, before)).differences


def test_float16_overflow_fails_the_check():
    text = "(float[2] x) => (float[2] y) {{a = Cast<to={}>(x) b = Mul(a, a) c = Div(b, a) y = Cast<to=1>(c)}}"
    before, after = parse(text.format(1)), parse(text.format(10))
    assert 0 < check(before, after, {"x": [0.1, 200]})["y"] < 1
    with pytest.raises(pzkm.PzkmError, match=r"'y' holds infinity where it was finite.*\n.*float16 rounded"):
        check(before, after, [{"x": [0.1, 200]}, {"x": [1, 300]}])


def test_a_result_that_runs_in_stages_but_does_not_load_fails_the_check():
    text = "(float[2] x) => (float[2] y) {{[n] a = Neg(x) [{}] y = Abs(a)}}"
    with pytest.raises(
        pzkm.PzkmError, match=r"cannot load the result, though it runs the original: .*two nodes with same"
    ):
        check(parse(text.format("other")), parse(text.format("n")))


@pytest.mark.parametrize(("most", "optimized"), [(3, True), (2, False)])
def test_a_very_large_graph_is_loaded_without_the_optimiser(monkeypatch, most, optimized):
    monkeypatch.setattr(loading, "MOST_OPTIMIZED_NODES", most)
    asked = []
    monkeypatch.setattr(loading, "Settings", lambda **options: asked.append(options) or Settings(**options))
    with load(parse("(float[2] x) => (float[2] y) {[n] a = Neg(x) [n] b = Abs(a) y = Neg(b)}")) as doc:
        assert "two nodes with same" in loading.load_failure(doc).cause
        assert loading.new_load_failure([doc], doc, "it") is None
    assert asked[0]["optimized"] is optimized


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("(float[2] x) => (float[2] z) {z = Neg(x)}", "output 'y' is gone"),
        ("(float[2] x) => (double[2] y) {n = Neg(x) y = Cast<to=11>(n)}", "output 'y' is float64, but was float32"),
        ("(double[2] x) => (float[2] y) {n = Neg(x) y = Cast<to=1>(n)}", "input 'x' is float64, but was float32"),
        ("(float[2] z) => (float[2] y) {y = Neg(z)}", "'z' is new"),
    ],
)
def test_another_interface_fails_the_check(after, message):
    with pytest.raises(pzkm.PzkmError, match=message):
        check(parse("(float[2] x) => (float[2] y) {y = Neg(x)}"), parse(after))


def test_loading_reads_no_weight(tmp_path):
    model = layers()
    model.graph.node[4].input[1] = "narrow"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((47, 48), np.float32), "narrow"))
    for name, saved in (("good", layers()), ("bad", model)):
        onnx.save(saved, tmp_path / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
        os.remove(tmp_path / f"{name}.data")
    with load(tmp_path / "good.onnx") as good, load(tmp_path / "bad.onnx") as bad:
        assert "/block.1/MatMul" in loading.new_load_failure([good], bad, "it").cause
