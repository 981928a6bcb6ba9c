"""Merged models compute what their parts do in turn."""

import numpy as np
import onnx
import pytest
from models import saved, small_cnn
from onnx import helper, numpy_helper
from random_graphs import random_model
from rewriting import assert_same_outputs
from surgery import BRANCHES, FUNCTIONS, X, parse, run

import pzkm


@pytest.fixture
def merged(tmp_path):
    def merge(*models, **options):
        sources = [parse(model) if isinstance(model, str) else model for model in models]
        pzkm.merge(sources, tmp_path / "merged.onnx", check=True, **options)
        result = onnx.load(tmp_path / "merged.onnx")
        onnx.checker.check_model(result, full_check=True)
        return result

    return merge


def names(entries):
    return [entry.name for entry in entries]


def first_output(model, **feeds):
    return pzkm.session(model).run(None, feeds)[0]


NEG = "(float[3] x) => (float[3] y) { [only] y = Neg(x) }"


def test_a_model_after_itself_keeps_the_names_of_its_ends(merged):
    model = parse(BRANCHES)
    result = merged(model, model, connect={"y": "x"})
    assert (names(result.graph.input), names(result.graph.output)) == (["x", "c"], ["y"])
    assert (names(result.graph.node), names(result.graph.initializer)) == (["act", "pick", "act_1", "pick_1"], ["w"])
    for c in map(np.array, (True, False)):
        expected = first_output(model, x=first_output(model, x=X, c=c), c=c)
        np.testing.assert_array_equal(first_output(result, x=X, c=c), expected)


def test_opsets_and_ir_versions_are_reconciled(merged):
    old = parse("(float[2,3,4] x, float[4] w) => (float[2,3,4] y) { a = Mul(x, w) y = Softmax(a) }", opset=9, ir=3)
    old.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3, 4]), "w"))
    new = parse("(float[2,3,4] y) => (float[2,3,4] z) { z = Gelu(y) }", opset=20, ir=9)
    for opset, versions in ((None, (9, 20)), (11, (6, 11))):
        result = merged(old, new, opset=opset)
        assert (result.ir_version, result.opset_import[0].version) == versions
        assert names(result.graph.input) == ["x"]


def test_models_may_come_in_any_order(merged):
    result = merged("(float[3] y) => (float[3] z) { z = Abs(y) }", NEG)
    assert [node.op_type for node in result.graph.node] == ["Neg", "Abs"]


def test_functions_are_kept_once_or_renamed(merged):
    same = merged(FUNCTIONS, FUNCTIONS, connect={"y": "x"})
    assert names(same.functions) == ["Leak", "Twice"]
    other = merged(FUNCTIONS, FUNCTIONS.replace("Abs", "Exp"), connect={"y": "x"})
    assert names(other.functions) == ["Leak", "Twice", "Twice_1"]
    nested = FUNCTIONS.replace("y = LeakyRelu <alpha: float = @slope> (x)", "y = local.Twice(x)")
    nested = nested.replace('["": 21]', '["": 21, "local": 1]')
    other = merged(nested, nested.replace("Abs", "Neg"), connect={"y": "x"})
    assert names(other.functions) == ["Leak", "Twice", "Leak_1", "Twice_1"]


def test_metadata_is_kept(merged):
    one, other = parse(NEG), parse(NEG)
    helper.set_model_props(one, {"licence": "MIT", "labels": "a"})
    helper.set_model_props(other, {"licence": "MIT", "labels": "b", "more": "c"})
    one.doc_string, other.doc_string = "first", "second"
    result = merged(one, other, connect=[("y", "x")])
    entries = {entry.key: entry.value for entry in result.metadata_props}
    assert entries == {"licence": "MIT", "labels": "a", "labels_1": "b", "more": "c"}
    assert result.doc_string == "first\nsecond"


def test_models_side_by_side_share_an_input(merged):
    with pytest.warns(pzkm.PzkmWarning, match="output 'y' of model 2 is now called 'y_1'"):
        result = merged("(float[n] x) => (float[n] y) { y = Abs(x) }", NEG)
    assert (names(result.graph.input), names(result.graph.output)) == (["x"], ["y", "y_1"])
    assert result.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    with pytest.warns(pzkm.PzkmWarning, match="nothing joins the models"):
        merged(NEG, "(float[3] p) => (float[3] q) { q = Abs(p) }")


def test_an_input_that_is_handed_on(merged):
    result = merged(NEG, "(float[3] p) => (float[3] p, float[3] q) { q = Abs(p) }", connect={"y": "p"})
    assert names(result.graph.output) == ["p", "q"]
    np.testing.assert_array_equal(first_output(result, x=X), -X)


def test_chosen_outputs(merged):
    two = "(float[3] y) => (float[3] a, float[3] b) { a = Abs(y) b = Exp(y) }"
    result = merged(NEG, two, outputs=["b", "y"])
    assert (names(result.graph.output), [node.op_type for node in result.graph.node]) == (["b", "y"], ["Neg", "Exp"])


def test_a_named_size_takes_what_it_is_fed(merged):
    one = "(float[n,k] x) => (float[k,n] y) { y = Transpose(x) }"
    result = merged(one, "(float[n,k] y) => (float[n,k] z) { z = Neg(y) }")
    assert [dim.dim_param for dim in result.graph.output[0].type.tensor_type.shape.dim] == ["k", "n"]
    pooled = "(float[n] x) => (float[1] y) { y = ReduceMax(x) }"
    result = merged(pooled, "(float[n] y) => (float[n] z) { z = Neg(y) }")
    assert result.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "n_1"


