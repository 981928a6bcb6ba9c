"""A checkpoint goes into the weights that were made from it, or is refused."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from rewriting import parse

import pzkm
from pzkm._core import arrays
from pzkm.converters.weights.checkpoint import open_checkpoint

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def safetensors(path, tensors):
    graph = onnx.GraphProto(initializer=[numpy_helper.from_array(array, name) for name, array in tensors.items()])
    pzkm.convert(onnx.helper.make_model(graph), path)
    return path


def network(*layers, **weights):
    """Return a chain of nodes, each given as its name, its operator and its weight."""
    model = parse("(float[1,n] t0) => (float[1,m] y) { y = Identity(t0) }", **weights)
    model.graph.node[0].input[0] = f"t{len(layers)}"
    for number, (name, op_type, weight) in reversed(list(enumerate(layers))):
        model.graph.node.insert(0, onnx.helper.make_node(op_type, [f"t{number}", weight], [f"t{number + 1}"], name))
    return model


def read_weights(model):
    """Return the weight that each node of the chain reads, in order."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    return [stored[node.input[1]] for node in model.graph.node if node.input[1:]]


@pytest.fixture
def loaded(tmp_path):
    def load(model, new, old=None, **options):
        new, old = (
            safetensors(tmp_path / "new.safetensors", new),
            old and safetensors(tmp_path / "old.safetensors", old),
        )
        load.report = pzkm.edit(model, tmp_path / "out.onnx", load_weights=new, exported_from=old, **options)
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        return read_weights(onnx.load(tmp_path / "out.onnx"))

    return load


def tuned(checkpoint):
    return {name: array + floats(*array.shape).astype(array.dtype) for name, array in checkpoint.items()}


def test_renamed_transposed_reshaped_and_cast(loaded):
    old = {"a.weight": floats(40, 40), "b.weight": floats(30, 40).astype(np.float16), "b.bias": floats(30)}
    layers = [("", "MatMul", "m1"), ("", "MatMul", "m2"), ("", "Add", "m3")]
    model = network(*layers, m1=old["a.weight"].T, m2=old["b.weight"].T.astype(np.float32), m3=old["b.bias"][None])
    new = tuned(old)
    np.testing.assert_equal(loaded(model, new, old), [new["a.weight"].T, new["b.weight"].T, new["b.bias"][None]])
    assert sorted(tuple(row.values()) for row in loaded.report["replaced"]) == [
        ("m1", "a.weight", True, False),
        ("m2", "b.weight", True, True),
        ("m3", "b.bias", False, False),
    ]


def test_a_folded_weight_that_kept_its_name(loaded, tmp_path):
    old = {"conv": floats(4), "scale": floats(4), "fc": floats(4)}
    model = network(("", "Mul", "conv"), ("", "Add", "fc"), conv=old["conv"] * old["scale"], fc=old["fc"])
    new = tuned(old)
    with pytest.raises(pzkm.PzkmError, match=r"(?s)no place for 2 of the 3.*'conv' changed.*'scale' changed"):
        loaded(model, new, old)
    assert not (tmp_path / "out.onnx").exists()
    expected = [old["conv"] * old["scale"], new["fc"]]
    with pytest.warns(pzkm.PzkmWarning, match="no place for 2"):
        np.testing.assert_equal(loaded(model, new, old, allow_unplaced=True), expected)
    counted = {"bn.num_batches_tracked": np.array(7)}
    np.testing.assert_equal(loaded(model, old | {"fc": new["fc"]} | counted, old), expected)


@pytest.mark.parametrize("old_names", [["embed"], ["embed", "head"]])
@pytest.mark.parametrize("new_names", [["embed"], ["embed", "head"]])
def test_tied_tensors(old_names, new_names, loaded):
    before, after = floats(5, 3), floats(5, 3)
    model = network(("", "MatMul", "embed"), ("", "MatMul", "m"), embed=before, m=before.T)
    found = loaded(model, dict.fromkeys(new_names, after), dict.fromkeys(old_names, before))
    np.testing.assert_equal(found, [after, after.T])


def test_a_tensor_that_is_kept_for_one_reader_and_folded_for_another(loaded):
    old = {"embed": floats(30, 20)}
    layers = ("", "MatMul", "embed"), ("", "MatMul", "head")
    with pytest.raises(pzkm.PzkmError, match="'embed' changed, but weight 'head' is a scaled copy"):
        loaded(network(*layers, **old, head=old["embed"].T * floats(20, 1)), tuned(old), old)
    loaded(network(*layers, **old, head=floats(20, 30)), tuned(old), old)


