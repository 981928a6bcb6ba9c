"""The error of an output cannot be blinded and raises no false alarm, and where nothing was learned it says so."""

import json

import numpy as np
import pytest
from measured import layers, negated
from models import ROOT, saved
from rewriting import parse
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app
from pzkm._running import deployed
from pzkm._running.output_error import OutputError, output_error
from pzkm._running.roles import Role

FAULTS = ROOT / "tests" / "faults" / "measure"
PLAIN, LOGITS, SCORES, JOINED = Role(), Role(logits=True), Role(scores=True), Role(scores=True, joined=True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def plain_error(a, b):
    return np.linalg.norm(a.astype(float) - b) / np.linalg.norm(a.astype(float))


def softmax(logits):
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("folder", "options", "status", "first_line"),
    [
        ("compare_masked_logits", ["--inputs", "in"], 1, "The outputs differ: 'logits' has an error of 1."),
        (
            "compare_zeroed_scores",
            ["--inputs", "in", "--tolerance", "0.05"],
            1,
            "The outputs differ: 'y' has an error of 1 ",
        ),
        ("compare_empty_outputs", [], 2, "There is no verdict: 'found' is empty"),
    ],
)
def test_known_faults(folder, options, status, first_line, monkeypatch):
    monkeypatch.chdir(FAULTS / folder)
    result = command("compare", "a.onnx", "b.onnx", *options)
    assert result.exit_code == status and result.stdout.startswith(first_line)
    assert (
        json.loads(command("compare", "a.onnx", "b.onnx", *options, "--json").stdout)["agree"]
        is {1: False, 2: None}[status]
    )


@pytest.mark.parametrize("role", [PLAIN, LOGITS])
@pytest.mark.parametrize("shape", [(1000,), (1, 10), (4, 384), (2, 16, 64), (1, 8, 30, 30)])
@pytest.mark.parametrize("noise", [1e-6, 1e-3, 0.05])
@pytest.mark.parametrize("shaped", [lambda x: x, lambda x: np.maximum(x, 0), lambda x: x * 1e5, lambda x: x * 1e-12])
def test_ordinary_outputs_have_their_plain_error(role, shape, noise, shaped):
    for seed in range(5):
        values = normal(*shape, seed=seed)
        a, b = shaped(values), shaped(values + noise * normal(*shape, seed=seed + 10))
        if not (a.min() >= 0 and a.max() <= 1 and np.abs(a - b).max() < 1e-6):  # the rounding of a probability
            assert 0.999 <= output_error(a, b, role) / plain_error(a, b) <= (1.5 if role.logits else 1.001)


@pytest.mark.parametrize("mask", [-100, -1e4, -3e4, -65504, -1e9, -3.4e38, -np.inf, 1e9])
@pytest.mark.parametrize("added", [False, True])
def test_masked_values_do_not_count(mask, added):
    a, b = normal(8, 64), normal(8, 64) + 0.1 * normal(8, 64, seed=1)
    masked = normal(8, 64, seed=2) > 1.5
    if added and mask in (-100, -3e4):
        return
    one, other = (np.where(masked, side * added + np.float32(mask), side) for side in (a, b))
    assert output_error(one, other, PLAIN) == pytest.approx(plain_error(a[~masked], b[~masked]), rel=1e-3)


def test_a_mask_may_be_clamped_but_not_lost():
    a = np.float32([1, 2, 3, -1e9])
    assert [output_error(a, np.float32([1, 2, 3, last]), PLAIN) for last in (-1e4, -np.inf, 4)] == pytest.approx(
        [0, 0, 1]
    )
    assert output_error(np.float32([-5e4, 3]), np.float32([-9e4, 3]), PLAIN) == pytest.approx(0.8)


