import gc
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import big_model, model_of, saved, through, with_subgraphs
from onnx import TensorProto, helper, numpy_helper
from rewriting import parse

import pzkm

IMAGE = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)


@pytest.mark.parametrize(
    "route", [(".pzkm", {}), (".pzkm", {"compress": True}), (".json", {}), (".onnx", {"external_data": True})]
)
def test_outputs_equal_those_of_the_onnx_file(cnn_onnx, route):
    session = pzkm.session(through(cnn_onnx, route[0], **route[1]), ["CPUExecutionProvider"])
    assert isinstance(session, onnxruntime.InferenceSession)
    feeds = {"image": IMAGE}
    np.testing.assert_equal(session.run(None, feeds), onnxruntime.InferenceSession(cnn_onnx).run(None, feeds))


def test_subgraphs_functions_and_sparse_weights(tmp_path):
    path = through(saved(with_subgraphs(), tmp_path / "m.onnx"), ".pzkm")
    assert pzkm.run(path, {"x": np.ones(300, np.float32), "c": True})["y"][:3].tolist() == [2, 9, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_are_mapped_from_the_file_through_a_link(tmp_path):
    path = through(big_model(tmp_path / "m.onnx", 2, 1), ".pzkm").rename(tmp_path / "模型.pzkm")
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "link.pzkm").symlink_to(path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = pzkm.session(tmp_path / "elsewhere" / "link.pzkm", sess_options=options)
    assert str(path) in Path("/proc/self/maps").read_text("utf-8")
    assert session.run(None, {"x0": np.float32([10])}) == [13]


def test_compressed_weights_above_the_limit_of_protobuf_use_a_temporary_file(tmp_path, monkeypatch):
    path = through(big_model(tmp_path / "m.onnx", 2, 1), ".pzkm", compress=True)
    monkeypatch.setattr("pzkm._running.mapping.MAX_MESSAGE", 2**20)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    session = pzkm.session(path)
    assert session.run(None, {"x0": np.float32([10])}) == [13] and list(tmp_path.glob(".pzkm-*"))
    del session
    gc.collect()
    assert not list(tmp_path.glob(".pzkm-*"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, r"input 'image' \(float32\[1,3,32,32\]\) is missing"),
        ({"imgae": IMAGE}, "no input 'imgae'; did you mean 'image'"),
        ({"image": IMAGE[0, 0]}, r"'image' has shape \[32,32\], but the model takes \[1,3,32,32\]"),
        ({"image": IMAGE.astype(float) * 1e300}, "'image' is float64, but the model takes float32: the value"),
        ({"image": IMAGE.astype(np.uint8)}, "'image' is uint8, but the model takes float32; if these are pixels"),
        ({"image": np.array([[1], [2, 3]], object)}, "pad ragged rows"),
        ({"arr_0": {"image": IMAGE}}, r"such as a dict; .*savez\(file, \*\*arrays\)"),
    ],
)
def test_a_wrong_input_is_named(cnn_pzkm, tmp_path, arrays, message):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(pzkm.PzkmError, match=rf"in\.npz: .*{message}"):
        pzkm.run(cnn_pzkm, tmp_path / "in.npz", tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()


def test_any_layout_of_an_array_is_read(cnn_pzkm, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", image=np.asfortranarray(IMAGE.astype(">f4")))
    np.testing.assert_equal(pzkm.run(cnn_pzkm, tmp_path / "in.npz"), pzkm.run(cnn_pzkm, {"image": IMAGE}))
    with pytest.raises(pzkm.PzkmError, match=r"not a readable \.npz"):
        pzkm.run(cnn_pzkm, cnn_pzkm)


def test_strings_and_sequences_reach_the_archive(tmp_path):
    words = helper.make_tensor_value_info("words", TensorProto.STRING, [2])
    parts = helper.make_tensor_sequence_value_info("file", TensorProto.STRING, None)
    model = model_of([helper.make_node("SplitToSequence", ["words"], ["file"])], [words], [parts])
    pzkm.run(saved(model, tmp_path / "m.onnx"), {"words": np.array(["你", "好"])}, tmp_path / "out.npz")
    assert {key: value.tolist() for key, value in np.load(tmp_path / "out.npz").items()} == {
        "file/0": ["你"],
        "file/1": ["好"],
    }


def test_a_model_that_the_runtime_refuses(tmp_path):
    path = saved(
        model_of([helper.make_node("No\x1bSuch", ["x"], ["y"])], [("x", [1])], [("y", [1])]), tmp_path / "m.onnx"
    )
    with pytest.raises(pzkm.PzkmError, match=r"m\.onnx: ONNX Runtime cannot load the model: .*No\\x1bSuch"):
        pzkm.session(path)


def test_a_missing_extra_names_its_install_command(cnn_pzkm, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(pzkm.PzkmError, match="pip install onnxruntime"):
        pzkm.session(cnn_pzkm)


def test_changing_providers_never_reads_another_file(cnn_pzkm):
    session = pzkm.session(cnn_pzkm)
    session.set_providers(["CPUExecutionProvider"])
    pzkm.convert(cnn_pzkm, cnn_pzkm, author="a longer name moves the weights" * 9)
    with pytest.raises(pzkm.PzkmError, match="has changed"):
        session.set_providers(["CPUExecutionProvider"])


def test_long_lists_of_sizes_stay_where_shape_inference_can_read_them(tmp_path):
    sizes, parts = (
        numpy_helper.from_array(np.ones(3000, np.int64), "sizes"),
        helper.make_tensor_sequence_value_info("y", 1, None),
    )
    model = model_of([helper.make_node("SplitToSequence", ["x", "sizes"], ["y"])], [("x", [3000])], [parts], [sizes])
    assert (
        len(pzkm.run(through(saved(model, tmp_path / "m.onnx"), ".pzkm"), {"x": np.ones(3000, np.float32)})["y"])
        == 3000
    )


def test_float8_outputs_are_values(tmp_path):
    cast = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT8E4M3FN)
    model = model_of([cast], [("x", [2])], [helper.make_tensor_value_info("y", TensorProto.FLOAT8E4M3FN, [2])])
    pzkm.run(saved(model, tmp_path / "m.onnx"), {"x": np.float32([1, 2])}, tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [1, 2]


def echo(folder, element, make=helper.make_tensor_value_info):
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], *([make(name, element, None)] for name in "xy"))
    return saved(model, folder / "m.onnx")


@pytest.mark.parametrize(
    ("element", "given", "expected"),
    [
        (TensorProto.FLOAT, [[1, 2.5]], [[1, 2.5]]),
        (TensorProto.INT32, 7, 7),
        (TensorProto.INT32, [], []),
        (TensorProto.STRING, np.array(["é".encode(), "b"], object), ["é", "b"]),
    ],
)
def test_plain_python_values_take_the_type_of_their_input(tmp_path, element, given, expected):
    assert pzkm.run(echo(tmp_path, element), {"x": given})["y"].tolist() == expected


@pytest.mark.parametrize(
    ("element", "inputs", "message"),
    [
        (TensorProto.INT32, {"x": [1.5]}, "is float64, but the model takes int32"),
        (TensorProto.UINT8, {"x": [256]}, "the value 256 does not fit uint8"),
        (TensorProto.FLOAT, {"x": [[1], [2, 3]]}, "is ragged"),
        (TensorProto.STRING, {"x": np.array([b"\xff"])}, "bytes in UTF-8"),
        (TensorProto.STRING, {"x": [None]}, "must hold strings"),
        (TensorProto.FLOAT, {0: 1}, "has no input '0'"),
        (TensorProto.FLOAT, np.ones(1), "dict of arrays by name"),
    ],
)
def test_values_that_would_change_on_the_way_in_are_refused(tmp_path, element, inputs, message):
    with pytest.raises(pzkm.PzkmError, match=message):
        pzkm.run(echo(tmp_path, element), inputs)


def test_a_sequence_goes_in_as_it_comes_out(tmp_path):
    np.savez(tmp_path / "in.npz", **{"x/1": np.float32([2, 3]), "x/0": np.float32([1])})
    path = echo(tmp_path, TensorProto.FLOAT, helper.make_tensor_sequence_value_info)
    assert [item.tolist() for item in pzkm.run(path, tmp_path / "in.npz")["y"]] == [[1], [2, 3]]


@pytest.mark.parametrize("use", [pzkm.run, pzkm.profile])
@pytest.mark.parametrize(("given", "taken", "name"), [("float", "bfloat16", "y"), ("bfloat16", "float", "x")])
def test_a_bfloat16_port_is_named(use, given, taken, name):
    to = TensorProto.DataType.Value(taken.upper())
    with pytest.raises(pzkm.PzkmError, match=f"'{name}' is bfloat16.*Cast"):
        use(parse(f"({given}[2] x) => ({taken}[2] y) {{ y = Cast<to={to}>(x) }}"))
