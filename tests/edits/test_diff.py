import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import CASES, saved, small_cnn, weights_only
from surgery import BRANCHES, CHAIN, FUNCTIONS, edit, op, parse, unchecked_edit
from tools import cli

import pzkm


@pytest.fixture
def diff(tmp_path):
    def diff(first, second):
        pzkm.from_onnx(second, tmp_path / "b.pzkm", compress=True)
        return pzkm.diff(saved(first, tmp_path / "a.onnx"), tmp_path / "b.pzkm")

    return diff


@pytest.mark.parametrize(
    "case", ["ext_attribute_tensors", "sparse_initializer", "duplicate_node_names", "keeps_metadata", "constant_if"]
)
def test_a_model_and_its_conversion_are_the_same(tmp_path, case):
    pzkm.convert(CASES / case / "model.onnx", tmp_path / "model.pzkm", author="someone")
    assert pzkm.diff(CASES / case / "model.onnx", tmp_path / "model.pzkm") == []


def test_order_and_encoding_make_no_difference(diff):
    other = parse(CHAIN)
    other.graph.node.reverse()
    other.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([1, 2, 3], np.float32), "w"))
    assert diff(parse(CHAIN), other) == []


@pytest.mark.filterwarnings("ignore::pzkm.PzkmWarning")
@pytest.mark.parametrize(
    ("source", "operation", "lines"),
    [
        (CHAIN, op("set_metadata", key="k", value="v"), ["+ model: metadata k v"]),
        (CHAIN, op("rename_value", old="a", new="z"), ["~ z: name renamed from a"]),
        (CHAIN, op("rename_value", old="x", new="z"), ["~ z: name renamed from x"]),
        (CHAIN, op("rename_value", old="y", new="z"), ["~ z: name renamed from y"]),
        (CHAIN, op("rename_value", old="w", new="z"), ["~ z: name renamed from w"]),
        (CHAIN.replace("[act]", ""), op("rename_value", old="b", new="z"), ["~ z: name renamed from b"]),
        (CHAIN, op("rename_node", old="act", new="z"), ["~ z: name renamed from act"]),
        (CHAIN, op("add_output", name="a"), ["+ a: float32[2,3]"]),
        (CHAIN, op("set_shape", name="y", shape=["n", 3]), ["~ y: type float32[2,3] -> float32[n,3]"]),
        (CHAIN, op("set_op_type", node="neg", type="Abs"), ["~ neg: type Neg -> Abs"]),
        (CHAIN, op("set_attribute", node="act", name="alpha", value=0.1), ["~ act: attribute alpha 0.5 -> 0.1"]),
        (CHAIN, op("remove_attribute", node="act", name="alpha"), ["~ act: attribute alpha 0.5 -> none"]),
        (CHAIN, op("remove_nodes", names=["act"]), ["- act: b = LeakyRelu(a)", "~ neg: rewired inputs [b] -> [a]"]),
        (CHAIN, op("add_node", type="Abs", inputs=["x"], outputs=["z"]), ["+ z: z = Abs(x)"]),
        (CHAIN, op("set_weight", name="w", values=[1, 2.5, 1]),
         ["~ w: float32[3], 2 of its values changed, largest difference 2"]),
        (BRANCHES, op("set_op_type", node="flip", type="Abs"),
         ["~ flip (in else_branch of If node 'pick'): type Neg -> Abs"]),
        (BRANCHES, op("rename_value", old="a", new="z"), ["~ z: name renamed from a"]),
        (FUNCTIONS, op("set_op_type", node="sum", type="Mul"), ["~ sum (in function 'Twice'): type Add -> Mul"]),
    ],
)  # fmt: skip
def test_an_edit_is_reported_once(diff, source, operation, lines):
    assert list(map(str, diff(parse(source), unchecked_edit(source, operation)))) == lines


def test_quantization_functions_and_opsets(diff):
    other = edit(FUNCTIONS, op("extract", inputs=["a"]), op("set_quantization", name="y", scale=2))
    other.opset_import[0].version = 22
    found = {(item.section, item.change, item.name, item.field) for item in diff(parse(FUNCTIONS), other)}
    assert found >= {
        ("metadata", "changed", "model", "opset ai.onnx"),
        ("functions", "removed", "local::Leak", ""),
        ("weights", "added", "y_scale", ""),
        ("tensors", "changed", "y", "quantization"),
    }


@pytest.mark.parametrize(
    ("first", "second", "changed", "largest"),
    [
        (np.array([2**62, -(2**63)]), np.array([2**62 + 1, -(2**63)]), 1, 1),
        (np.array([-128], np.int8), np.array([127], np.int8), 1, 255),
        (np.array([np.nan, np.inf, 1]), np.array([np.nan, np.inf, 1.5]), 1, 0.5),
        (np.array([np.nan, 0]), np.array([0, 5.0]), 2, "NaN"),
        (np.array([0.0]), np.array([-0.0]), 1, 0),
        (np.array([True]), np.array([False]), 1, 1),
        (np.array([1j]), np.array([4j]), 1, 3),
        (np.array([1, 2, 3], ml_dtypes.int4), np.array([1, -2, 3], ml_dtypes.int4), 1, 4),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), 1, None),
        (np.ones(700_000, np.float32), np.arange(700_000).clip(0, 1).astype(np.float16), 1, 1),
        (np.ones(2), np.ones(3), None, None),
    ],
)
def test_weights_have_their_largest_difference(diff, first, second, changed, largest):
    (found,) = (item.as_json() for item in diff(weights_only(w=first), weights_only(w=second)))
    assert (found["section"], found["changed_values"], found["max_difference"]) == ("weights", changed, largest)


def test_a_constant_nodes_values_are_compared(diff):
    first, second = (parse(f"() => (float y) {{ y = Constant <value = float {{{n}}}> () }}") for n in (1, 4))
    assert [(item.field, item.max_difference) for item in diff(first, second)] == [("attribute value", 3)]


def test_the_command_follows_diff(tmp_path):
    first = saved(small_cnn(), tmp_path / "a.onnx")
    second = saved(edit(small_cnn(), op("rename_node", old="fc", new="\x1b[2J")), tmp_path / "b.onnx")
    same, text, data = cli("diff", first, first), cli("diff", first, second), cli("diff", first, second, "--json")
    trouble = cli("diff", first, tmp_path / "absent.onnx")
    assert [result.returncode for result in (same, text, data, trouble)] == [0, 1, 1, 2]
    assert text.stdout == "Nodes (1)\n  ~ \\x1b[2J: name renamed from fc\n"
    assert json.loads(data.stdout)["differences"][0]["before"] == "fc"
    assert "absent.onnx" in trouble.stderr


def test_an_output_that_is_an_input_too_has_its_own_declaration(diff):
    first, second = (parse(f"(float[3] x) => (float[{size}] x) {{}}") for size in (3, "n"))
    second.graph.output[0].type.denotation = "AUDIO"
    assert [(d.section, d.after) for d in diff(first, second)] == [("outputs", "float32[n] AUDIO")]