def test_logits_are_also_judged_less_their_mean():
    a, b = normal(16, 100), normal(16, 100) + 0.3 * normal(16, 100, seed=1)
    assert output_error(a - 90, b - 90, PLAIN) < 0.004
    assert output_error(a - 90, b - 90, LOGITS) == pytest.approx(0.3, rel=0.1)
    # Two classes that are nearly tied, or one logit near zero, have no scale to go by.
    assert output_error(np.float32([[3, 3.001]]), np.float32([[3.01, 3]]), LOGITS) < 0.03
    assert output_error(np.float32([[0.001]]), np.float32([[0.02]]), LOGITS) < 0.03


@pytest.mark.parametrize("role", [PLAIN, JOINED])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
def test_scores_are_judged_apart_from_boxes(role, axes):
    random = np.random.default_rng(0)
    a = np.concatenate([random.uniform(0, 640, (1, 50, 4)), random.uniform(0, 1, (1, 50, 3)) ** 4], 2).astype("f")
    b = a * np.float32([1, 1, 1, 1, 0.7, 0.7, 0.7])
    assert output_error(a.transpose(axes), b.transpose(axes), role) == pytest.approx(0.3, rel=0.01)


def test_one_detection_is_enough_where_the_graph_shows_the_score():
    assert output_error(np.float32([[90, 200, 50, 8, 0.9]]), np.float32([[90, 200, 50, 8, 0]]), JOINED) > 0.99


def test_what_is_left_of_a_cancellation_is_no_part():
    a, b = normal(20, 8), normal(20, 8)
    a[:, 0], b[:, 0] = 1e-7 * normal(20, seed=1), 1e-7 * normal(20, seed=2)
    assert output_error(a, b, PLAIN) < 1e-6


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_few_wholly_wrong_values_among_many_count(noise):
    a = normal(1000, 1000) + 3
    b = a * (1 + noise * normal(1000, 1000, seed=1))
    assert output_error(a, b, PLAIN) <= 1.1 * noise
    b[5, 7] = 0
    assert plain_error(a, b) < 0.002 and output_error(a, b, PLAIN) > 0.1


def test_a_report_says_when_a_few_values_decide_the_error(tmp_path):
    model = saved(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"), tmp_path / "model.onnx")
    x = normal(100_000) + 5
    y = -x * np.float32(1.002)
    np.savez(outputs := tmp_path / "outputs.npz", y=y)
    assert pzkm.compare(model, outputs, {"x": x})["notes"] == []
    y[7] = 5
    np.savez(outputs, y=y)
    found = pzkm.compare(model, outputs, {"x": x})
    assert found["error"] == 0.25
    assert found["notes"] == [
        f"The error of 'y' is that of a few values which are far off. Over all it is {plain_error(-x, y):.3g}."
    ]


@pytest.mark.parametrize("role", [PLAIN, SCORES])
@pytest.mark.parametrize("others", [[], [0.9, 0.5], [6e-8] * 9])
def test_the_rounding_of_a_tiny_probability_is_no_error(role, others):
    assert output_error(np.float32([6e-8, *others]), np.float32([1.8e-7, *others]), role) < 2e-6


@pytest.mark.parametrize(
    ("before", "after", "agrees"),
    [
        ([1.0, 2.0, np.nan, np.inf], [1.00001, 2.0, np.nan, np.inf], True),
        ([1.0], [np.nan], False),
        ([np.inf], [1e30], False),
        ([-1e9, -1e9, 0.5], [-1e9, -1e9, 0.6], False),
        ([1e-2, 0.0], [1e-2, 1e-4], False),
        ([500.0, 900.0, 700.0, 800.0, 0.0], [500.0, 900.0, 700.0, 800.0, 1e-3], True),
        ([2**60], [2**60 + 1], False),
        ([True], [False], False),
        ([1.0, 2.0], [1.0, 2.0, 3.0], False),
        ([], [], None),
        ([np.nan, np.inf], [np.nan, np.inf], None),
        ([0.0, 0.0], [0.0, 1e-9], None),
        ([7.0, 7.0], [7.0, 7.0], None),
        ([7.0, 7.0], [7.0, 8.0], False),
        ([7.0], [7.0], True),
    ],
)
def test_verdicts(before, after, agrees):
    model = parse("(float[2] x) => (y) {y = Identity(k)}", k=before)
    found = pzkm.compare(model, {"y": np.array(after)}, {"x": [1, 2]})
    assert found["agree"] is found["outputs"][0]["agrees"] is agrees


def test_the_worst_set_decides():
    total = OutputError(PLAIN)
    for scale, noise in ((1000, 0), (1, 0.5), (1000, 0)):
        total.add(scale * normal(100), scale * normal(100) * np.float32(1 + noise))
    assert total.error == pytest.approx(0.5)


@pytest.mark.parametrize(("role", "view"), [(LOGITS, lambda x: x + 50), (PLAIN, softmax)])
def test_kl_and_top_choices(role, view):
    a, b = 2 * normal(3, 20, 30), 2 * normal(3, 20, 30) + 0.5 * normal(3, 20, 30, seed=1)
    total = OutputError(role)
    for one, other in zip(a, b, strict=True):
        total.add(view(one), view(other))
    p, q = softmax(a.astype(float)), softmax(b.astype(float))
    assert total.choices.kl == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-4)
    assert total.choices.top1 == (a.argmax(-1) == b.argmax(-1)).mean() < 1


