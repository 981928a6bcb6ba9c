import io
import json
import os
import re
import struct

import numpy as np
import pytest
from models import model_of, saved, small_cnn, through, weights_only
from onnx import helper

import pzkm


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def dumped(path, **options):
    pzkm.dump(path, stream := io.StringIO(), **options)
    return strict(stream.getvalue())


def restored(dump, folder):
    (folder / "edited.json").write_text(json.dumps(dump))
    return pzkm.to_onnx(folder / "edited.json")


def test_a_dump_is_readable(cnn_pzkm, cnn_onnx):
    dump = dumped(cnn_pzkm)
    assert (dump["model_name"], dump["all_tensor_num"], dump["layer_num"]) == ("small_cnn", 21, 10)
    assert dump["layer_buffer"][0]["attrs"]["buffer"][0] == {"key": "kernel_shape", "type": "INTS", "ints": [3, 3]}
    assert dump["layer_buffer"][0]["input_id"][1] == {"tensor_id": 1, "tensor": "conv1.weight"}
    assert dump["tensor_buffer"][1]["weights"] == {"encoding": "RAW_DATA", "ele_num": 432, "omitted_bytes": 1728}
    assert len(dump["tensor_buffer"][2]["weights"]["values"]) == 16
    assert dumped(cnn_onnx) | {"create_time": 0} == dump | {"create_time": 0}


def test_odd_floats_are_strict_json_and_return(tmp_path):
    odd = np.frombuffer(struct.pack("<3fI2f", 0.1, np.inf, np.nan, 0xFFC00001, -np.inf, -0.0), np.float32)
    source = saved(weights_only(w=odd), tmp_path / "m.onnx")
    values = dumped(source)["tensor_buffer"][0]["weights"]["values"]
    assert values == [0.1, "Infinity", "NaN", "NaN(0xffc00001)", "-Infinity", -0.0]
    assert through(source, ".json", ".onnx").read_bytes() == source.read_bytes()


def test_text_is_readable_but_cannot_steer_a_terminal(tmp_path):
    source = saved(model_of([helper.make_node("Relu", ["名"], ["\x1b\x9b\u202e"])]), tmp_path / "m.onnx")
    text = through(source, ".json").read_text("utf-8")
    assert '"名"' in text and r'"\u001b\u009b\u202e"' in text
    pzkm.dump(source, stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    stream.seek(0)
    assert strict(stream.read())["tensor_buffer"][0]["name"] == "名"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_encoding_line_ends_and_escapes(cnn_onnx, encoding, monkeypatch):
    monkeypatch.setattr("pzkm._core.blobs.CHUNK", 997)  # so that pieces end in every awkward place
    path = through(cnn_onnx, ".json")
    text = path.read_text().replace("\n", "\r\n").replace("/", "\\/").replace("+", "\\u002B")
    path.write_bytes(text.encode(encoding))
    assert pzkm.to_onnx(path) == small_cnn()


def test_edits_take_effect(cnn_onnx, tmp_path):
    dump = dumped(cnn_onnx, weights=True)
    dump["tensor_buffer"][0]["shape"]["dims"][0] = "batch"
    dump["tensor_buffer"][2]["weights"]["values"][0] = 7
    del dump["layer_buffer"][2]
    dump["tensor_buffer"] = [tensor for tensor in dump["tensor_buffer"] if tensor["name"] != "relu1_out"]
    dump["layer_buffer"][2]["input_id"] = [{"tensor": "bn1_out"}]
    graph = restored(dump, tmp_path).graph
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert graph.initializer[1].raw_data[:4] == struct.pack("<f", 7)
    assert [(*node.input, *node.output) for node in graph.node[2:5:2]] == [
        ("bn1_out", "pool1_out"),
        ("conv2_out", "relu2_out"),
    ]


def test_renaming_a_tensor_renames_its_uses(cnn_onnx, tmp_path):
    dump = dumped(cnn_onnx, weights=True)
    dump["tensor_buffer"][0]["name"] = "pixels"
    with pytest.warns(pzkm.PzkmWarning, match="'image'.*'pixels'"):
        assert restored(dump, tmp_path).graph.node[0].input[0] == "pixels"


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("author", 3, "$.author: expected a string, not 3"),
        ("auther", "x", "$: unknown field 'auther'; did you mean 'author'"),
        ("format_version", 2, "needs a newer pzkm"),
        ("graph", None, "needs the field 'graph'"),
        ("graph.initializer", [1], "$.tensor_buffer[2]: it has values"),
        ("graph.initializer", [1, 1], "$.tensor_buffer[1]: it has values, so the graph's 'initializer' must list"),
        ("graph.name", "other", "$.graph.name: the main graph's name is 'model_name'"),
        ("tensor_buffer.1.weights", None, "$.tensor_buffer[1]: the graph's 'initializer' lists its id, but"),
        ("tensor_buffer.1.weights.encoding", 9, "$.tensor_buffer[1].weights.encoding: expected one of RAW_DATA"),
        ("tensor_buffer.1.shape.dims.0", "n", "$.tensor_buffer[1].weights: a tensor with values needs a number"),
        ("layer_buffer.0.attrs.buffer.0.f", "x", "buffer[0].f: expected a value that fits float32"),
        ("model_runtime_output_id", [3], "$.model_runtime_output_id: this disagrees"),
        ("tensor_buffer.1.id", 0, "$.tensor_buffer[1].id: another tensor"),
        ("tensor_buffer.1.data_type", "FP33", "$.tensor_buffer[1].data_type: 'FP33' is no DataType; did you mean"),
        ("tensor_buffer.1.shape.dims.0", 2**40, "$.tensor_buffer[1].weights: there are 1728 bytes"),
        ("tensor_buffer.1.shape.dims.0", 1.5, "$.tensor_buffer[1].shape.dims[0]: expected an integer"),
        ("tensor_buffer.1.weights.base64", "A?" * 3000, "$.tensor_buffer[1].weights.base64: this is not valid"),
        ("tensor_buffer.1.weights.base64", None, "$.tensor_buffer[1].weights: expected either"),
        ("tensor_buffer.2.weights.values", [1], "$.tensor_buffer[2].weights.values: there are 1 values"),
        ("tensor_buffer.2.weights.values.3", 1e39, "values[3]: expected a value that fits float32"),
        ("tensor_buffer.2.weights.values.3", True, "values[3]: expected a value that fits float32"),
        ("layer_buffer.0.input_id.0.tensor_id", 99, "$.layer_buffer[0].input_id[0].tensor_id: no tensor"),
        ("layer_buffer.0.input_id.0.tensor", "probs", "$.layer_buffer[0].input_id[0]: tensor_id 0 is 'image'"),
        ("layer_buffer.0.input_id.0", {"tensor": "imag"}, "did you mean 'image'"),
        ("layer_buffer.0.attrs.buffer.0.ints", 3, "$.layer_buffer[0].attrs.buffer[0].ints: expected a list"),
        ("layer_buffer.0.attrs.buffer.0.ints", [2**63], "ints[0]: expected an integer from"),
    ],
)
def test_a_mistake_is_reported_with_its_path(cnn_onnx, tmp_path, path, value, message):
    holder = dump = dumped(cnn_onnx, weights=True)
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        holder = holder[step]
    holder[last] = value
    with pytest.raises(pzkm.PzkmError, match=r"edited\.json: .*" + re.escape(message)):
        restored(dump, tmp_path)


