"""Whatever stops a write, what was at the target stays whole."""

import errno
import json
import os
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from models import saved, small_cnn, through, weights_only
from onnx import numpy_helper
from tools import cli

import pzkm
from pzkm._core.locks import scratch_folder

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")]

# Sends itself a signal at the n-th step of any kind, then converts as the command does.
INTERRUPTED = """
import os, sys
from pzkm._cli import main
from pzkm._core.source import FileSource

steps, number = int(sys.argv.pop(1)), int(sys.argv.pop(1))

def counted(function):
    def step(*arguments, **options):
        global steps
        if (steps := steps - 1) == 0:
            os.kill(os.getpid(), number)
        return function(*arguments, **options)
    return step

os.replace, os.unlink, os.fsync = counted(os.replace), counted(os.unlink), counted(os.fsync)
read = FileSource.read
FileSource.read = lambda self, offset, length: (counted(read) if length > 20_000 else read)(self, offset, length)
main()
"""
OLD = {"a": np.full(6000, 1, np.float32), "b": np.full(9000, 2, np.float32)}
NEW = {"a": np.full(9000, 3, np.float32), "b": np.full(6000, 4, np.float32)}


def weights(path):
    model = onnx.load(path) if path.suffix == ".onnx" else pzkm.to_onnx(path)
    return {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer}


def prepared(folder, name):
    """Return a new model, an old one at the target, and the options for writing that."""
    (folder / "out").mkdir(exist_ok=True)
    pzkm.convert(saved(weights_only(**OLD), folder / "old.onnx"), folder / "out" / name, external_data=".onnx" in name)
    return (
        saved(weights_only(**NEW), folder / "new.onnx"),
        folder / "out" / name,
        ["--external-data"] * (".onnx" in name),
    )


@pytest.mark.parametrize("name", ["m.pzkm", "m.onnx"])
def test_kill_at_any_step_leaves_the_old_model_or_the_new(tmp_path, name):
    seen = []
    for step in range(1, 100):
        source, target, options = prepared(tmp_path, name)
        arguments = [sys.executable, "-c", INTERRUPTED, str(step), "9", "convert", source, target, *options]
        status = subprocess.run(arguments).returncode
        seen.append([weights(tmp_path / "old.onnx"), weights(source)].index(weights(target)))
        if status != -signal.SIGKILL:
            break
    assert status == 0 and seen == sorted(seen) and seen[:3] == [0, 0, 0] and seen[-1] == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("name", ["m.pzkm", "m.onnx"])
def test_an_interrupt_leaves_nothing_behind(tmp_path, name, number):
    source, target, options = prepared(tmp_path, name)
    before = {path: path.read_bytes() for path in target.parent.iterdir()}
    arguments = [sys.executable, "-c", INTERRUPTED, "2", str(int(number)), "convert", source, target, *options]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode and "Traceback" not in result.stderr
    assert {path: path.read_bytes() for path in target.parent.iterdir()} == before


@pytest.mark.parametrize("name", ["m.pzkm", "m.onnx", "m.json", "m.npz", "m.safetensors"])
def test_a_full_disk(tmp_path, name):
    import resource

    source, target, options = prepared(tmp_path, name)
    before = {path: path.read_bytes() for path in target.parent.iterdir()}
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))  # noqa: E731
    result = cli(
        "convert", source, target, *options, preexec_fn=limit, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert (result.returncode, result.stderr) == (1, f"error: {target}: cannot write: File too large\n")
    assert {path: path.read_bytes() for path in target.parent.iterdir()} == before


def test_a_read_only_folder(tmp_path, monkeypatch):
    source, target, _ = prepared(tmp_path, "m.pzkm")
    target.parent.chmod(0o555)
    if os.geteuid() == 0:  # whom permissions do not stop

        def refuse(self):
            raise PermissionError(errno.EACCES, "Permission denied")

        monkeypatch.setattr("pzkm._core.atomic.Draft._open_unnamed", refuse)
    with pytest.raises(pzkm.PzkmError, match=r"m\.pzkm: cannot write: Permission denied"):
        pzkm.convert(source, target)
    assert weights(target) == weights(tmp_path / "old.onnx")


def test_a_file_is_synced_before_it_replaces_another_and_keeps_its_permissions(tmp_path, monkeypatch):
    source, target, _ = prepared(tmp_path, "m.pzkm")
    target.chmod(0o640)
    calls = []
    for name, real in (("fsync", os.fsync), ("replace", os.replace)):
        monkeypatch.setattr(os, name, lambda *arguments, name=name, real=real: (calls.append(name), real(*arguments)))
    pzkm.convert(source, target)
    assert calls[-3:] == ["fsync", "replace", "fsync"]
    assert target.stat().st_mode & 0o777 == 0o640


def test_replacing_a_mapped_file_leaves_its_reader_alone(tmp_path):
    source, target, _ = prepared(tmp_path, "m.pzkm")
    with pzkm.open(target) as model:
        held = model.weights["a"]
        assert cli("convert", through(source, ".json"), target).returncode == 0
        np.testing.assert_equal([held, model.weights["b"]], list(OLD.values()))


def test_a_killed_split_leaves_no_mix_of_parts_and_the_next_one_tidies_up(tmp_path):
    source, folder = saved(small_cnn(), tmp_path / "m.onnx"), tmp_path / "parts"
    pzkm.split(source, folder, parts=3)
    (folder / "part-1.onnx").chmod(0o600)
    arguments = [sys.executable, "-c", INTERRUPTED, "3", "9", "split", source, folder, "--parts", "2"]
    assert subprocess.run(arguments).returncode == -signal.SIGKILL and list(folder.glob(".pzkm-*/"))
    pzkm.split(source, folder, parts=2)
    assert sorted(os.listdir(folder)) == ["manifest.json", "part-1.onnx", "part-2.onnx"]
    assert (folder / "part-1.onnx").stat().st_mode & 0o777 == 0o600


def test_the_parts_in_a_folder_belong_to_its_manifest_at_every_step(tmp_path, monkeypatch):
    source, folder, calls = saved(small_cnn(), tmp_path / "m.onnx"), tmp_path / "parts", []
    pzkm.split(source, folder, parts=3)

    def checked(name, real):
        def call(*arguments, **options):
            real(*arguments, **options)
            calls.append(name)
            nodes = {
                part["file"]: part["nodes"] for part in json.loads((folder / "manifest.json").read_text())["parts"]
            }
            assert all(len(onnx.load(path).graph.node) == nodes[path.name] for path in folder.glob("part-*"))

        return call

    for name in ("fsync", "replace", "unlink"):
        monkeypatch.setattr(os, name, checked(name, getattr(os, name)))
    pzkm.split(source, folder, parts=2)
    assert calls[: calls.index("unlink")].count("fsync") == 3  # the new files, before any old one goes


def test_a_scratch_folder_in_use_is_left_alone(tmp_path):
    with scratch_folder(str(tmp_path)) as first, scratch_folder(str(tmp_path)):
        assert os.path.isdir(first)
    assert not os.listdir(tmp_path)
