import json
import random
import sys

import numpy as np
import onnx
import pytest
from models import CASES, saved, small_cnn
from numpy.testing import assert_allclose, assert_array_equal
from surgery import BRANCHES, CHAIN, FUNCTIONS, X, chain, edit, every_tensor, generated, op, op_types, parse, ports, run
from tools import cli

import pzkm
from pzkm import PzkmError, PzkmWarning


@pytest.fixture
def extract(tmp_path):
    def extract(source, inputs=None, outputs=None, check=True, **options):
        source = parse(source) if isinstance(source, str) else source
        source = saved(source, tmp_path / "in.onnx") if isinstance(source, onnx.ModelProto) else source
        pzkm.extract(source, tmp_path / "out.pzkm", inputs, outputs, **options)
        model = pzkm.to_onnx(tmp_path / "out.pzkm")
        if check:
            onnx.checker.check_model(model, full_check=True)
        return model

    return extract


def case(extract, name):
    arguments = json.loads((CASES / name / "case.json").read_text())
    model = extract(CASES / name / "model.onnx", arguments["inputs"], arguments["outputs"])
    assert list(ports(model.graph.input)) == arguments["inputs"]
    assert list(ports(model.graph.output)) == arguments["outputs"]
    (weight,) = model.graph.initializer
    return model, onnx.numpy_helper.to_array(weight)


FOUR = np.array([1, -2, 3, 4], np.float32)


def test_after_a_vendor_operator(extract):
    model, k = case(extract, "extract_after_contrib_op")
    assert ports(model.graph.input) == {"a": "float32[4]"}
    assert_array_equal(run(model, a=FOUR)["b"], FOUR * k)


def test_after_a_vendor_operator_without_the_runtime(extract, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = extract(CASES / "extract_after_contrib_op" / "model.onnx", "a", "b", check=False)
    assert ports(model.graph.input) == {"a": "float32[4]"}


def test_after_an_unknown_operator_the_readers_tell_the_type(extract):
    model = parse("(float[4] x) => (float[4] y) { a = my.Op(x) y = Add(a, x) }")
    model.opset_import.add(domain="my", version=1)
    with pytest.warns(PzkmWarning, match="shape of 'a' is not known"):
        assert ports(extract(model, "x", "a", check=False).graph.output) == {"a": "float32"}


def test_a_rank_that_inference_has_lost_is_found_again_at_a_convolution(extract):
    source = """(float[3] x) => (float[1,1,3] y) <float[1,1,1] w = {2}> {
        a = local.Mystery(x) b = Conv(a, w) c = Relu(b) y = Neg(c) }"""
    assert ports(extract(source, "c").graph.input) == {"c": "float32[?,1,?]"}


def test_captures_come_along(extract):
    model, k = case(extract, "extract_if_capture")
    assert_allclose(run(model, a=FOUR, c=True)["b"], k / (1 + np.exp(-FOUR)), rtol=1e-5)


def test_inside_a_branch(extract):
    model, k = case(extract, "extract_inside_branch")
    assert op_types(model.graph) == ["Mul"]
    assert_array_equal(run(model, u=FOUR)["t"], FOUR * k)


def test_only_the_needed_weights_are_read(extract):
    model, w = case(extract, "extract_reads_only_needed")
    assert_allclose(run(model, b=np.ones((2, 24), np.float32))["y"][0], w.sum(0), atol=1e-5)


def test_either_side_defaults_to_the_models_own(extract):
    assert extract(CHAIN) == parse(CHAIN)
    head, tail = extract(small_cnn(), outputs=["pool1_out"]), extract(small_cnn(), ["pool1_out"])
    assert ports(head.graph.output) == ports(tail.graph.input) == {"pool1_out": "float32[1,16,16,16]"}
    assert [*head.graph.node, *tail.graph.node] == list(small_cnn().graph.node)
    assert [*head.graph.initializer, *tail.graph.initializer] == list(small_cnn().graph.initializer)


def test_from_outside_into_a_branch_and_from_a_branch_to_its_end(extract):
    assert_array_equal(run(extract(BRANCHES, outputs="r", graph="yes"), x=X)["r"], [0, 8, 0])
    assert_array_equal(run(extract(BRANCHES, "t", graph="no"), t=X)["r"], [0, 4, 0])


def test_from_both_branches_at_once(extract):
    source = edit(BRANCHES, op("rename_value", old="r", new="q", graph="no"))
    outputs = run(extract(source, ["a"], ["r", "q"]), a=X)
    assert_array_equal([outputs["r"], outputs["q"]], [[1, 8, 27], [2, 0, 6]])


def test_inside_a_loop_its_state_becomes_an_input(extract):
    source = """(float[3] x, int64 n) => (float[3] y) { y = Loop(n, , x) <body = step (int64 i, bool on, float[3] s)
        => (bool go, float[3] next) { go = Identity(on) half = Add(s, x) next = Neg(half) }> }"""
    assert_array_equal(run(extract(source, outputs="half"), x=X, s=X)["half"], 2 * X)


def test_only_the_called_functions_come_along(extract):
    model = extract(FUNCTIONS, ["a"])
    assert [function.name for function in model.functions] == ["Twice"]
    assert_array_equal(run(model, a=X)["y"], [2, 4, 6])


def test_inside_a_function(extract):
    assert_array_equal(run(extract(FUNCTIONS, "inner"), inner=X)["y"], 2 * X)


def test_an_input_may_be_one_output_of_a_needed_node(extract):
    source = "(float[4] x) => (float[2] y) { a, b = Split <num_outputs = 2> (x) y = Add(a, b) }"
    assert_array_equal(run(extract(source, ["x", "a"]), x=FOUR, a=X[:2])["y"], [2, 6])


def test_defaults_annotations_and_notes_come_along(extract):
    source = edit(CHAIN, op("set_quantization", name="*", scale=2), op("set_metadata", key="k", value="v"))
    source.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [3]))
    model = extract(source, ["x"], ["a"])
    assert list(ports(model.graph.input)) == ["x", "w"] and model.metadata_props == source.metadata_props
    assert [a.tensor_name for a in model.graph.quantization_annotation] == ["a"]
    assert model.graph.initializer == source.graph.initializer