@pytest.mark.parametrize(
    ("body", "has_choices"),
    [
        ("m = MatMul(x, w) y = Add(m, b)", True),
        ("m = MatMul(x, w) y = Softmax(m)", True),
        ("m = MatMul(x, w) y = Sigmoid(m)", True),
        ("m = MatMul(x, w) y = LayerNormalization(m, b)", False),
        ("m = MatMul(x, w) t = Tanh(x) y = Add(m, t)", False),
    ],
)
def test_scores_and_logits_are_told_from_the_graph(body, has_choices):
    model = parse(f"(float[3,8] x) => (float[3,8] y) {{{body}}}", w=(8, 8), b=(8,))
    (row,) = pzkm.compare(model, model)["outputs"]
    assert (row["kl"], row["top1"]) == ((0, 1) if has_choices else (None, None))


def test_inputs_of_zeros_give_no_verdict(tmp_path):
    zeros = {"x0": np.zeros((2, 48), np.float32)}
    found = pzkm.compare(layers(count=1), negated(layers(count=1), "w0"), zeros)
    assert (found["agree"], found["error"], found["outputs"][0]["cause"]) == (None, None, "zero_inputs")
    with pytest.warns(pzkm.PzkmWarning, match="the check gives no verdict"):
        assert pzkm.optimize(layers(), tmp_path / "out.onnx", inputs=zeros).check["agree"] is None


def decoder(scale):
    caches = [f"present{n}" for n in range(7)]
    body = " ".join(f"{name} = Mul(x, k)" for name in caches) + " logits = Mul(x, j)"
    ports = ", ".join(f"float[2,8] {name}" for name in (*caches, "logits"))
    return parse(f"(float[2,8] x) => ({ports}) {{{body}}}", k=np.float32(scale), j=np.float32(scale**0.1))


def test_caches_are_folded_and_outputs_can_be_chosen(tmp_path):
    a, b = saved(decoder(1), tmp_path / "a.onnx"), saved(decoder(2), tmp_path / "b.onnx")
    text = command("compare", a, b).stdout
    assert text.startswith("The outputs differ: 'logits'") and "Of 7 caches, the furthest, 'present0' has" in text
    assert pzkm.compare(a, b, tolerance=0.1)["agree"] is False
    found = pzkm.compare(a, b, tolerance=0.1, outputs="log*")
    assert found["agree"] and [row["name"] for row in found["outputs"]] == ["logits"]
    with pytest.raises(pzkm.PzkmError, match="no output matches 'logit'; did you mean 'logits'"):
        pzkm.compare(a, b, outputs=["logit"])


def test_caches_alone_give_no_verdict():
    model = parse("(float[2,8] x) => (logits, present) {z = Sub(x, x) logits = Div(z, z) present = Neg(x)}")
    assert pzkm.compare(model, model)["agree"] is None


