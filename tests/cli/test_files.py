import bz2
import io
import json
import lzma
import os
import pickle
import re
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
from crafted import flipped
from models import big_model, model_of, saved, small_cnn
from onnx import helper, numpy_helper
from tools import cli, command
from typer.main import get_command
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app


def torch_archive():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return data.getvalue()


def test_the_main_job(cnn_onnx, tmp_path):
    path, back = tmp_path / "模型 1.PZKM", tmp_path / "back.Onnx"
    assert cli("convert", cnn_onnx, path, "--compress", "--author", "彭").stderr == ""
    assert cli("convert", path, back).returncode == 0 and back.read_bytes() == cnn_onnx.read_bytes()
    assert json.loads(cli("dump", path).stdout)["author"] == "彭"
    assert cli("verify", path).stdout == f"{path}: OK\n"
    np.savez(tmp_path / "in.npz", image=np.ones((1, 3, 32, 32), np.float32))
    ran = cli("run", path, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert ran.stdout.startswith("probs  float32[1,10]")
    assert np.load(tmp_path / "out.npz")["probs"].sum() == pytest.approx(1)


def test_info(cnn_pzkm, cnn_onnx):
    found = json.loads(cli("info", cnn_pzkm, "--json").stdout)
    assert found["inputs"] == [{"name": "image", "dtype": "float32", "shape": [1, 3, 32, 32]}]
    assert (found["opsets"], found["operators"]["Conv"], found["layers"]) == ({"ai.onnx": 17}, 2, 10)
    assert found["weights"] == {"float32": {"tensors": 10, "parameters": 5482, "bytes": 21928}}
    assert {key for key, value in pzkm.info(cnn_onnx).items() if value != found[key]} == {
        "format",
        "format_version",
        "file_bytes",
        "created",
    }
    text = cli("info", cnn_pzkm).stdout
    assert re.search(r"probs +float32\[1,10\]", text) and re.search(r"parameters +5,482 \(21.9 kB\)", text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "empty"),
        (small_cnn().SerializeToString()[:9000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML page"),
        (torch_archive(), "PyTorch"),
        (pickle.dumps(1, 2), "PyTorch"),
        (b"\x1c\0\0\0TFL3" + bytes(64), "TFLite"),
        (b"GGUF" + bytes(64), "GGUF"),
        (bz2.compress(b"model"), "bzip2 archive"),
        (lzma.compress(b"model"), "xz archive"),
        (tarfile.TarInfo("model.onnx").tobuf(), "tar archive"),
        (b'<?xml version="1.0"?><net name="m">', "XML file"),
        (b'<?xml version="1.0"?><html>', "HTML page"),
        (b'{"architectures": []}', "not a dump"),
        ("// 注释\n{}".encode(), "text file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    for use in (pzkm.info, pzkm.open, lambda path: pzkm.convert(path, tmp_path / "out.pzkm")):
        with pytest.raises(pzkm.PzkmError, match=rf"m\.onnx: .*{cause}"):
            use(tmp_path / "m.onnx")


def test_every_truncation_of_a_pzkm_file_says_so(cnn_pzkm):
    data = cnn_pzkm.read_bytes()
    for length in (8, 11, 12, 63, 64, 500, len(data) - 1):
        cnn_pzkm.write_bytes(data[:length])
        with pytest.raises(pzkm.PzkmError, match="truncated"):
            pzkm.open(cnn_pzkm)


def test_an_onnx_file_cut_just_after_its_graph_gets_a_warning(cnn_onnx):
    model = small_cnn()
    del model.opset_import[:]
    assert cnn_onnx.read_bytes().startswith(model.SerializeToString())
    with pytest.warns(pzkm.PzkmWarning, match="may be truncated"):
        pzkm.info(saved(model, cnn_onnx))


def test_exit_status_and_streams(cnn_pzkm, tmp_path):
    failed = cli("convert", cnn_pzkm, tmp_path / "m.txt")
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (
        1,
        "",
        1,
    ) and ".safetensors" in failed.stderr
    assert cli("convert", cnn_pzkm).returncode == 2
    damaged = cli("verify", flipped(cnn_pzkm, -1))
    assert damaged.returncode == 1 and "'fc.weight' is damaged" in damaged.stdout


def test_control_characters_never_reach_the_terminal(tmp_path):
    name = "a\x1b[2J\x07\x9b\r\u202eb"
    weight = numpy_helper.from_array(np.float32([np.nan]), name)
    model = model_of([helper.make_node(name, [name + "?"], [name + "!"], name)], [(name + "x", [name])], [], [weight])
    model.producer_name = model.graph.name = name
    helper.set_model_props(model, {name: name})
    path = saved(model, tmp_path / "\x1b[1m.onnx")
    for arguments in (["info"], ["info", "--json"], ["dump"], ["verify"], ["run", "-o", tmp_path / "out.npz"]):
        result = subprocess.run(command(*arguments, path), capture_output=True)
        text = (result.stdout + result.stderr).decode().replace(os.linesep, "")
        assert "[2J" in text and text.isprintable(), arguments


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_long_work_shows_a_progress_bar_on_a_terminal(tmp_path):
    code = "from pzkm._cli import console, main; console._SECONDS_BEFORE_BAR = 0; main()"
    arguments = [command()[0], "-c", code, "convert", big_model(tmp_path / "m.onnx", 1, 4), tmp_path / "m.pzkm"]
    assert subprocess.run(arguments, capture_output=True).stderr == b""
    terminal, device = os.openpty()
    subprocess.run(arguments, stderr=device, check=True, env=os.environ | {"TERM": "xterm"})
    assert b"Writing" in os.read(terminal, 2**16)


def test_a_closed_pipe_is_no_traceback(tmp_path):
    arguments = command("dump", big_model(tmp_path / "m.onnx", 1, 4), "--weights")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(os.name != "posix", reason="closes a descriptor in the child")
@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_command_works_without_standard_output_or_error(cnn_onnx, tmp_path, descriptor):
    result = cli("convert", cnn_onnx, tmp_path / "out.pzkm", preexec_fn=lambda: os.close(descriptor))
    assert (result.returncode, result.stderr) == (0, "") and pzkm.verify(tmp_path / "out.pzkm") == []


def test_a_warning_that_is_made_an_error_is_no_traceback(tmp_path):
    model = small_cnn()
    del model.opset_import[:]
    result = cli("info", saved(model, tmp_path / "m.onnx"), env=os.environ | {"PYTHONWARNINGS": "error::UserWarning"})
    assert result.returncode == 1 and re.fullmatch("error: .*may be truncated\n", result.stderr)


def test_every_help_has_an_example():
    pending = [([], get_command(app))]
    for words, item in pending:
        pending += [([*words, name], child) for name, child in getattr(item, "commands", {}).items()]
        assert " ".join(["pzkm", *words]) in CliRunner().invoke(app, [*words, "--help"]).output.split("Example")[1]
    assert len(pending) >= 17


def test_version_and_completion():
    assert cli("--version").stdout == f"pzkm {pzkm.__version__}\n"
    asking = {"_PZKM_COMPLETE": "complete_bash", "COMP_WORDS": "pzkm conv", "COMP_CWORD": "1"}
    assert cli(env=os.environ | asking).stdout.split() == ["convert"]
    assert "compdef pzkm" in cli("--show-completion", env=os.environ | {"SHELL": "/bin/zsh"}).stdout
    assert "complete_bash" in cli("--show-completion", "bash").stdout


def test_a_name_from_another_tool_points_to_ours():
    result = CliRunner().invoke(app, ["simplify", "a.onnx", "b.onnx"])
    assert result.exit_code == 2 and "'optimize'" in result.stderr


def test_info_folds_numbered_families_in_its_text_only(tmp_path):
    names = [f"past.{layer}.{kind}" for layer in range(12) for kind in ("key", "value")] + ["x0", "x1", "x2", "x7"]
    model = model_of([helper.make_node("Sum", names, ["y"])], [(name, [2]) for name in names], [("y", [2])])
    path = str(saved(model, tmp_path / "m.onnx"))
    shown = re.findall(r"(\S+) +float32\[2\]", CliRunner().invoke(app, ["info", path]).stdout)
    assert shown == ["past.{0..11}.key", "past.{0..11}.value", "x0", "x1", "x2", "x7", "y"]
    assert len(json.loads(CliRunner().invoke(app, ["info", path, "--json"]).stdout)["inputs"]) == 28


@pytest.mark.parametrize(("batch", "size"), [("4", 4), ("n", "n")])
def test_edit_takes_a_batch_size_and_edits_from_standard_input(cnn_onnx, batch, size):
    edits = json.dumps([{"op": "rename_value", "old": "image", "new": "图"}], ensure_ascii=False).encode("utf-8-sig")
    arguments = ["edit", str(cnn_onnx), str(cnn_onnx), "--edits", "-", "--batch", batch]
    assert CliRunner().invoke(app, arguments, input=edits).exit_code == 0
    assert pzkm.info(cnn_onnx)["inputs"] == [{"name": "图", "dtype": "float32", "shape": [size, 3, 32, 32]}]


@pytest.mark.parametrize("options", [[], ["--batch", "0"], ["--batch", "1.5"]])
def test_edit_without_a_usable_change_is_wrong_usage(options):
    assert CliRunner().invoke(app, ["edit", "a.onnx", "b.onnx", *options]).exit_code == 2
