"""Other runtimes, outputs from other devices, and runs that end."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from measured import layers, negated
from models import saved, small_cnn
from rewriting import parse
from tools import command

import pzkm
from pzkm._graph.document import load
from pzkm._running import runtime, transfer

X = {"x0": np.random.default_rng(1).standard_normal((5, 48), np.float32)}
BODY = "<body = g (int64 i, bool go, float[1,64] a) => (bool more, float[1,64] b) {b = Neg(a) more = Identity(go)}>"
ENDLESS = parse(
    f'(float[1,64] x) => (float[] y) {{m = MatMul(x, w) y = Loop {BODY} ("", yes, m)}}', yes=True, w=(64, 64)
)


@pytest.fixture(params=["reference", "openvino"])
def other(request):
    if not runtime.Runtime.named(request.param).is_installed:
        pytest.skip("needs the extra openvino")
    return request.param


def test_another_runtime_runs_compares_and_times(other):
    np.testing.assert_allclose(pzkm.run(layers(), X, runtime=other)["x4"], pzkm.run(layers(), X)["x4"], atol=0.1)
    found = pzkm.compare(layers(), negated(layers(), "w2"), X, runtime=other, tolerance=0.05)
    assert (found["runtime"], found["agree"], found["first"]) == (other, False, "/block.2/MatMul")
    found = pzkm.profile(small_cnn(), runtime=other)
    assert found["seconds"] > 0 and found["nodes"][0]["seconds"] is None and "each node" in found["notes"][0]


def test_stages_may_begin_with_a_list_of_sizes(other, monkeypatch):
    monkeypatch.setattr("pzkm._running.staged._FIRST_WATCHED", 1)
    monkeypatch.setattr("pzkm._running.staged._MOST_WATCHED", 1)
    model = parse(
        "(float[n,48] x0) => (float[] y) {s = Shape(x0) t = Concat<axis=0>(one, s) y = Reshape(x0, t)}", one=[1]
    )
    found = pzkm.compare(model, model, [X, {"x0": X["x0"][:2]}], runtime=other)
    assert found["agree"] and found["matched"] == 3


def test_the_node_where_runtimes_diverge_is_named():
    """Before opset 11 a negative index is out of range, and ONNX Runtime counts it from the end all the same."""
    if not runtime.Runtime.named("openvino").is_installed:
        pytest.skip("needs the extra openvino")
    text = "(int64[3] x) => (float[] y) {n = Neg(x) [hot] h = OneHot(n, depth, values) y = Exp(h)}"
    model = parse(text, opset=10, depth=4, values=np.float32([0, 1]))
    assert pzkm.compare(model, model, {"x": [1, 2, -1]}, runtime="openvino")["first"] == "hot"


@pytest.mark.parametrize(
    ("name", "message"),
    [("qnn", "QNNExecutionProvider is not installed; it has .*cpu"), ("nonesuch", "nonesuch is not installed")],
)
def test_a_missing_provider_is_an_error(name, message):
    for use in (pzkm.run, pzkm.profile, lambda model, *rest, **more: pzkm.compare(model, model, *rest, **more)):
        with pytest.raises(pzkm.PzkmError, match=message):
            use(layers(), X, runtime=name)
    with pytest.raises(pzkm.PzkmError, match="QNNExecutionProvider is not installed"):
        pzkm.run(layers(), X, providers=["QNNExecutionProvider"])


@pytest.mark.slow
def test_a_provider_that_takes_no_node_is_an_error():
    with pytest.raises(pzkm.PzkmError, match="AzureExecutionProvider takes none of its nodes"):
        pzkm.run(layers(), X, runtime="azure")


def test_outputs_from_a_device(tmp_path):
    sets, model = [X, {"x0": X["x0"][:1]}], layers()
    (tmp_path / "out").mkdir()
    results = [pzkm.run(model, values)["x4"] for values in sets]
    np.savez(tmp_path / "out" / "0.npz", results[0].astype(float))
    np.savez(tmp_path / "out" / "1.npz", results[1].reshape(-1) * 1.01)
    found = pzkm.compare(model, tmp_path / "out", sets)
    assert found["agree"] is False and found["error"] == pytest.approx(0.01, rel=1e-3)
    assert pzkm.compare(model, tmp_path / "out" / "0.npz", X)["agree"]
    with pytest.raises(pzkm.PzkmError, match="2 sets of inputs but 1 of outputs"):
        pzkm.compare(model, tmp_path / "out" / "0.npz", sets)
    with pytest.raises(pzkm.PzkmError, match=r"0\.npz: give the `inputs` from which"):
        pzkm.compare(model, tmp_path / "out" / "0.npz")


def test_saved_sequences_and_maps_are_compared(tmp_path):
    body = "s = SplitToSequence(x) p = Softmax(x) z = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 5, 6]>(p)"
    model = parse(f"(float[2,3] x) => (s, z) {{{body}}}")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    values = {"x": X["x0"][:2, :3]}
    pzkm.run(model, values, tmp_path / "out.npz")
    found = pzkm.compare(model, tmp_path / "out.npz", values)
    assert found["agree"] and found["outputs"][1]["top1"] == 1
    assert pzkm.compare(model, tmp_path / "out.npz", {"x": -values["x"]})["outputs"][1]["top1"] == 0


def test_a_run_on_made_up_inputs_gives_up(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "MADE_UP_SECONDS", 0.3)
    monkeypatch.setattr(runtime, "_load_seconds", lambda model: 60)
    found = pzkm.quantize(ENDLESS, tmp_path / "q.onnx")
    assert found["error"] is None and "did not run within 0.3 s on made-up inputs" in found["notes"][0]
    with pytest.raises(pzkm.PzkmError, match=r"did not run within 0\.3 s"):
        pzkm.optimize(ENDLESS, tmp_path / "o.onnx", check=True)


@pytest.mark.parametrize("use", ["run", "profile", "compare", "quantize", "optimize", "edit"])
def test_a_timeout_bounds_a_run_on_real_inputs(use, tmp_path):
    second = {"run": [], "profile": [], "compare": [ENDLESS]}.get(use, [tmp_path / "out.onnx"])
    with pytest.raises(pzkm.PzkmError, match=r"did not (run|load) within 0\.5 s; give a longer `timeout`"):
        getattr(pzkm, use)(ENDLESS, *second, inputs={"x": np.ones((1, 64))}, timeout=0.5)
    assert not list(tmp_path.iterdir())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_run_and_its_process(number, tmp_path):
    (tmp_path / "m.py").write_text(
        "import numpy as np, os\ndef metric(session):\n    print(session._worker._process.pid, flush=True)\n"
        "    session.run(None, {'x': np.ones((1, 64), 'f'), 'go': np.array(True)})\n"
    )
    model = parse(f'(float[1,64] x, bool go) => (float[] y) {{y = Loop {BODY.replace("go", "on")} ("", go, x)}}')
    np.savez(tmp_path / "in.npz", x=X["x0"].reshape(-1)[:64], go=False)
    path = saved(model, tmp_path / "m.onnx")
    arguments = command("compare", path, path, "--inputs", tmp_path / "in.npz", "--metric", tmp_path / "m.py")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        worker = int(process.stdout.readline())
        time.sleep(0.2)
        process.send_signal(number)
        assert process.wait(30) in (128 + number, -number) and not process.stderr.read()
    deadline = time.monotonic() + 30
    while is_running(worker):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_load_for_made_up_inputs_gives_up(monkeypatch):
    monkeypatch.setattr(runtime, "MADE_UP_SECONDS", 1e-6)
    with pytest.raises(pzkm.PzkmError, match="did not load within"):
        pzkm.run(layers(count=1))


def test_a_crash_of_the_runtime_is_an_error():
    with load(layers()) as doc, runtime.CPU.load(doc.skeleton()) as session:
        session._worker._process.kill()
        with pytest.raises(pzkm.PzkmError, match="cannot run the model: it crashed with status"):
            session.run(None, X)
    assert pzkm.run(layers(), X)["x4"].shape == (5, 48)


@pytest.mark.parametrize(("given", "expected"), [(None, "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_user_chose(given, expected):
    """Nothing here imports the runtime itself."""
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    code = "import pzkm, os, sys; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    env |= {} if given is None else {"ORT_DISABLE_TELEMETRY": given}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == [expected, "False"]


def test_a_request_that_the_worker_cannot_read_names_the_cause(tmp_path):
    crash = pytest.raises(pzkm.PzkmError, match="crashed with status 1: FileNotFoundError")
    with load(layers()) as doc, runtime.CPU.load(doc.skeleton()) as session, crash:
        session.run(None, {"x0": transfer.InFile(str(tmp_path / "gone"))})


def test_a_batch_that_could_not_be_proved_in_time_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "MADE_UP_SECONDS", 0.3)
    monkeypatch.setattr(runtime, "_load_seconds", lambda model: 60)
    with pytest.warns(pzkm.PzkmWarning) as said:
        pzkm.edit(ENDLESS, tmp_path / "out.onnx", [{"op": "set_batch", "value": 4}])
    assert any("unproved" in str(each.message) for each in said)
