"""Nothing is published or served from a file that has changed since it was opened."""

import os
import threading
import time

import numpy as np
import onnx
import pytest
from models import saved, weights_only

import pzkm
from pzkm._core.errors import SourceChangedError
from pzkm._core.source import FileSource
from pzkm._graph.document import load
from pzkm.netron_plugin.server import create_app


def filled(value, count=2):
    return weights_only(**{f"w{number}": np.full(5000 + number, value, np.float32) for number in range(count)})


def values(model):
    with pzkm.open(model) as opened:
        return {float(value) for weight in opened.weights.values() for value in np.unique(weight)}


def overwrite(path, data):
    """Do as `cp -p` does, which keeps the file and can restore its time."""
    before = path.stat()
    time.sleep(0.02)  # file times may be as coarse as the kernel's tick
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("target", ["out.pzkm", "out.onnx", "out.json", "out.npz", "out.safetensors"])
def test_a_copy_over_the_source_during_a_conversion(tmp_path, monkeypatch, target):
    source, read = saved(filled(1), tmp_path / "m.onnx"), FileSource.read

    def interrupted(self, offset, length):
        if length == 4 * 5001:
            overwrite(source, filled(2).SerializeToString())
        return read(self, offset, length)

    monkeypatch.setattr(FileSource, "read", interrupted)
    with pytest.raises(SourceChangedError, match=r"m\.onnx: the file has changed"):
        pzkm.convert(source, tmp_path / target)
    assert list(tmp_path.iterdir()) == [source]


def test_an_overwritten_data_file_is_refused(tmp_path):
    pzkm.convert(filled(1), tmp_path / "m.onnx", external_data=True)
    with load(tmp_path / "m.onnx") as doc:
        assert doc.changed_file() is None
        overwrite(tmp_path / "m.onnx.data", (tmp_path / "m.onnx.data").read_bytes()[::-1])
        assert doc.changed_file() == str(tmp_path / "m.onnx.data")
        with pytest.raises(SourceChangedError):
            doc.save(tmp_path / "out.pzkm")


def test_a_replaced_model_keeps_the_data_that_it_was_opened_with(tmp_path):
    pzkm.convert(filled(1), tmp_path / "m.onnx", external_data=True)
    with load(tmp_path / "m.onnx") as doc:
        pzkm.convert(filled(2), tmp_path / "m.onnx", external_data=True)
        assert doc.changed_file() == str(tmp_path / "m.onnx")
        doc.save(tmp_path / "out.pzkm")
    assert values(tmp_path / "out.pzkm") == {1}


def test_data_files_that_are_too_many_to_hold_open_are_checked_too(tmp_path, monkeypatch):
    monkeypatch.setattr("pzkm.converters.onnx.data_files._MAX_HELD_OPEN", 0)
    onnx.save(filled(1), tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    with load(tmp_path / "m.onnx") as doc:
        (tmp_path / "new").write_bytes(bytes(4 * 5001))
        (tmp_path / "new").replace(tmp_path / "w1")
        with pytest.raises(SourceChangedError, match="w1"):
            doc.save(tmp_path / "out.pzkm")


def test_a_new_name_mode_or_link_is_no_change_of_the_bytes(tmp_path):
    source = saved(filled(1), tmp_path / "m.onnx")
    with load(source) as doc:
        for change in (lambda: source.chmod(0o400), lambda: os.link(source, tmp_path / "twin")):
            time.sleep(0.02)
            change()
            assert doc.changed_file() is None
        time.sleep(0.02)
        source.rename(tmp_path / "moved.onnx")
        doc.save(tmp_path / "out.pzkm")
    assert values(tmp_path / "out.pzkm") == {1}


def test_an_open_model_gives_no_weight_of_an_overwritten_file(tmp_path):
    pzkm.convert(filled(1), tmp_path / "m.pzkm")
    with pzkm.open(tmp_path / "m.pzkm") as model:
        overwrite(tmp_path / "m.pzkm", (tmp_path / "m.pzkm").read_bytes()[:-4] + bytes(4))
        with pytest.raises(SourceChangedError):
            model.weights["w1"]


def test_the_editor_saves_and_serves_nothing_from_an_overwritten_source(tmp_path):
    source, longer = saved(filled(1), tmp_path / "m.onnx"), filled(1)
    http = create_app(source, edit=True).test_client()
    state = http.get("/session/state").json
    longer.doc_string = "x"
    onnx.save(longer, source)
    headers = {"Origin": "http://localhost", "PzkM-Token": state["token"]}
    answer = http.post("/session/do/save", json={"revision": state["revision"], "format": "onnx"}, headers=headers)
    assert answer.status_code >= 400 and "has changed" in answer.json["error"]
    assert list(tmp_path.iterdir()) == [source]
    assert http.get("/model.pzkm").status_code == 500


def test_the_viewer_follows_a_replaced_or_newly_arrived_data_file(tmp_path):
    for name, value in (("m.onnx", 1), ("other.onnx", 2)):
        pzkm.convert(filled(value), tmp_path / name, external_data=True)
    (tmp_path / "m.onnx.data").rename(tmp_path / "aside")
    http, tags = create_app(tmp_path / "m.onnx").test_client(), set()
    assert "is missing" in http.get("/model.pzkm").text
    for name, value in (("aside", 1), ("other.onnx.data", 2)):
        (tmp_path / name).replace(tmp_path / "m.onnx.data")
        answer = http.get("/model.pzkm")
        assert answer.data.endswith(np.full(5001, value, np.float32).tobytes())
        tags.add(answer.headers["ETag"])
    assert len(tags) == 2


@pytest.mark.parametrize("pause_at", range(4))
def test_two_writers_never_leave_the_graph_of_one_with_the_weights_of_the_other(tmp_path, monkeypatch, pause_at):
    """The second writer is let loose just before each rename of the first."""
    target, models = tmp_path / "m.onnx", {"1": filled(1), "2": filled(2)}
    for name, model in models.items():
        model.doc_string = name
    pzkm.convert(models["1"], target, external_data=True)
    other = threading.Thread(target=lambda: pzkm.convert(models["2"], target, external_data=True))
    replace, steps = os.replace, iter(range(4))

    def paused(*paths):
        if threading.current_thread() is not other and next(steps) == pause_at:
            other.start()
            other.join(0.15)
        replace(*paths)

    monkeypatch.setattr(os, "replace", paused)
    pzkm.convert(models["1"], target, external_data=True)
    other.join()
    assert values(target) == {float(pzkm.open(target).doc_string)}
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
