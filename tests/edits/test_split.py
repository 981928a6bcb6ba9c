import json
import shutil

import numpy as np
import onnx
import pytest
from models import CASES, model_of, saved, small_cnn
from surgery import BRANCHES, CHAIN, XX, X, chain, generated, op_types, parse, run
from tools import cli

import pzkm
from pzkm import PzkmError


def check(source, folder, feeds):
    """Run the parts as the manifest says, and compare with the whole."""
    manifest = json.loads((folder / "manifest.json").read_text())
    made = {None: feeds}
    for part in manifest["parts"]:
        given = {entry["name"]: made[entry["from"]][entry["name"]] for entry in part["inputs"]}
        made[part["file"]] = run(pzkm.to_onnx(folder / part["file"]), **given)
    results = {name: array for outputs in made.values() for name, array in outputs.items()}
    for name, expected in run(source, **feeds).items():
        np.testing.assert_array_equal(results[name], expected)
    return manifest


def flows(manifest):
    return [[entry["name"] for entry in part["outputs"]] for part in manifest["parts"]]


def test_the_command_writes_parts_in_the_sources_format_and_running_order(tmp_path):
    pzkm.from_onnx(small_cnn(), tmp_path / "model.pzkm")
    result = cli("split", "model.pzkm", "new/parts", "--at", "gap_out", "relu1_out", cwd=tmp_path)
    assert result.returncode == 0 and "part-3.pzkm" in result.stdout
    manifest = check(small_cnn(), tmp_path / "new/parts", {"image": np.ones((1, 3, 32, 32), np.float32)})
    assert flows(manifest) == [["relu1_out"], ["gap_out"], ["probs"]]
    entry = {"name": "gap_out", "dtype": "float32", "shape": [1, 32, 1, 1], "to": ["part-3.pzkm"]}
    assert manifest["parts"][1]["outputs"] == [entry]


@pytest.mark.parametrize("options", [[], ["--at", "a", "--parts", "2"], ["--parts", "0"], ["--parts", "2", "x"]])
def test_wrong_usage(options):
    assert cli("split", "model.onnx", "parts", *options).returncode == 2


def test_whatever_else_crosses_a_cut_flows_too_and_constants_are_copied(tmp_path):
    source = parse("""(float[3] x) => (float[3] y, float[3] a) <float[3] w = {1, 2, 3}> {
        k = Neg(w) a = Mul(x, k) b = Relu(a) c = Add(b, k) d = Add(c, a) y = Add(d, x) }""")
    pzkm.split(saved(source, tmp_path / "m.onnx"), tmp_path, at=["b", "c"])
    assert flows(check(source, tmp_path, {"x": X})) == [["b", "a"], ["c"], ["y"]]
    assert op_types(onnx.load(tmp_path / "part-2.onnx").graph) == ["Neg", "Add"]


def test_tensors_side_by_side_make_one_cut(tmp_path):
    source = parse("(float[3] x) => (float[3] y) { a = Neg(x) b = Abs(x) y = Add(a, b) }")
    assert flows(pzkm.split(saved(source, tmp_path / "m.onnx"), tmp_path, at=["a", "b"])) == [["a", "b"], ["y"]]


def test_a_random_node_runs_once(tmp_path):
    source = parse("(float[3] x) => (float[3] y) { r = RandomNormal <shape = [3]> () a = Add(x, r) y = Sub(a, r) }")
    assert flows(pzkm.split(saved(source, tmp_path / "m.onnx"), tmp_path, at="a")) == [["a", "r"], ["y"]]


def test_captures_flow(tmp_path):
    pzkm.split(saved(parse(BRANCHES), tmp_path / "m.onnx"), tmp_path, at="a")
    check(parse(BRANCHES), tmp_path, {"x": X, "c": True})


