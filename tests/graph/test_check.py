import numpy as np
import onnx
import pytest
from models import ROOT, node_cases, saved
from onnx import helper, numpy_helper
from random_graphs import session
from surgery import parse, unchecked_edit
from tools import cli, peak_mib

import pzkm
from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.finding import new_findings

PLAIN = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { a = Add(x, w) y = Relu(a) }"
IMAGE = "(float[1,1,4,4] x, float[1,1,3,3] k) => (float[?,?,?,?] y)"
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def faults(body):
    return check(Document(parse(f"(float[3] x) => (float[3] y) <int64[1] k = {{4}}> {{ {body} }}")))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y = Neg(lost)", "dangling"),
        ("a = Neg(x)", "dangling"),
        ("y = Neg(x) y = Abs(x)", "duplicate"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Add(x, k)", "type"),
        ("y = Cast <to = 7> (x)", "type"),
        ("y = Concat <axis = 0> (x, x)", "shape"),
        ("a = Reshape(x, k) y = Neg(x)", "shape"),
        ("y = Nag(x)", "schema"),
        ("y = Add(x)", "schema"),
        ("y = Concat(x)", "schema"),
        ("y = LeakyRelu <alpha: int = 1> (x)", "schema"),
        ("y = Neg <alpha = 1> (x)", "attribute"),
    ],
)
def test_each_kind_of_problem(body, kind):
    assert [problem.kind for problem in faults(body)] == [kind]


def test_an_old_problem_excuses_only_itself():
    before = faults("a = Not(x) y = Neg(x)")
    assert new_findings(before, faults("b = Not(x) y = Neg(x)"), {"a": "b"}) == []
    assert len(new_findings(before, faults("a = Not(x) b = Not(x) y = Neg(x)"))) == 1


@pytest.mark.slow
def test_onnxs_own_models_have_no_problems():
    found = {case.name: [p.message for p in check(Document(case.model))] for case in node_cases()[::5]}
    assert {name: messages for name, messages in found.items() if messages} == {}


def changed(change, text=PLAIN):
    model = parse(text)
    change(model)
    return model


def sparse(indices, count=2, size=2):
    values, indices = numpy_helper.from_array(np.ones(count, "f"), "w"), numpy_helper.from_array(np.asarray(indices))
    model = parse(f"(float[1] x) => (float[{size}] y) {{ y = Add(x, w) }}")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [size]))
    return model


def runs(model):
    try:
        started = session(model)
        feeds = {port.name: np.ones(port.shape, bool if "bool" in port.type else "f") for port in started.get_inputs()}
        return bool(started.run(None, feeds))
    except Exception:
        return False


def branching(otherwise):
    return parse(f"""(float[2] x, bool c) => (float[?] y) <float[3] w = {{1, 2, 3}}, int64[1] k = {{3}}> {{
        y = If(c) <
            then_branch = t () => (float[?] p) {{ p = Neg(x) }}, else_branch = e () => (float[?] q) {{ {otherwise} }}
        >
    }}""")


FLAWED = {
    **{
        path.stem: onnx.load(path)
        for path in (ROOT / "tests" / "faults").glob("verify/*.onnx")
        if "minus" not in path.stem
    },
    "no graph name": changed(lambda m: m.graph.ClearField("name")),
    "no IR version": changed(lambda m: m.ClearField("ir_version")),
    "no opset": changed(lambda m: m.ClearField("opset_import")),
    "IR 3 with a bare weight": changed(lambda m: setattr(m, "ir_version", 3)),
    "a weight twice": changed(lambda m: m.graph.initializer.append(m.graph.initializer[0])),
    "an input twice": changed(lambda m: m.graph.input.append(m.graph.input[0])),
    "an input without type": changed(lambda m: m.graph.input[0].ClearField("type")),
    "an output without type": changed(lambda m: m.graph.output[0].ClearField("type")),
    "an output without element": changed(lambda m: m.graph.output[0].type.tensor_type.ClearField("elem_type")),
    "a result of another type": changed(
        lambda m: m.graph.value_info.append(helper.make_tensor_value_info("a", 7, [2]))
    ),
    "a weight of another type": changed(
        lambda m: m.graph.value_info.append(helper.make_tensor_value_info("w", 7, [2]))
    ),
    "a default of another shape": changed(lambda m: m.graph.input.append(helper.make_tensor_value_info("w", 1, [3]))),
    "a wrong declared shape": parse("(float[2] x) => (float[3] y) { y = Neg(x) }"),
    "an unknown attribute": parse("(float[2] x) => (float[2] y) { y = Neg <a = 1> (x) }"),
    "an unchecked attribute": parse("(float[2] x) => (float[2] y) { y = LayerNormalization <a = 1> (x, x) }"),
    "an early operator": parse("(float[2] x) => (float[2] y) { y = LayerNormalization(x, x) }", opset=12),
    "a removed operator": parse("(float[2] x) => (float[2] y) <float[1] s = {1}> { y = Upsample(x, s) }"),
    "a deprecated operator": parse(
        "(float[1,2,2] x, float[1] s) => (float[1,2,2] y) { y = GroupNormalization <num_groups = 1> (x, s, s) }", 18
    ),
    "two paddings of a Conv": parse(f'{IMAGE} {{ y = Conv <auto_pad = "VALID", pads = [1, 1, 1, 1]> (x, k) }}'),
    "two paddings of a pool": parse(
        f'{IMAGE} {{ y = MaxPool <kernel_shape = [2, 2], auto_pad = "VALID", pads = [0, 0, 0, 0]> (x) }}'
    ),
    "another kernel": parse(f"{IMAGE} {{ y = ConvTranspose <kernel_shape = [2, 2]> (x, k) }}"),
    "an index outside": parse("(float[2] x) => (float y) <int64 i = {2}> { y = Gather(x, i) }"),
    "a scale for another axis": parse("(float[2,3] x, float[2] s) => (uint8[2,3] y) { y = QuantizeLinear(x, s) }"),
    "a plain clash in a branch": branching("q = Add(x, w)"),
    "a hidden clash in a branch": branching("q = Reshape(x, k)"),
    "unsorted sparse indices": sparse([1, 0]),
    "a sparse index outside": sparse([0, 2]),
    "a sparse index too few": sparse([0]),
}