@pytest.mark.parametrize(
    ("inputs", "outputs", "cause"),
    [
        (["a"], ["y"], "do not suffice: the outputs also need 'c'"),
        (["w"], None, "also need 'x', 'c'"),
        (None, ["yy"], "no tensor 'yy'; did you mean 'y'"),
        (["t"], None, "is in 2 places"),
    ],
)
def test_errors(extract, inputs, outputs, cause):
    with pytest.raises(PzkmError, match=f"in.onnx: .*{cause}"):
        extract(BRANCHES, inputs, outputs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pzkm.PzkmWarning")
@pytest.mark.parametrize("seed", range(16))
def test_any_cut_of_a_generated_graph_computes_the_same(extract, seed):
    source, feeds = generated(seed)
    values = every_tensor(source, feeds)
    *inputs, output = random.Random(seed).sample(sorted(values.keys() - feeds.keys()), 4)
    model = extract(source, [*feeds, *inputs], [output], check=False)
    assert_array_equal(run(model, **values)[output], values[output])


def test_the_command_cuts_a_deep_graph(tmp_path):
    source = saved(chain(5000), tmp_path / "model.onnx")
    assert cli("extract", source, source, "--input", "t10", "--output", "t4000", "--output", "t20").returncode == 0
    assert len(onnx.load(source).graph.node) == 3990


LOOP = """(float[3] x) => (float[3] y) <int64 n = {2}, bool go = {1}> {
    last = Loop(n, go, x) <body = body (int64 i, bool c, float[3] a) => (bool d, float[3] b) {
        d = Identity(c) t = Neg(a) b = Add(t, x)
    }>
    t = Abs(last)
    y = Add(t, last)
}"""


def test_what_a_loop_carries_gets_a_shape(extract):
    assert ports(extract(LOOP, outputs=["t"]).graph.output) == {"t": "float32[3]"}


def test_a_new_input_does_not_clash_with_a_name_in_a_subgraph(extract):
    assert_array_equal(run(extract(LOOP, ["x", "t"]), x=X, t=X)["y"], 2 * X)


def test_operators_that_onnx_does_not_infer_keep_the_shape(extract):
    source = parse(
        "(double[n,3] x) => (float[n,3] y) { a = ai.onnx.ml.Scaler(x) b = ai.onnx.ml.Normalizer(a) y = Neg(b) }"
    )
    source.opset_import.add(domain="ai.onnx.ml", version=1)
    assert ports(extract(source, ["b"]).graph.input) == {"b": "float32[n,3]"}


def test_a_weight_gives_a_function_its_type(extract):
    source = FUNCTIONS.replace("y) { [first]", "y) <float[2] w = {1, 2}> { unused = local.Twice(w) [first]")
    assert ports(extract(source, graph="Twice").graph.input) == {"x": "float32[2]"}


def test_an_attribute_of_the_caller_is_noticed_in_a_branch(extract):
    source = """(float[3] x, bool c) => (float[3] y) { y = local.Pick <slope = 0.5> (x, c) }
    <domain: "local", opset_import: ["": 21]>
    Pick <slope> (x, c) => (y) { y = If(c) <
        then_branch = yes () => (float[3] r) { r = LeakyRelu <alpha: float = @slope> (x) },
        else_branch = no () => (float[3] r) { r = Neg(x) }
    > }"""
    with pytest.raises(PzkmError, match="attribute from its caller"):
        extract(source, graph="Pick")
