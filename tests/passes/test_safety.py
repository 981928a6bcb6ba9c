"""What the default pipeline promises to leave alone."""

import json

import numpy as np
import onnx
import pytest
from models import CASES, big_model, saved
from onnx import helper
from random_graphs import session
from rewriting import assert_same_outputs, operators, parse, rewritten, simplified
from tools import peak_mib

import pzkm
from pzkm._core.source import FileSource
from pzkm._graph.document import load
from pzkm.passes._pipeline import run_passes

STATED = {folder.name: json.loads((folder / "case.json").read_text()) for folder in CASES.iterdir() if folder.is_dir()}


def optimized(name, tmp_path, passes=None):
    """Return a case before and after, and its inputs."""
    source = CASES / name / "model.onnx"
    pzkm.optimize(source, tmp_path / "out.pzkm", passes)
    feeds = {key: array for file in source.parent.glob("inputs.npz") for key, array in np.load(file).items()}
    return onnx.load(source), pzkm.to_onnx(tmp_path / "out.pzkm"), feeds


@pytest.mark.parametrize(
    "name",
    [name for name, case in STATED.items() if case["kind"] == "simplify"] + ["unsorted_nodes", "sparse_initializer"],
)
def test_cases_pass_the_check(name, tmp_path):
    report = pzkm.optimize(CASES / name / "model.onnx", tmp_path / "out.onnx", inputs=CASES / name / "inputs.npz")
    assert max(report.differences.values()) < 1e-6
    onnx.checker.check_model(tmp_path / "out.onnx")


def test_constant_if(tmp_path):
    assert "If" not in operators(optimized("constant_if", tmp_path)[1])


def test_fold_blowup(tmp_path):
    assert optimized("fold_blowup", tmp_path)[1].ByteSize() < 100_000


def test_keeps_metadata(tmp_path):
    def notes(message):
        for field, value in message.ListFields():
            if field.name == "doc_string":
                yield message.DESCRIPTOR.name, value
            elif field.name == "metadata_props":
                yield from ((message.DESCRIPTOR.name, entry.key, entry.value) for entry in value)
            elif field.message_type:
                for item in [value] if hasattr(value, "ListFields") else value:
                    yield from notes(item)

    before, after, _ = optimized("keeps_metadata", tmp_path)
    assert set(notes(after)) == set(notes(before)) != set()


def test_overridable_initializer(tmp_path):
    before, after, feeds = optimized("overridable_initializer", tmp_path)
    (port,) = session(after).get_overridable_initializers()
    assert_same_outputs(before, after, [feeds, feeds | {port.name: np.full(port.shape, 9, np.float32)}])


def test_qdq_weights(tmp_path):
    before, after, _ = optimized("qdq_weights", tmp_path)
    assert "DequantizeLinear" in operators(after)
    assert [t for t in after.graph.initializer if t.data_type == 3] == [
        t for t in before.graph.initializer if t.data_type == 3
    ]


def test_random_ops(tmp_path):
    assert operators(optimized("random_ops", tmp_path)[1]).count("Random") == 4


def test_duplicate_node_names(tmp_path):
    _, after, _ = optimized("duplicate_node_names", tmp_path, "unique_node_names")
    assert len({node.name for node in after.graph.node} - {""}) == 4
    session(after)


def test_fp16_overflow(tmp_path):
    before, after, feeds = optimized("fp16_overflow", tmp_path, "to_float16")
    assert_same_outputs(before, after, [feeds], tolerance=1e-2)


@pytest.mark.parametrize(
    "call", ["RandomUniformLike<seed=1.0>(w)", "Bernoulli(w)", "Dropout(w, r, t)", "my.Noise(w)", "my.Unknown(w)"]
)
def test_what_may_be_random_is_neither_folded_nor_merged(call):
    noise = '<domain: "my", opset_import: ["": 21]> Noise (a) => (b) {b = RandomNormalLike(a)}'
    model = parse(
        f"() => (float[4] y) {{a = {call} b = {call} y = Sub(a, b)}} {noise}", w=(4,), r=np.float32(0.5), t=True
    )
    assert len(rewritten(model).graph.node) == 3