def test_tensors_that_are_no_longer_tied(loaded):
    before, new = floats(5, 3), {"embed": floats(5, 3), "head": floats(5, 3)}
    model = network(("", "MatMul", "embed"), ("", "MatMul", "m"), embed=before, m=before.T)
    np.testing.assert_equal(loaded(model, new, dict.fromkeys(new, before)), [new["embed"], new["head"].T])
    with pytest.raises(pzkm.PzkmError, match="'head' is not in the old checkpoint"):
        loaded(model, new, {"embed": before})


def test_a_partial_checkpoint_does_not_pass_for_a_tied_one(loaded):
    twin = floats(4)
    old = {"a": twin, "b": twin, "c": floats(4)}
    model, new = network(*(("", "Add", name) for name in old), **old), {"a": floats(4)}
    with pytest.raises(pzkm.PzkmError, match="'a' equalled 'b', which the new checkpoint lacks"):
        loaded(model, new, old)
    with pytest.warns(pzkm.PzkmWarning):
        np.testing.assert_equal(loaded(model, new, old, allow_unplaced=True), [new["a"], twin, old["c"]])


@pytest.mark.parametrize("start", [np.zeros(4, np.float32), floats(4)], ids=["zeros", "cloned"])
@pytest.mark.parametrize("trained", [("a.bias", "b.bias"), ("a.bias",), ("b.bias",)], ids=str)
@pytest.mark.parametrize("clue", ["names", "identity", "node names", "dynamo", None])
def test_equal_tensors_that_now_differ(start, trained, clue, loaded):
    old = {"a.bias": start, "b.bias": start}
    new = old | {name: floats(4) for name in trained}
    second = "b.bias" if clue in ("names", "identity") else "a.bias"
    nodes = ("/a/Add", "/b/Add") if clue == "node names" else ("", "")
    weights = old if clue == "names" else {"a.bias": start}
    model = network((nodes[0], "Add", "a.bias"), (nodes[1], "Add", second), **weights)
    for node, module in zip(model.graph.node, "ab", strict=False) if clue == "dynamo" else ():
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=f"['', 'net', 'net.{module}', 'add']")
    if clue == "identity":
        model.graph.node.insert(0, onnx.helper.make_node("Identity", ["a.bias"], ["b.bias"]))
    if clue:
        np.testing.assert_equal(loaded(model, new, old), list(new.values()))
    else:
        with pytest.raises(pzkm.PzkmError, match=r"nothing tells which of 'a\.bias', 'b\.bias' it is"):
            loaded(model, new, old)


def test_the_graphs_own_constants_stay(loaded):
    ones, one = np.ones(4, np.float32), np.array(1, np.float32)
    old = {"norm.weight": ones, "temperature": one}
    model = network(
        ("", "Mul", "norm.weight"), ("", "Add", "ones"), ("", "Add", "one"), **{"norm.weight": ones}, ones=ones, one=one
    )
    new = old | {"norm.weight": floats(4)}
    np.testing.assert_equal(loaded(model, new, old), [new["norm.weight"], ones, one])
    with pytest.raises(pzkm.PzkmError, match="'temperature' changed, but no weight"):
        loaded(model, new | {"temperature": one * 2}, old)


def test_a_symmetric_matrix_needs_its_name(loaded):
    old, new = {"w": np.eye(3, dtype=np.float32)}, {"w": floats(3, 3)}
    np.testing.assert_equal(loaded(network(("", "MatMul", "w"), w=old["w"]), new, old), [new["w"]])
    with pytest.raises(pzkm.PzkmError, match="nothing tells whether it is transposed"):
        loaded(network(("", "MatMul", "m"), m=old["w"]), new, old)


def test_what_cannot_be_loaded(loaded):
    old = {"w": floats(4)}
    model = network(("", "Add", "w"), **old)
    with pytest.raises(pzkm.PzkmError, match=r"'w' is float32\[5\], but was float32\[4\]"):
        loaded(model, {"w": floats(5)}, old)
    with pytest.raises(pzkm.PzkmError, match="was not exported from"):
        loaded(model, old, tuned(old))
    with pytest.raises(pzkm.PzkmError, match="tensor 'w' cannot become weight 'w': the value 1e"):
        loaded(model, {"w": np.full(4, 1e300)}, old)
    with pytest.warns(pzkm.PzkmWarning, match="no weight was replaced"):
        loaded(model, old, old)