@pytest.mark.slow  # older runtimes do not check sparse indices, and crash
@pytest.mark.parametrize("name", FLAWED)
def test_an_error_is_what_stops_the_runtime_and_the_rest_is_an_error_when_strict(name, tmp_path):
    path = saved(FLAWED[name], tmp_path / "m.onnx")
    assert any(finding.severity == "error" for finding in pzkm.verify(path)) != runs(FLAWED[name])
    assert {finding.severity for finding in pzkm.verify(path, strict=True)} == {"error"}


def test_minus_one_is_an_unknown_size():
    assert pzkm.verify(ROOT / "tests" / "faults" / "verify" / "minus_one_size.onnx") == []


def test_strict_fails_the_command_but_not_for_values_that_are_not_finite(tmp_path):
    assert cli("verify", "--strict", saved(FLAWED["rms_norm"], tmp_path / "m.onnx")).returncode == 1
    model = changed(lambda m: m.graph.initializer[0].float_data.__setitem__(0, np.inf))
    note = pzkm.Finding("note", "tensor 'w' has 1 infinite value")
    assert pzkm.verify(saved(model, tmp_path / "m.onnx"), strict=True) == [note]
    assert (str(note), repr(note)) == (f"note: {note.message}", f"Finding(severity='note', message={note.message!r})")


def attribute(name, value):
    return {"op": "set_attribute", "node": "n", "name": name, "value": value}


@pytest.mark.parametrize(
    ("text", "operation", "message"),
    [
        (
            "(float[N,2] x, float[2] b) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}> { y = Gemm(x, w, b) }",
            {"op": "set_weight", "name": "w", "values": [[1, 2, 3]] * 2, "shape": [2, 3]},
            r"the bias 'b' is float32\[2\], but the product is \[N,3\]",
        ),
        (f"{IMAGE} {{ [n] y = Conv(x, k) }}", attribute("kernel_shape", [2, 2]), r"'kernel_shape' is \[2,2\]"),
        (f"{IMAGE} {{ [n] y = Conv <pads = [1, 1, 1, 1]> (x, k) }}", attribute("auto_pad", "SAME_UPPER"), "exclude"),
        (
            "(float[6] x) => (float[3] y, float[3] z) { [n] y, z = Split <num_outputs = 2> (x) }",
            attribute("num_outputs", 3),
            "has 2 outputs, but 'num_outputs' is 3",
        ),
        (
            """(float[4,S,8] x, float[B,1,1,1] mask) => (float[?,?,?,?] y) <int64[2] rest = {2, 4}> {
                s = Shape <end = 2> (x) t = Concat <axis = 0> (s, rest) h = Reshape(x, t) y = Add(h, mask)
            }""",
            {"op": "set_shape", "name": "mask", "shape": [2, 1, 1, 1]},
            r"shape clash with inputs \(float32\[4,S,2,4\], float32\[2,1,1,1\]\)",
        ),
        (
            "(float[2,S] x) => (float[?,?] y) <int64[2] t = {2, 0}> { y = Reshape(x, t) }",
            {"op": "set_shape", "name": "x", "shape": [4, "S"]},
            r"does not fit \[2,S\]",
        ),
    ],
)
def test_an_edit_after_which_the_model_would_fail_is_refused(text, operation, message):
    with pytest.raises(pzkm.PzkmError, match=message):
        unchecked_edit(parse(text), operation)


def nested(count, first, calls):
    functions = [f"{FUNCTION} f{n} (a) => (b) {{ {calls.replace('@', f'local.f{n - 1}')} }}" for n in range(1, count)]
    main = f"(float[N] x) => (float[?] y) {{ y = local.f{count - 1}(x) }}"
    return Document(parse(" ".join([main, f"{FUNCTION} f0 (a) => (b) {{ b = {first} }}", *functions])))


def test_calls_that_double_at_each_level_are_checked_without_expanding_them():
    assert [each.signature for each in check(nested(25, "Neg(a)", "t = @(a) b = @(t)"))] == ["expansion"]
    assert check(nested(25, "Not(a)", "t = @(a) b = @(t)"))[0].kind == "type"


def test_calls_that_all_differ_are_followed_only_so_far_and_a_note_says_so():
    found = check(nested(25, "Concat <axis = 0> (a, a)", "t = @(a) b = @(t)"))
    assert [each.signature for each in found] == ["expansion", "skipped"]


def test_calls_may_be_as_deep_as_onnx_allows():
    assert check(nested(100, "Neg(a)", "b = @(a)")) == []
    assert "400 deep" in check(nested(400, "Neg(a)", "b = @(a)"))[0].message


@pytest.mark.slow
def test_memory_does_not_grow_with_a_sparse_weight(tmp_path):
    small, large = (saved(sparse(np.arange(n), n, n), tmp_path / f"{n}.onnx") for n in (10**3, 10**7))
    assert peak_mib("verify", large) < peak_mib("verify", small) + 40