def test_outputs_are_judged_with_the_runtimes_own_fusions():
    """Node by node this is exact. The runtime's integer pool divides by another count."""
    pool = "AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>"
    rounded = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) p = {}(d) r = QuantizeLinear(p, s, z)"
    text = "(float[1,4,5,5] x) => (float[] y) {{" + rounded + " y = DequantizeLinear(r, s, z)}}"
    weights = {"s": np.float32(1 / 255), "z": np.uint8(0)}
    a, b = parse(f"(float[1,4,5,5] x) => (float[] y) {{y = {pool}(x)}}", 19), parse(text.format(pool), 19, **weights)
    values = {"x": np.random.default_rng(0).random((1, 4, 5, 5), np.float32)}
    true_error = plain_error(pzkm.run(a, values)["y"], pzkm.run(b, values)["y"])
    found = pzkm.compare(a, b, values, tolerance=0.05)
    assert found["error"] == pytest.approx(true_error, rel=1e-3)
    if true_error > 0.05:
        assert found["tensors"][-1]["error"] < 0.01 and "kernels that it fuses" in found["notes"][0]


def test_a_model_too_large_to_load_says_what_was_left_out(monkeypatch, tmp_path):
    whole = pzkm.quantize(layers(), tmp_path / "q.onnx")
    assert whole["seconds_before"] > 0 < whole["seconds_after"] and whole["peak_bytes_after"] > 2**24
    monkeypatch.setattr(deployed, "MOST_WHOLE_BYTES", 1000)
    found = pzkm.quantize(layers(), tmp_path / "q.onnx")
    assert (
        "too large to load whole" in found["notes"][0] and found["seconds_after"] is found["peak_bytes_before"] is None
    )
    assert found["error"] == pytest.approx(whole["error"], rel=0.01)


def test_the_users_metric(tmp_path):
    a, b = saved(layers(), tmp_path / "a.onnx"), saved(negated(layers(), "w1"), tmp_path / "b.onnx")
    (tmp_path / "score.py").write_text(
        "import numpy as np\ndef metric(session):\n"
        "    (port,), (result,) = session.get_inputs(), session.get_outputs()\n"
        "    return session.run([result.name], {port.name: np.ones((1, port.shape[1]), 'f')})[0].sum()\n"
    )
    expected = [pzkm.run(model, {"x0": np.ones((1, 48))})["x4"].sum() for model in (a, b)]
    found = pzkm.compare(a, b, metric=tmp_path / "score.py")
    assert [found["metric_before"], found["metric_after"]] == pytest.approx(expected)
    text = command("quantize", a, tmp_path / "q.onnx", "--metric", tmp_path / "score.py").stdout
    assert f"The metric went from {expected[0]:.6g} to " in text and "Accuracy is unknown" in text.splitlines()[1]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("score = 1", r"m\.py: it has no metric"),
        ("def metric(session):\n    1 / 0", r"m\.py:2: the metric of the original model raised ZeroDivisionError"),
        ("def metric(session):\n    pass", r"m\.py: the metric returned nothing"),
        ("def metric(session):\n    return float('nan')", "is not a finite number"),
        ("def metric(session):\n    session.run(None, {})", r"m\.py:2: .*x0"),
    ],
)
def test_a_faulty_metric_is_named(tmp_path, code, message):
    (tmp_path / "m.py").write_text(code)
    with pytest.raises(pzkm.PzkmError, match=message):
        pzkm.compare(layers(count=1), layers(count=1), metric=tmp_path / "m.py")


