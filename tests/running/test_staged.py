"""Staged runs give what a whole run gives, round as 16-bit hardware does, and need little memory."""

import tempfile

import numpy as np
import pytest
from measured import in_onnx_runtime, layers
from models import ROOT, saved, small_cnn, with_subgraphs
from onnx.reference import ReferenceEvaluator
from rewriting import parse
from tools import peak_mib

import pzkm
from pzkm._graph.document import load
from pzkm._running.inputs import InputSets, input_sets
from pzkm._running.ranges import measure_ranges
from pzkm._running.repeatable import with_equal_seeds
from pzkm._running.staged import StagedRun, run_outputs

CASES = [path.parent for path in sorted((ROOT / "tests" / "cases").glob("*/inputs.npz")) if "ext_" not in str(path)]


@pytest.fixture
def tiny_stages(monkeypatch, tmp_path):
    """One node a stage, and everything between them on disk."""
    monkeypatch.setattr("pzkm._running.staged._FIRST_WATCHED", 1)
    monkeypatch.setattr("pzkm._running.staged._MOST_WATCHED", 1)
    monkeypatch.setattr("pzkm._running.store.MEMORY_BUDGET", 0)
    monkeypatch.setattr("pzkm._running.store._LEAST_TO_SPILL", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def staged(model, sets):
    with load(model) as doc:
        return {(number, name): value for number, name, value in StagedRun(doc, sets)}


@pytest.mark.parametrize(
    "model",
    [
        small_cnn(),
        with_subgraphs(),
        parse("(float[4] x) => (float[] y) {s = SplitToSequence(x) t = SequenceErase(s) y = SequenceAt(t, k)}", k=1),
        parse("(float[4] x) => (float[] y) {o = Optional(x) y = OptionalGetElement(o)}"),
        parse("(float[4] x) => (float[] y) {h = Cast<to=16>(x) g = Identity(h) y = Cast<to=1>(g)}"),
        parse("(float[4] x) => (float[] y) {h = Cast<to=17>(x) y = Cast<to=1>(h)}"),
        parse("(float[4] x) => (float[] y, float[4] x, float[2] w, float[] n) {y = Neg(x) n = Neg(w)}", w=(2,)),
        parse("(string[2] x) => (string[] y) {t = StringConcat(x, x) y = StringConcat(t, x)}"),
    ],
)
def test_stages_give_what_a_whole_run_gives(model, tiny_stages, tmp_path):
    with load(model) as doc:
        sets = list(input_sets(doc, None, count=2))
    found = staged(model, sets)
    for number, values in enumerate(sets):
        for info, expected in zip(model.graph.output, in_onnx_runtime(model, values), strict=True):
            if expected.dtype == object:
                assert found[number, info.name].tolist() == expected.tolist()
            else:
                np.testing.assert_allclose(found[number, info.name], expected, rtol=1e-4, atol=4e-3, strict=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_cases_run_the_same_in_one_stage_and_in_many(case, tiny_stages):
    with load(case / "model.onnx") as unseeded:
        (doc,) = with_equal_seeds(unseeded)
        sets = input_sets(doc, case / "inputs.npz")
        (whole,) = run_outputs(doc, sets)
        np.testing.assert_equal({name: value for _, name, value in StagedRun(doc, sets) if name in whole}, whole)


def test_a_default_is_used_by_the_sets_that_do_not_override_it():
    model = parse("(float[1] x, float[1] k) => (float[1] y) {y = Add(x, k)}", k=np.float32([5]))
    found = staged(model, [{"x": np.float32([1])}, {"x": np.float32([1]), "k": np.float32([2])}])
    assert (found[0, "y"], found[1, "y"]) == (6, 3)


SQUARED = "b = Mul(a, a) c = Div(b, a)"
BRANCH = f"{{{SQUARED}}}"


@pytest.mark.parametrize(
    "text",
    [
        f"{SQUARED} y = Cast<to=1>(c)}}",
        f"r = If(yes) <then_branch = t () => (float16[] c) {BRANCH},"
        " else_branch = e () => (float16[] d) {d = Neg(a)}> y = Cast<to=1>(r)}",
        f'r = my.F(a) y = Cast<to=1>(r)}} <domain: "my", opset_import: ["": 21]> F (a) => (c) {BRANCH}',
        "y = Cast<to=1>(a)}",
    ],
)
def test_float16_is_rounded_after_every_node(text):
    model = parse(f"(float[3] x) => (float[3] y) {{a = Cast<to=10>(x) {text}", yes=True)
    values = {"x": np.float32([1000, 1e-4, 1.0001])}
    with np.errstate(all="ignore"), load(model) as doc:
        np.testing.assert_equal(run_outputs(doc, [values])[0]["y"], ReferenceEvaluator(model).run(None, values)[0])


def test_ranges_span_all_sets():
    with load(parse("(float[2] x) => (float[2] y) {y = Reciprocal(x)}")) as doc:
        ranges = measure_ranges(doc, InputSets.of([{"x": np.float32([0, 4])}, {"x": np.float32([-0.5, 2])}]))
    x, y = ranges["x"], ranges["y"]
    assert (x.low, x.high, x.least, x.finite) == (-0.5, 4, 0.5, True)
    assert (y.low, y.high, y.largest, y.finite) == (-2, 0.5, 2, False)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_weights(tmp_path):
    large = saved(layers(count=16, width=1536), tmp_path / "large.onnx")  # 144 MiB, all inside the file
    np.savez(tmp_path / "in.npz", x0=np.ones((1, 1536), np.float32))
    assert peak_mib("compare", large, large, "--inputs", tmp_path) < 240


def test_a_tensor_that_nothing_computes_is_named():
    model = parse("(float[1] x) => (float[1] y) {y = Add(x, lost)}")
    with pytest.raises(pzkm.PzkmError, match="reads tensor 'lost' before anything computes it"):
        pzkm.compare(model, model)