def test_by_name(loaded):
    old = {"a.weight": floats(3, 4), "a.bias": floats(3)}
    weights = {"m": old["a.weight"].T, "net.a.bias": old["a.bias"]}
    model, new = network(("", "MatMul", "m"), ("", "Add", "net.a.bias"), **weights), tuned(old)
    with pytest.raises(pzkm.PzkmError, match=r"'a\.weight' has no weight of its name"):
        loaded(model, new)
    with pytest.raises(pzkm.PzkmError, match=r"'a\.bias' is float32\[4\], but the weight is float32\[3\]"):
        loaded(model, {"a.bias": floats(4)})
    with pytest.warns(pzkm.PzkmWarning, match="unproved"):
        np.testing.assert_equal(loaded(model, old | {"a.bias": new["a.bias"]}), [weights["m"], new["a.bias"]])


def trained(array, amount=0.2):
    return array + amount * floats(*array.shape)


@pytest.mark.filterwarnings("ignore:.*unproved")
@pytest.mark.parametrize("shape", [(3, 3), (40, 40), (30, 40)])
@pytest.mark.parametrize("amount", [0, 0.02])
def test_by_name_resemblance_shows_the_orientation(loaded, shape, amount):
    old = floats(*shape)
    new = trained(old, amount)
    np.testing.assert_equal(loaded(network(("", "MatMul", "w"), w=old), {"w": new}), [new])
    np.testing.assert_equal(loaded(network(("", "MatMul", "w"), w=old.T), {"w": new}), [new.T])


@pytest.mark.filterwarnings("ignore:.*unproved")
@pytest.mark.parametrize(
    ("exported", "cause"),
    [
        (lambda w: w * RANDOM.lognormal(0, 0.5, (40, 1)), "another scale in each channel"),
        (lambda w: w * RANDOM.lognormal(0, 0.5, (1, 40)), "another scale in each channel"),
        (lambda w: w.T * RANDOM.lognormal(0, 0.5, (40, 1)), "another scale in each channel"),
        (lambda w: w / 8, "divided by 0.12"),
        (lambda w: w[::-1], "does not resemble"),
    ],
)
def test_by_name_a_folded_weight_is_refused_with_its_bias(loaded, exported, cause):
    old = floats(40, 40)
    weights = {"w": exported(old).astype(np.float32), "b": floats(40)}
    model = parse("(float[1,40] x) => (float[1,40] y) { y = Gemm(x, w, b) }", **weights)
    new = {"w": trained(old, 0.1), "b": floats(40)}
    with pytest.raises(pzkm.PzkmError, match=f"(?s)'w' .*{cause}.*'b' belongs to the layer of 'w'"):
        loaded(model, new)
    with pytest.warns(pzkm.PzkmWarning):
        np.testing.assert_equal(loaded(model, new, allow_unplaced=True), [weights["w"]])
    assert loaded.report["replaced"] == []
    loaded(model, new, force=True)
    assert len(loaded.report["replaced"]) == 2


def test_diverged_weights_and_adapters_are_refused(loaded, tmp_path):
    old = {"w": floats(4)}
    model, diverged = network(("", "Add", "w"), **old), {"w": np.full(4, np.nan, np.float32)}
    for origin in (old, None):
        with pytest.raises(pzkm.PzkmError, match="'w' holds NaN"):
            loaded(model, diverged, origin)
        with pytest.raises(pzkm.PzkmError, match=r"LoRA adapter.*merge it"):
            loaded(model, {"base_model.model.q.lora_A.weight": floats(2, 4)}, origin, allow_unplaced=True)
    np.testing.assert_equal(loaded(model, diverged, old, force=True), [diverged["w"]])
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(pzkm.PzkmError, match="holds an adapter"):
        read(tmp_path)


@pytest.mark.filterwarnings("ignore:.*unproved")
def test_a_folder_gives_the_file_that_transformers_loads(tmp_path):
    stale, fresh = floats(4), floats(4)
    shard = safetensors(tmp_path / "model-00001-of-00002.safetensors", {"w": stale})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": shard.name}}))
    whole, model = safetensors(tmp_path / "model.safetensors", {"w": fresh}), network(("", "Add", "w"), w=floats(4))
    assert pzkm.edit(model, tmp_path / "out.onnx", load_weights=tmp_path)["checkpoints"] == [str(whole)]
    np.testing.assert_equal(read_weights(onnx.load(tmp_path / "out.onnx")), [fresh])
    with pytest.raises(pzkm.PzkmError, match="one of 2 shards"):
        read(shard)