def test_equal_parts_end_at_narrow_places(tmp_path):
    nodes, weights = [], []
    for i in range(12):
        weights += [onnx.numpy_helper.from_array(np.eye(16, dtype=np.float32), f"{w}{i}") for w in "uv"]
        steps = [("MatMul", f"t{i} u{i}", f"a{i}"), ("MatMul", f"a{i} v{i}", f"b{i}"), ("Relu", f"b{i}", f"c{i}")]
        steps.append(("Add", f"c{i} t{i}", f"t{i + 1}"))
        nodes += [onnx.helper.make_node(kind, reads.split(), [made]) for kind, reads, made in steps]
    source = model_of(nodes, [("t0", [1, 16])], [("t12", [1, 16])], weights)
    pzkm.split(saved(source, tmp_path / "m.onnx"), tmp_path, parts=3)
    manifest = check(source, tmp_path, {"t0": np.ones((1, 16), np.float32)})
    assert flows(manifest) == [["t4"], ["t8"], ["t12"]]
    assert [part["weight_bytes"] for part in manifest["parts"]] == [8192] * 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pzkm.PzkmWarning")
@pytest.mark.parametrize("seed", range(15))
def test_generated_graphs(tmp_path, seed):
    source, feeds = generated(seed)
    pzkm.split(saved(source, tmp_path / "m.onnx"), tmp_path, parts=2 + seed % 3)
    assert len(check(source, tmp_path, feeds)["parts"]) == 2 + seed % 3


def test_a_second_split_replaces_the_first_and_nothing_else(tmp_path):
    source = saved(chain(3000), tmp_path / "m.onnx")
    files = [part["file"] for part in pzkm.split(source, tmp_path, parts=10)["parts"]]
    assert files == sorted(files)
    with pytest.raises(PzkmError, match="refusing to replace the source"):
        pzkm.split(tmp_path / files[0], tmp_path, parts=2)
    pzkm.split(source, tmp_path, parts=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "manifest.json", "part-1.onnx", "part-2.onnx"]
    (tmp_path / "manifest.json").write_text('{"name": "mine"}')
    with pytest.raises(PzkmError, match="not from `pzkm split`"):
        pzkm.split(source, tmp_path, parts=2)


def test_a_failure_halfway_leaves_nothing(tmp_path):
    folder = shutil.copytree(CASES / "extract_reads_only_needed", tmp_path / "source")
    (folder / "w2.bin").rename(folder / "w1.bin")
    with pytest.raises(PzkmError, match=r"w2\.bin"):
        pzkm.split(folder / "model.onnx", tmp_path / "parts", at="b")
    assert not (tmp_path / "parts").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"at": "x"}, "is an input"), ({"at": "w"}, "is constant"), ({"at": "y"}, "nothing follows 'y'"),
     ({"at": "aa"}, "did you mean 'a'"), ({"parts": 4}, "only 3 nodes"), ({}, "either")],
)  # fmt: skip
def test_errors(tmp_path, options, cause):
    with pytest.raises(PzkmError, match=cause):
        pzkm.split(saved(parse(CHAIN), tmp_path / "m.onnx"), tmp_path / "parts", **options)


@pytest.mark.parametrize("parts", [1, 2, 3])
def test_as_many_parts_as_nodes(tmp_path, parts):
    pzkm.split(saved(parse(CHAIN), tmp_path / "m.onnx"), tmp_path, parts=parts)
    assert len(check(parse(CHAIN), tmp_path, {"x": XX})["parts"]) == parts


@pytest.mark.parametrize("parts", [2, 3])
def test_parts_keep_quantized_units_whole(parts, tmp_path):
    body = "".join(
        f"d{n} = DequantizeLinear(t{n}, s) m{n} = MatMul(d{n}, w{n}) "
        f"r{n} = Relu(m{n}) t{n + 1} = QuantizeLinear(r{n}, s) "
        for n in range(6)
    )
    model = parse(f"(uint8[1,16] t0) => (uint8[1,16] t6) <float s = {{0.5}}> {{ {body} }}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.eye(16, dtype="f"), f"w{n}") for n in range(6))
    manifest = pzkm.split(model, tmp_path / "parts", parts=parts)
    assert [port["dtype"] for part in manifest["parts"] for port in part["outputs"]] == ["uint8"] * parts
