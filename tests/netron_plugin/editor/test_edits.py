"""On the routes: an edit does what the page shows, and every node can be edited to the end."""

import json

import pytest
from editor_client import Client
from models import saved, small_cnn
from onnx import helper, numpy_helper
from surgery import CHAIN, op, parse

from pzkm.netron_plugin.editor.wording import in_page_words


@pytest.fixture
def cnn(tmp_path):
    return Client(saved(small_cnn(), tmp_path / "model.onnx"))


def test_outputs_at_a_cut_stay_through_later_edits(cnn):
    cnn.edit(op("remove_nodes", names=["fc"], mode="with_children"), op("add_output", name="relu1_out"))
    assert [output.name for output in cnn.save().graph.output] == ["flatten_out", "relu1_out"]
    cnn.do("undo")
    cnn.edit(op("remove_nodes", names=["flatten"]))
    assert [output.name for output in cnn.save().graph.output] == ["flatten_out"]


def test_an_edit_that_changes_nothing_is_not_listed(cnn):
    same = op("set_attribute", node="fc", name="transB", value=1), op("set_shape", name="image", shape=[1, 3, 32, 32])
    assert [cnn.edit(operation).json["unchanged"] for operation in same] == [True, True]
    assert not cnn.edit(op("set_attribute", node="softmax", name="axis", value=0)).json["unchanged"]
    assert cnn.labels() == ["Set axis = 0 on softmax"]


@pytest.mark.parametrize(
    ("question", "query", "meant"),
    [
        ("tensors", "pool1", "pool1_out"),
        ("tensors", "conv1", "conv1_out"),
        ("tensors", "softmax", "probs"),
        ("tensors", "IMAGE ", "image"),
        ("tensors", "relu", None),
        ("tensors", "nothing", None),
        ("operators", "relu", "Relu"),
        ("operators", "leaky", "LeakyRelu"),
        ("operators", "gelu", "com.microsoft.Gelu"),  # ONNX has it only from opset 20
        ("operators", "pool", None),
        ("dtypes", "INT8", "int8"),
    ],
)
def test_what_typed_text_means(cnn, question, query, meant):
    answer = cnn.ask(question, path=[], query=query).json
    assert answer["meant"] == meant and (meant is None or answer["choices"][0][0] == meant)


def test_freed_weights_are_offered_and_their_names_are_free(cnn):
    cnn.edit(op("remove_nodes", names=["fc"], mode="only"))
    choices = dict(cnn.ask("tensors", path=[], query="fc.").json["choices"])
    assert choices == {"fc.bias": "unused weight float32[10]", "fc.weight": "unused weight float32[10,32]"}
    cnn.edit(op("add_weight", name="fc.bias", values=[7.0] * 10))
    inputs = ["flatten_out", "fc.weight", "fc.bias"]
    cnn.edit(op("add_node", type="Gemm", inputs=inputs, outputs=["fc_out"], attributes={"transB": 1}))
    weights, source = ({t.name: t for t in model.graph.initializer} for model in (cnn.save(), small_cnn()))
    assert weights["fc.weight"] == source["fc.weight"] and numpy_helper.to_array(weights["fc.bias"])[0] == 7


def test_every_node_has_a_form_whatever_its_name(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = Abs(x) [a] y = Neg(a) }")
    model.graph.node.extend(helper.make_node("Log", ["x"], outputs, domain="local") for outputs in ([], [""]))
    model.opset_import.add(domain="local", version=1)
    client = Client(saved(model, tmp_path / "model.onnx"))
    for index in (3, 2, 0):
        form = client.ask("node", path=[], index=index).json
        client.edit(op("rename_node", old=form["handle"], new=f"n{index}", graph=form["graph"]))
    assert [node.name for node in client.save().graph.node] == ["n0", "a", "n2", "n3"]


def test_values_that_are_not_listed_have_a_reason(cnn):
    weight, bias = (cnn.ask("tensor", path=[], name=f"fc.{name}").json for name in ("weight", "bias"))
    assert weight["values"] is None and "320 values are too many" in weight["whyHidden"]
    assert len(json.loads(bias["values"])) == 10 and bias["whyHidden"] is None


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (op("rename_value", old="a", new=""), "the name must not be empty"),
        (op("set_metadata", key="", value="v"), "the key must not be empty"),
        (op("set_type", name="x", dtype="real"), "the type must be an element type"),
        (op("set_quantization", name="a", scale=0), "the scale must be above 0"),
        (op("set_quantization", name="a", scale=1, zero_point="z"), "the zero point is wrong"),
        (op("set_quantization", name="a", scale=[1, 2]), "needs an axis"),
        (op("set_weight", name="w", values=[1]), "change the shape field if that is meant"),
        (op("set_batch", value={"$typed": "size", "text": "8,3"}), "give one number or one name, not '8,3'"),
    ],
)
def test_refusals_use_the_words_of_the_forms(tmp_path, operation, message):
    assert message in Client(saved(parse(CHAIN), tmp_path / "model.onnx")).edit(operation).json["error"]


def test_a_tensor_that_is_named_like_a_field_keeps_its_name():
    assert in_page_words("'scale' is already an output") == "'scale' is already an output"