def test_the_operation_reaches_subgraphs_and_finds_files_beside_its_list(tmp_path):
    model = parse(
        """(float[3] x, bool c) => (float[3] y) { y = If(c) <
            then_branch = yes () => (float[3] r) <float[3] k = {1, 2, 3}> { r = Mul(x, k) },
            else_branch = no () => (float[3] r) { v = Constant <value_floats = [4.0, 5.0, 6.0]> () r = Mul(x, v) }
        > }"""
    )
    new = {"p": floats(3), "q": floats(3)}
    np.savez(tmp_path / "old.npz", p=np.float32([1, 2, 3]), q=np.float32([4, 5, 6]))
    np.savez(tmp_path / "new.npz", **new)
    edits = tmp_path / "edits.json"
    edits.write_text(json.dumps([{"op": "load_weights", "file": "new.npz", "exported_from": "old.npz"}]))
    pzkm.edit(model, tmp_path / "out.pzkm", edits, load_check=False)
    session = pzkm.session(tmp_path / "out.pzkm")
    for c, expected in zip((True, False), new.values(), strict=True):
        np.testing.assert_equal(session.run(None, {"x": np.ones(3, np.float32), "c": np.array(c)}), [expected])


def read(path):
    tensors = open_checkpoint(str(path))
    return {name: arrays.from_bytes(each.blob.read(), each.element, each.shape, name) for name, each in tensors.items()}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_in_any_order(save, tmp_path):
    tensors = {
        "plain": floats(600, 500),
        "transposed": floats(5, 7).T,
        "fortran": np.asfortranarray(floats(2, 3, 1, 5)),
        "big-endian": floats(3).astype(">f4"),
        "scalar": np.array(3),
    }
    save(tmp_path / "a.npz", **tensors)
    np.testing.assert_equal(read(tmp_path / "a.npz"), tensors)


def test_shards(tmp_path):
    tensors = {"a": floats(3), "größe": floats(2, 2)}
    files = {name: safetensors(tmp_path / f"{name}.safetensors", {name: tensors[name]}).name for name in tensors}
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}, ensure_ascii=False), "utf-8-sig")
    np.testing.assert_equal(read(index), tensors)
    np.testing.assert_equal(read(tmp_path), tensors)
    for file, message in (("../a.safetensors", "outside"), ("b.safetensors", "no such file"), (files["a"], "not have")):
        index.write_text(json.dumps({"weight_map": {"b": file}}))
        with pytest.raises(pzkm.PzkmError, match=message):
            read(index)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_archive_that_does_not_unpack(method, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", method) as archive, archive.open("w.npy", "w") as entry:
        np.save(entry, floats(300))
    data = path.read_bytes()
    path.write_bytes(data[:40] + b"\xff" * 16 + data[56:])
    with pytest.raises(pzkm.PzkmError, match=r"a\.npz: .*(not a readable|damaged)"):
        read(path)


def with_header(data, **entries):
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]) | entries).encode()
    return len(header).to_bytes(8, "little") + header + data[end:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated: it ends before tensor 'w'"),
        (lambda data: data[:20], "header is truncated"),
        (lambda data: data.replace(b"[3]", b"[4]"), "its shape and type call for 16"),
        (lambda data: data.replace(b"shape", b"shapo"), "entry for tensor 'w' is damaged"),
        (lambda data: data + b"more", "4 bytes after its last tensor"),
        (lambda data: data.replace(b"[0,12]", b"[4,16]") + b"more", "'w' follows a gap"),
        (lambda data: with_header(data, v={"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}), "overlaps"),
        (lambda data: with_header(data, __metadata__={"epoch": 3}), "metadata is not text"),
        (lambda data: b"PK\3\4" + data, "not a readable .npz"),
        (lambda data: b"{}", "no 'weight_map'"),
        (lambda data: b"", "not a checkpoint"),
    ],
)
def test_a_damaged_checkpoint(damage, message, tmp_path):
    path = safetensors(tmp_path / "a.safetensors", {"w": floats(3)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pzkm.PzkmError, match=rf"a\.safetensors: .*{message}"):
        read(path)