@pytest.mark.parametrize(("name", "body"), [("y", "k = ArgMax<axis=1>(m) y = Cast<to=6>(k)"), ("class_ids", "")])
def test_a_neighbouring_label_is_as_wrong_as_any(name, body):
    text = f"(float[4,4] x) => ({name}) {{m = MatMul(x, w) {body or 'class_ids = Gather(t, p)'}}}"
    a, b = (
        parse(text, w=np.eye(1000, dtype="f")[labels], t=np.int64(labels), p=np.arange(4))
        for labels in ([900, 901, 902, 903], [900, 901, 902, 904])
    )
    found = pzkm.compare(a, b, {"x": np.eye(4)}, tolerance=0.01)
    assert (found["agree"], found["error"]) == (False, pytest.approx((1 / 4 / 2) ** 0.5))


def test_other_integers_keep_their_plain_error():
    assert output_error(np.uint8([200, 100]), np.uint8([201, 100]), PLAIN) == pytest.approx(1 / np.hypot(200, 100))


def test_small_columns_count_in_single_rows():
    """A price beside a rate, from a model that takes one row."""
    a = (1 + 0.1 * normal(6, 1, 2)) * np.float32([900, 1])
    total = OutputError(PLAIN)
    for row in a:
        assert total.error < 0.001  # a few values may be small by chance
        total.add(row, row * np.float32([1, 0.5]))
    assert total.error == pytest.approx(0.5, rel=0.01)
    assert output_error(np.float32([3e3, 1, 2, 3]), np.float32([3e3, -1, -2, -3]), PLAIN) == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(("bias", "agrees"), [(50, None), (-200, None), (0, True)])
def test_one_saturated_score_gives_no_verdict(bias, agrees):
    model = parse("(float[1,1] x) => (y) {k = Add(x, b) y = Sigmoid(k)}", b=np.float32(bias))
    assert pzkm.compare(model, model)["agree"] is agrees


def test_outputs_without_a_verdict_are_named_among_many(tmp_path):
    body = " ".join(f"y{n} = Neg(x)" for n in range(6))
    model = parse(f"(float[4] x) => (y0, y1, y2, y3, y4, y5, dead) {{{body} dead = Sub(x, x)}}")
    text = command("compare", *[saved(model, tmp_path / "a.onnx")] * 2).stdout
    assert text.startswith("The outputs that give a verdict agree exactly.") and "no verdict on 'dead'" in text


def test_a_devices_float16_outputs_have_their_own_tolerance():
    model, values = parse("(float[99] x) => (y) {y = Neg(x)}"), {"x": normal(99)}
    halves = {"y": -values["x"].astype(np.float16)}
    assert pzkm.compare(model, halves, values)["agree"]
    assert not pzkm.compare(model, halves, values, tolerance=1e-4)["agree"]


def test_a_failed_run_names_its_inputs(tmp_path):
    model = parse("(int64[1,2] ids) => (y) {y = Gather(w, ids)}", w=(8, 4))
    for name, ids in ("a", [1, 2]), ("b", [1, 99]), ("c", [3, 4]):
        np.save(tmp_path / name, ids)
    with pytest.raises(pzkm.PzkmError, match=r"The inputs were those of .*b\.npy"):
        pzkm.compare(model, model, tmp_path)
    with pytest.raises(pzkm.PzkmError, match="if these are 3 samples, give each as a set"):
        pzkm.compare(model, model, {"ids": np.ones((3, 2), int)})


@pytest.mark.parametrize(("first", "rest", "cause"), [(0, 0, "are all zero"), (np.nan, 1, "holds no finite number")])
def test_float16_is_not_chosen_on_inputs_that_show_no_range(tmp_path, first, rest, cause):
    model, values = parse("(float[1,48] x) => (y) {y = MatMul(x, w)}", w=(48, 48)), {"x": [[first, *[rest] * 47]]}
    with pytest.raises(pzkm.PzkmError, match=f"{cause}.*shows no range"):
        pzkm.optimize(model, tmp_path / "half.onnx", ["to_float16"], inputs=values)
    assert not list(tmp_path.iterdir())
    with pytest.warns(pzkm.PzkmWarning, match="the check gives no verdict"):
        pzkm.optimize(model, tmp_path / "half.onnx", ["to_float16"], inputs=values, force=True)
