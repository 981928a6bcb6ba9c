"""No command destroys a file that it was not meant to write, or leaves a link to compute wrong results."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from models import saved, small_cnn
from surgery import parse
from tools import command

import pzkm

FEEDS = {"image": np.ones((1, 3, 32, 32), np.float32)}
NOTE = [{"op": "set_metadata", "key": "note", "value": "moves every weight " * 20}]


def in_runtime(path):
    return onnxruntime.InferenceSession(path).run(None, FEEDS)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def linked(cnn_onnx, tmp_path):
    """A PzkM file, a link beside it, and one in the folder above."""
    (tmp_path / "inner").mkdir()
    pzkm.convert(cnn_onnx, path := tmp_path / "inner" / "m.pzkm")
    links = [tmp_path / "inner" / "beside.onnx", tmp_path / "Above.ONNX"]
    for link in links:
        pzkm.convert(path, link, link=True)
    return path, links


@pytest.mark.parametrize(
    "write",
    [
        lambda path: pzkm.edit(path, path, NOTE, load_check=False),
        lambda path: pzkm.optimize(path, path),
        lambda path: pzkm.quantize(path, path, measure=False),
        lambda path: pzkm.extract(path, path, outputs=["relu2_out"]),
        lambda path: pzkm.from_onnx(small_cnn(), path, author="someone " * 20),
    ],
)
def test_replacing_a_file_renews_its_links(linked, tmp_path, write):
    path, links = linked
    links[0].chmod(0o640)
    before = set(contents(tmp_path))
    with pytest.warns(pzkm.PzkmWarning, match=r"links now give the new model: .*beside\.onnx.*Above"):
        write(path)
    for link in links:
        np.testing.assert_allclose(in_runtime(link)[0], pzkm.run(path, FEEDS).popitem()[1], rtol=1e-5)
        assert pzkm.verify(link) == []
    assert set(contents(tmp_path)) == before and links[0].stat().st_mode & 0o777 == 0o640


def test_at_no_step_does_a_link_meet_the_wrong_file(linked, monkeypatch):
    (path, links), steps, replace = linked, [], os.replace

    def watched(old, new):
        replace(old, new)
        steps.append([pzkm.verify(link) if link.exists() else None for link in links])

    monkeypatch.setattr(os, "replace", watched)
    with pytest.warns(pzkm.PzkmWarning):
        pzkm.edit(path, path, NOTE, load_check=False)
    assert steps[-3:] == [[None, None], [[], None], [[], []]]


def test_a_failed_replacement_puts_the_links_back(linked, tmp_path, monkeypatch):
    path, before, replace = linked[0], contents(tmp_path), os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: replace(old + "?" * (new == str(path)), new))
    with pytest.raises(pzkm.PzkmError, match="cannot write"):
        pzkm.edit(path, path, NOTE, load_check=False)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("cause", ["compressed", "lose the changes"])
def test_a_link_that_cannot_be_renewed_is_refused_or_set_aside(linked, tmp_path, cause):
    path, links = linked
    if cause == "lose the changes":
        model = onnx.load(links[0], load_external_data=False)
        model.doc_string = "changed by another tool"
        links[0].write_bytes(model.SerializeToString())
    before, options = contents(tmp_path), {"compress": cause == "compressed", "author": "someone"}
    with pytest.raises(pzkm.PzkmError, match=rf"refusing to replace.*beside\.onnx.*{cause}.*force=True"):
        pzkm.convert(path, path, **options)
    assert contents(tmp_path) == before
    with pytest.warns(pzkm.PzkmWarning) as caught:
        pzkm.convert(path, path, **options, force=True)
    (aside,) = path.parent.glob("beside.onnx*")
    assert aside.suffix == ".stale" and aside.read_bytes() == before[links[0]] and aside.name in str(caught[0].message)


def test_every_writer_notices_a_link(cnn_pzkm, tmp_path):
    pzkm.split(cnn_pzkm, tmp_path / "parts", parts=2)
    pzkm.convert(tmp_path / "parts" / "part-2.pzkm", tmp_path / "part.onnx", link=True)
    pzkm.convert(cnn_pzkm.rename(disguised := tmp_path / "weights.bin"), tmp_path / "whole.onnx", link=True)
    before = contents(tmp_path)
    with pytest.raises(pzkm.PzkmError, match=r"part\.onnx"):
        pzkm.split(disguised, tmp_path / "parts", parts=3)
    with pytest.raises(pzkm.PzkmError, match=r"whole\.onnx"):
        pzkm.dump(small_cnn(), disguised)
    assert contents(tmp_path) == before


def test_a_copy_of_a_linked_file_is_replaced_freely(linked, tmp_path):
    path, links = linked
    (copy := tmp_path / "m.pzkm").write_bytes(path.read_bytes())
    pzkm.convert(copy, copy, compress=True)
    assert [pzkm.verify(link) for link in links] == [[], []]


def test_no_command_writes_over_what_it_reads(cnn_onnx, tmp_path):
    (edits := tmp_path / "edits.json").write_text(json.dumps(NOTE))
    (custom := tmp_path / "pass.json").write_text("def get_pass():\n    return []\n")
    pzkm.convert(cnn_onnx, shard := tmp_path / "shard.safetensors")
    index = {"weight_map": dict.fromkeys(["fc.weight"], shard.name)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (alias := tmp_path / "alias.json").symlink_to(edits)
    before = contents(tmp_path)
    for role, write in (
        ("the edit list", lambda: pzkm.edit(cnn_onnx, edits, alias)),
        ("a checkpoint", lambda: pzkm.edit(cnn_onnx, shard, load_weights=shard)),
        ("a checkpoint", lambda: pzkm.edit(cnn_onnx, shard, load_weights=tmp_path)),
        ("a custom pass", lambda: pzkm.optimize(cnn_onnx, custom, custom_passes=custom)),
    ):
        with pytest.raises(pzkm.PzkmError, match=f"also read as {role}"):
            write()
    assert contents(tmp_path) == before
    pzkm.edit(cnn_onnx, edits, edits, load_check=False, force=True)
    assert "note" in pzkm.info(edits)["metadata"]


def stages(folder, *ports):
    texts = (f"(float[3] {x}) => (float[3] {y}) {{ {y} = Neg({x}) }}" for x, y in ports)
    return [saved(parse(text), folder / f"{number}.onnx") for number, text in enumerate(texts)]


def test_merge_notices_a_forgotten_destination(cnn_onnx, tmp_path):
    pzkm.split(cnn_onnx, tmp_path / "parts", parts=3)
    *parts, last = sorted(tmp_path.glob("parts/part-*"))
    with pytest.raises(pzkm.PzkmError, match="lists it as a part"):
        pzkm.merge(parts, last)
    for ports, connect, which in (
        (["ab", "bc", "cd"], None, "next"),
        (["bc", "cd", "ab"], None, "previous"),
        (["xy", "xy", "xy"], {"y": "x"}, "next"),
    ):
        *models, last = stages(tmp_path, *ports)
        with pytest.raises(pzkm.PzkmError, match=f"looks like the {which} stage"):
            pzkm.merge(models, last, connect)
        assert pzkm.info(last)["layers"] == 1
        for force in (True, False):  # the second time, it is an earlier result
            pzkm.merge(models, last, connect, force=force)


def test_merge_writes_over_the_result_of_fewer_models(tmp_path):
    models = stages(tmp_path, "ab", "bc", "cd", "de")
    for chosen in (models[1:3], models[:3], models):
        pzkm.merge(chosen, tmp_path / "whole.onnx")
    assert pzkm.info(tmp_path / "whole.onnx")["layers"] == 4


def test_a_hangup_removes_the_scratch_folder(cnn_onnx, tmp_path):
    (tmp_path / "wait.py").write_text(
        "import time\nfrom pzkm._core.locks import scratch_folder\nwith scratch_folder('.'):\n    time.sleep(60)\n"
    )
    arguments = command("optimize", cnn_onnx, "out.onnx", "--custom-pass", "wait.py")
    process = subprocess.Popen(arguments, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    while not list(tmp_path.glob(".pzkm-*.scratch")) and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(signal.SIGHUP)
    assert process.wait() > 0 and not list(tmp_path.glob(".pzkm-*"))