def test_an_overridable_initializer_decides_nothing():
    text = "(float[4] x, float one, int64[1] k, float unread) => (float[] y) {a = Mul(x, one) y = Tile(a, k)}"
    model = parse(text, one=np.float32(1), k=[1], unread=np.float32(1))
    result = simplified(model, feeds=[{"x": np.ones(4, "f"), "one": np.array(3, "f"), "k": np.array([2])}])
    assert (result.graph.input, result.graph.initializer) == (model.graph.input, model.graph.initializer)


def test_before_ir_4_an_initializer_was_no_input():
    result = simplified(parse("(float[4] x, float[4] w) => (float[4] y) {k = Neg(w) y = Add(x, k)}", 8, 3, w=(4,)))
    assert operators(result) == "Add"
    onnx.checker.check_model(result)


def test_declared_shapes_from_an_old_trace_are_not_believed():
    model = parse("(float[n,4] x) => (int64[2] y) <float[1,4] a> {a = Relu(x) y = Shape(a)}")
    assert "Shape" in operators(rewritten(model))
    model.graph.node[0].domain = "my"
    assert "Shape" in operators(rewritten(model))


def test_notes_of_fused_nodes_and_weights_stay():
    model = parse("(float[n,4] x) => (float[n,3] y) {[mm] p = MatMul(x, w) [add] y = Add(p, b)}", w=(4, 3), b=(3,))
    for node in model.graph.node:
        node.doc_string = f"about {node.name}"
        node.metadata_props.add(key=node.name, value="kept")
    (node,) = simplified(model).graph.node
    assert set(node.doc_string.split("\n")) == {"about mm", "about add"}
    assert {entry.key for entry in node.metadata_props} == {"mm", "add"}


def test_an_annotated_tensor_and_its_parameters_stay():
    model = parse("(float[n,4] x) => (float[n,3] y) {p = MatMul(x, w) y = Add(p, b)}", w=(4, 3), b=(3,), scale=())
    model.graph.quantization_annotation.add(tensor_name="p").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="scale"
    )
    result = simplified(model)
    assert operators(result) == "MatMul Add"
    assert result.graph.quantization_annotation == model.graph.quantization_annotation
    assert "scale" in [tensor.name for tensor in result.graph.initializer]


@pytest.mark.parametrize("annotated", [False, True])
def test_a_size_on_which_onnx_and_its_runtime_disagree_is_not_folded(annotated):
    pool = "MaxPool<ceil_mode=1, kernel_shape=[2], strides=[3]>"
    model = parse(f"(float[1,1,3] x) => (int64[3] y) {{p = {pool}(x) y = Shape(p)}}")
    if annotated:
        model.graph.quantization_annotation.add(tensor_name="p")
    assert operators(simplified(model)) == "MaxPool Shape"


def test_recorded_sizes_do_not_mislead_the_runtime_in_opset_10():
    body = "s = Shape(x) a = Slice(x, one, last) y = Unsqueeze<axes=[0]>(a) b = ConstantOfShape(s) z = Cast<to=11>(b)"
    result = simplified(parse(f"(float[m] x) => (float[] y, double[] z) {{{body}}}", 10, one=[1], last=[-1]))
    assert not any(size.dim_param for info in result.graph.value_info for size in info.type.tensor_type.shape.dim)


def test_a_clash_that_never_runs_stays_hidden():
    branches = (
        "<then_branch = t () => (float[] p) {p = Relu(x)},"
        "else_branch = e () => (float[] q) {k = Abs(s) z = Reshape(x, k) q = Add(z, w)}>"
    )
    text = f"(float[4] x, bool c) => (float[] y) {{a = If(c) {branches} b = Neg(w) y = Concat<axis=0>(a, b)}}"
    model = parse(text, s=[2, 2], w=(3,))
    with pytest.warns(pzkm.PzkmWarning, match="left as it is.*Add node"):
        assert_same_outputs(model, rewritten(model))