@pytest.mark.parametrize(
    ("second", "connect", "message"),
    [
        (
            "(int64[3] y) => (int64[3] z) { z = Neg(y) }",
            {},
            r"clash of type: output 'y' of model 1 is float32\[3\], but input 'y' of model 2 is int64\[3\]",
        ),
        ("(float[4] p) => (float[4] z) { z = Neg(p) }", {"y": "p"}, r"clash of shape: .*\[3\], but input 'p' .*\[4\]"),
        ("(int64[3] x) => (int64[3] z) { z = Neg(x) }", {}, "clash of type: input 'x' of model 1"),
        ("(float[n] y) => (float[4] z) <float[4] w = {1,2,3,4}> { z = Add(y, w) }", {}, "do not work together: Add"),
        ("(float[3] pixels) => (float[3] z) { z = Neg(pixels) }", {"y": "pixel"}, "did you mean 'pixels'"),
        ("(float[3] p) => (float[3] z) { z = Neg(p) }", {"y": "p", "z": "x"}, "would feed itself"),
    ],
)
def test_what_does_not_fit_is_named(second, connect, message, merged, tmp_path):
    with pytest.raises(pzkm.PzkmError, match=message):
        merged(NEG, second, connect=connect)
    assert not list(tmp_path.iterdir())


def test_two_versions_of_a_custom_domain(tmp_path):
    one, other = (parse("(float[3] x) => (float[3] y) { y = local.Op(x) }") for _ in range(2))
    other.opset_import[1].version = 2
    with pytest.raises(pzkm.PzkmError, match="version 1 of the domain 'local' and model 2 version 2"):
        pzkm.merge([one, other], tmp_path / "merged.onnx", {"y": "x"})


def test_the_check_can_fail(merged, monkeypatch):
    monkeypatch.setattr("pzkm._edits.merge.join.run_passes", lambda doc, _: _without_last_neg(doc))
    with pytest.raises(pzkm.PzkmError, match="the check failed: output 'y'"):
        merged(NEG, NEG, connect={"y": "x"})


def _without_last_neg(doc):
    doc.proto.graph.node[-1].op_type = "Identity"
    return doc


def test_large_equal_weights_are_stored_once_whatever_their_files(tmp_path):
    model = parse("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }")
    weight = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    pzkm.convert(model, tmp_path / "a.pzkm", compress=True)
    pzkm.convert(model, tmp_path / "b.onnx", external_data=True)
    pzkm.merge([tmp_path / "a.pzkm", tmp_path / "b.onnx"], tmp_path / "c.onnx", {"y": "x"}, check=True)
    assert names(onnx.load(tmp_path / "c.onnx").graph.initializer) == ["w"]


def split_and_merged(model, folder, **cut):
    manifest = pzkm.split(saved(model, folder / "model.onnx"), folder / "parts", **cut)
    pzkm.merge([folder / "parts" / part["file"] for part in manifest["parts"]], folder / "again.onnx")
    return onnx.load(folder / "again.onnx")


def test_an_output_that_feeds_a_later_part_returns(tmp_path):
    model = small_cnn()
    model.graph.output.append(helper.make_tensor_value_info("pool1_out", 1, [1, 16, 16, 16]))
    result = split_and_merged(model, tmp_path, at=["pool1_out", "gap_out"])
    assert (result.graph.node, result.graph.output) == (model.graph.node, model.graph.output)
    assert_same_outputs(model, result)


@pytest.mark.filterwarnings("ignore::pzkm.PzkmWarning")
@pytest.mark.slow  # the graphs depend on what the runtime runs
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 6, 7, 8, 9])  # graph 5 is all constants, so has no parts
def test_the_parts_of_a_random_graph(seed, tmp_path):
    model, feeds = random_model(seed)
    result = split_and_merged(model, tmp_path, parts=3)
    assert names(result.graph.output) == names(model.graph.output)
    for feed in feeds:
        taken = {name: feed[name] for name in names(result.graph.input) if name in feed}
        np.testing.assert_equal(run(result, **taken), run(model, **feed))


def streaming(x, y, state, next_state):
    ports = f"(float[3] {x}, float[3] {state}, float[1] gain) => (float[3] {y}, float[3] {next_state})"
    return parse(f"{ports} {{ {next_state} = Add({x}, {state}) {y} = Mul({next_state}, gain) }}")


@pytest.mark.filterwarnings("ignore::pzkm.PzkmWarning")
@pytest.mark.parametrize(
    ("second_input", "state", "next_state"),
    [("b", "state", "state_out"), ("b", "memory", "carried"), ("a", "h0", "hn"), ("a", "past_0", "present_0")],
)
def test_each_model_keeps_its_state(tmp_path, second_input, state, next_state):
    models = [streaming("a", "b", state, next_state), streaming(second_input, "c", state, next_state)]
    report = pzkm.merge(models, tmp_path / "m.onnx")
    assert [port["name"] for port in report["inputs"]] == ["a", state, "gain", f"{state}_1"]
    assert {each["input"] for each in report["shared"]} == {second_input, "gain"} - {"b"}
    report = pzkm.merge(models, tmp_path / "m.onnx", {state: state})
    assert {"input": state, "models": ["model 1", "model 2"]} in report["shared"]
