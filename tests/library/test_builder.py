import runpy

import ml_dtypes
import numpy as np
import onnx
import pytest
from models import ROOT, through
from onnx import helper

import pzkm


@pytest.fixture
def builder():
    builder = pzkm.Builder(name="net", author="彭", version="2.1")
    builder.input("x", "float32", ["batch", 4])
    builder.weight("w", np.arange(12, dtype=np.float32).reshape(4, 3))
    builder.weight("count", np.int64([1]))
    return builder


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / "build_conv.py")
    assert capsys.readouterr().out == "inferred (1, 64, 112, 112), computed (1, 64, 112, 112)\n"


def test_a_built_model_runs_and_keeps_its_header_through_onnx(builder, tmp_path):
    y = builder.layer("Gemm", ["x", "w"], alpha=2)
    assert (y.dtype, y.shape) == (np.float32, ("batch", 3))
    clipped = builder.layer("Clip", [y, None, builder.weight("top", np.float32(40))])
    best, where = builder.multi_layer("TopK", [clipped, "count"], ["best", "where"])
    assert (where.dtype, where.shape) == (np.int64, ("batch", 1))
    flat = builder.layer("Reshape", [best, builder.layer("Constant", value=np.int64([-1, 1, 1]))], "flat")
    assert builder.output(flat).shape[1:] == (1, 1)
    builder.save(tmp_path / "m.pzkm")
    onnx.checker.check_model(through(tmp_path / "m.pzkm", ".onnx"), full_check=True)
    assert pzkm.run(tmp_path / "m.pzkm", {"x": np.eye(4, dtype=np.float32) * 2})["flat"].ravel().tolist() == [
        8,
        20,
        32,
        40,
    ]
    for path in (tmp_path / "m.pzkm", through(tmp_path / "m.pzkm", ".onnx", ".pzkm")):
        model = pzkm.open(path)
        assert (model.name, model.author, model.version, model.tensors[y.name].shape) == ("net", "彭", "2.1", y.shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.layer("Rellu", ["x"]), "not an ONNX operator; did you mean 'Relu'"),
        (lambda b: b.layer("MatMul", ["x"]), r"lacks its input 1 \(B\)"),
        (lambda b: b.layer("Relu", ["count_"]), "no tensor 'count_'; did you mean 'count'"),
        (lambda b: b.layer("Relu", [np.ones(3)]), r"weight\(\)"),
        (lambda b: b.layer("Softmax", ["x"], axsi=1), "'axsi'.*did you mean 'axis'"),
        (lambda b: b.layer("Softmax", ["x"], axis="last"), "'axis'.*an integer"),
        (lambda b: b.layer("Concat", ["x"]), "required attribute 'axis'"),
        (lambda b: b.layer("Add", ["x", "count"]), "type clash"),
        (lambda b: b.layer("MatMul", ["w", "w"]), "shape clash"),
        (lambda b: b.layer("Relu", ["x"], "w"), "'w' is already taken"),
        (lambda b: b.input("y", "flaot32", [1]), "dtype of 'y'.*did you mean 'float32'"),
        (lambda b: b.input("y", np.float32, [1.5]), "shape of 'y'"),
        (lambda b: b.input("y", np.float32, None), "needs a shape"),
        (lambda b: b.weight("y", [[1], [2, 3]]), "no array"),
        (lambda b: b.output("x", shape=[1, 5]), r"float32\[batch,4\], not float32\[1,5\]"),
        (lambda b: b.quantization("w", [0.1, 0.2], axis=1), "needs 3 scales"),
        (lambda b: b.quantization("w", 0), "above 0"),
        (lambda b: b.save("never.pzkm"), "no output"),
    ],
)
def test_a_mistake_is_refused_at_once_and_changes_nothing(builder, tmp_path, call, message):
    with pytest.raises(pzkm.PzkmError, match=message):
        call(builder)
    builder.output(builder.layer("Relu", ["x"], "y"))
    builder.save(tmp_path / "m.onnx")
    assert pzkm.verify(tmp_path / "m.onnx") == [] and len(onnx.load(tmp_path / "m.onnx").graph.node) == 1


def test_an_optional_output_may_be_omitted(builder):
    y, scale = builder.multi_layer("LayerNormalization", ["x", builder.weight("g", np.ones(4, "f"))], ["y", "", "inv"])
    assert (y.shape, scale.shape) == (("batch", 4), ("batch", 1))


def test_custom_domains(builder, tmp_path):
    y = builder.layer("Mine", ["x"], domain="my.ops", gain=0.5, attributes={"name": "n"})
    with pytest.raises(pzkm.PzkmError, match="pass dtype and shape"):
        builder.output(y)
    builder.output(builder.layer("Relu", [y]), "float32", [None, 4])
    builder.save(tmp_path / "m.pzkm")
    model = pzkm.open(tmp_path / "m.pzkm")
    assert (model.opsets, model.layers[0].attributes) == ({"": 21, "my.ops": 1}, {"name": "n", "gain": 0.5})


def test_subgraphs_may_capture(builder, tmp_path):
    def branch(op):
        return helper.make_graph([helper.make_node(op, ["x"], [op])], op, [], [onnx.ValueInfoProto(name=op)])

    y = builder.layer("If", [builder.input("c", bool, [])], "y", then_branch=branch("Neg"), else_branch=branch("Abs"))
    assert builder.output(y).shape == ("batch", 4)
    builder.save(tmp_path / "m.pzkm")
    assert pzkm.run(tmp_path / "m.pzkm", {"x": np.ones((1, 4), np.float32), "c": True})["y"].sum() == -4


def test_quantization_parameters_are_stored_and_exported(builder, tmp_path):
    builder.output(builder.layer("MatMul", ["x", "w"], "y"))
    builder.quantization("y", 0.5, 128)
    builder.quantization("w", np.float32([1, 2, 4]), [0, 1, -1], axis=1)
    builder.save(tmp_path / "m.pzkm")
    x, y, w = (pzkm.open(through(tmp_path / "m.pzkm", ".onnx", ".pzkm")).tensors[name].quantization for name in "xyw")
    assert (x, y.scale, y.zero_point, y.axis) == (None, 0.5, 128, None)
    assert (w.scale.tolist(), w.zero_point.tolist(), w.axis) == ([1, 2, 4], [0, 1, -1], 1)
    assert pzkm.run(tmp_path / "m.pzkm", {"x": np.ones((1, 4), np.float32)})["y"].tolist() == [[18, 22, 26]]


def test_a_type_may_be_spelt_as_in_numpy_or_onnx(builder):
    for number, dtype in enumerate(("float", "<f4", np.single, np.dtype("f"), onnx.TensorProto.FLOAT)):
        assert builder.input(f"in{number}", dtype, np.array([2, 3])) == pzkm.Value(f"in{number}", np.float32, (2, 3))
    for dtype in (None, "flaot32", "datetime64"):
        with pytest.raises(pzkm.PzkmError, match="the dtype of 'bad' must be an element type"):
            builder.input("bad", dtype, [1])


def test_the_standard_domain_has_one_version():
    with pytest.raises(pzkm.PzkmError, match="as `opset`"):
        pzkm.Builder(domains={"ai.onnx": 13})


def test_the_ir_version_knows_the_types_of_the_weights(tmp_path):
    b = pzkm.Builder("packed", opset=17)
    b.output(b.weight("codes", np.zeros(4, ml_dtypes.int4)))
    b.save(tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx").ir_version == 10