@pytest.mark.parametrize(
    "body",
    [
        "a = Identity(missing) y = Relu(a)",
        "a = Identity(b) b = Identity(a) y = Add(a, x)",
        "a = Relu(x) a = Neg(x) y = Identity(a)",
        "a = Transpose<perm=[5,5]>(x) y = Transpose<perm=[0]>(a)",
        "a = Reshape(x) y = Slice(a, x)",
        "a = Conv(x, x) y = BatchNormalization(a)",
        "a = Constant() y = Cast(a)",
        "y = If(x)",
        "k = Concat<axis=0>(x, x) a = Add(x, k) y = Relu(a)",
    ],
)
@pytest.mark.parametrize("name", ["default", "to_float16", "sort_nodes"])
@pytest.mark.filterwarnings("ignore:part of the model")
def test_a_fault_of_the_source_does_not_stop_a_pass(body, name):
    result = rewritten(parse(f"(float[4] x) => (float[4] y) {{{body}}}"), name)
    assert "y" in [output for node in result.graph.node for output in node.output]


@pytest.mark.parametrize("first", ["QQ = Relu(x)", "a = Relu(x)"], ids=["defined", "dangling"])
def test_names_that_are_not_utf8_pass_through(first, tmp_path):
    model = parse(f"(float[4] x) => (float[4] y) {{ {first} b = Identity(QQ) y = Neg(b) }}")
    (path := tmp_path / "m.onnx").write_bytes(model.SerializeToString().replace(b"QQ", b"\xff\xfe"))
    pzkm.optimize(path, path)
    assert [b"\xff\xfe"] in [node.input for node in pzkm.to_onnx(path).graph.node]


def test_only_folded_weights_are_read(tmp_path, monkeypatch):
    text = (
        "(float[n,512] x) => (float[] y)"
        "{t = Transpose(u) r = Reshape(v, k) a = MatMul(x, t) b = MatMul(a, r) y = MatMul(b, w)}"
    )
    doc = load(saved(parse(text, u=(512, 512), v=(512 * 512,), w=(512, 512), k=[512, 512]), tmp_path / "in.onnx"))
    lengths, read = [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda self, at, length: lengths.append(length) or read(self, at, length))
    assert operators(run_passes(doc, ["default"]).proto) == "MatMul MatMul MatMul"
    assert 2**20 <= sum(lengths) < 2**20 + 4096


@pytest.mark.slow
def test_memory_does_not_grow_with_the_weights(tmp_path):
    source = big_model(tmp_path / "big.onnx", 2, 200)
    assert peak_mib("optimize", source, tmp_path / "out.pzkm") < 150


@pytest.mark.parametrize("compress", [False, True])
def test_equal_weights_merge_however_they_are_stored(tmp_path, compress):
    weight = np.arange(4096, dtype=np.float32).reshape(4, -1)
    model = parse(
        "(float[n,4] x) => (float[] y) {t = Neg(v) a = MatMul(x, t) b = MatMul(x, w) y = Mul(a, b)}", v=-weight
    )
    model.graph.initializer.append(helper.make_tensor("w", 1, weight.shape, weight.flat))
    pzkm.from_onnx(model, tmp_path / "in.pzkm", compress)
    pzkm.optimize(tmp_path / "in.pzkm", tmp_path / "out.onnx", check=True)
    assert len(onnx.load(tmp_path / "out.onnx").graph.initializer) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '(float[1,1,7,7] x) => (int64[4] y) { a = MaxPool <kernel_shape = [2, 2], auto_pad = "VALID", '
            "pads = [1, 1, 1, 1]> (x) y = Shape(a) }",
            [1, 1, 6, 6],
        ),
        ("(float[1,1,7,7] x) => (float[2] y) { y = Clip(m, , t) }", [np.finfo(np.float32).min, 0]),
    ],
)
def test_folding_gives_what_the_kernel_computes(text, expected):
    result = rewritten(parse(text, m=np.float32([-np.inf, 1]), t=np.float32(0)))
    assert (
        operators(result) == ""
        and pzkm.run(result, {"x": np.zeros((1, 1, 7, 7), np.float32)})["y"].tolist() == expected
    )