def test_a_dump_without_weights_is_refused_with_the_remedy(cnn_onnx, tmp_path):
    with pytest.raises(pzkm.PzkmError, match="dump --weights"):
        restored(dumped(cnn_onnx), tmp_path)
    with pytest.raises(pzkm.PzkmError, match="refusing to replace the model"):
        pzkm.dump(cnn_onnx, cnn_onnx)


@pytest.mark.parametrize("share", [0.02, 0.5, 0.99])
def test_a_truncated_dump_says_so(cnn_onnx, share):
    path = through(cnn_onnx, ".json")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(pzkm.PzkmError, match="truncated"):
        pzkm.to_onnx(path)


@pytest.mark.parametrize("weights", [False, True])
def test_a_dump_never_takes_the_name_of_a_binary_format(cnn_onnx, cnn_pzkm, weights):
    before = cnn_pzkm.read_bytes()
    for target in (cnn_pzkm, cnn_pzkm.with_suffix(".ONNX"), cnn_pzkm.with_suffix(".npz")):
        with pytest.raises(pzkm.PzkmError, match="a dump is JSON"):
            pzkm.dump(cnn_onnx, target, weights=weights)
    assert cnn_pzkm.read_bytes() == before
    pzkm.dump(cnn_onnx, cnn_onnx.with_suffix(".txt"))


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/fd")
def test_a_dump_is_written_into_a_pipe_or_an_open_file(tmp_path):
    source = saved(weights_only(w=np.float32([1])), tmp_path / "m.onnx")
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        pzkm.dump(source, tmp_path / "pipe")
        assert strict(pipe.read())["all_tensor_num"] == 1
    with open(tmp_path / "log", "a") as log:
        print("before", file=log, flush=True)
        pzkm.dump(source, f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_text().startswith("before\n{")


def test_negative_zero_keeps_its_sign_as_jq_writes_it(tmp_path):
    path = through(source := saved(weights_only(w=np.float32([-0.0, 1, -0.0])), tmp_path / "m.onnx"), ".json")
    path.write_text(path.read_text().replace("-0.0", "-0"))
    assert pzkm.to_onnx(path).SerializeToString() == source.read_bytes()
