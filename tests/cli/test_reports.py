"""Every command that changes a model prints a report as JSON, and saves its result as its source was."""

import json
import warnings

import pytest
from measured import layers
from models import saved
from typer.testing import CliRunner

import pzkm
from pzkm._cli.app import app
from pzkm._core.summary import quantize_summary

COMMANDS = {
    "optimize": ["--passes", "to_float16"],
    "edit": ["--edits", "edits.json"],
    "extract": ["--output", "x3"],
    "quantize": ["--no-measure"],
    "merge": [],
}


def report_of(name, source, target, *options):
    sources = [source, "tail.onnx"] if name == "merge" else [source]
    with warnings.catch_warnings(action="ignore"):
        result = CliRunner().invoke(app, [name, *sources, target, *COMMANDS.get(name, ()), *options, "--json"])
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pzkm.convert(saved(layers(width=96), tmp_path / "plain.onnx"), "external.onnx", external_data=True)
    pzkm.extract(layers(count=5, width=96), "tail.onnx", ["x4"])
    (tmp_path / "edits.json").write_text('[{"op": "run_pass", "name": "to_float16"}]')


@pytest.mark.parametrize("name", COMMANDS)
def test_json_compress_and_external_data(name, tmp_path):
    assert report_of(name, "plain.onnx", "a.pzkm", "--compress")["kind"] == name
    assert pzkm.info("a.pzkm")["compressed"]
    report_of(name, "plain.onnx", "b.onnx", "--external-data")
    report_of(name, "external.onnx", "c.onnx")
    report_of(name, "plain.onnx", "d.onnx")
    for stem in "bc":
        assert (tmp_path / f"{stem}.onnx").stat().st_size < 8000 < (tmp_path / f"{stem}.onnx.data").stat().st_size
    assert not (tmp_path / "d.onnx.data").exists()


def test_the_options_of_split_choose_the_format_of_its_parts(tmp_path):
    parts = report_of("split", "plain.onnx", "packed", "--parts", "2", "--compress")["parts"]
    assert [pzkm.info(tmp_path / "packed" / part["file"])["compressed"] for part in parts] == [True, True]
    assert report_of("split", "plain.onnx", "loose", "--parts", "2", "--external-data")["kind"] == "split"
    assert (tmp_path / "loose" / "part-2.onnx.data").exists()


def test_a_check_is_part_of_the_report():
    check = report_of("optimize", "plain.onnx", "half.onnx", "--check")["check"]
    assert check["agree"] and 0 < check["error"] == check["outputs"][0]["error"] < check["tolerance"] == 0.02


@pytest.mark.parametrize(
    ("after", "words"), [(0.5, ("faster", "less memory")), (1.05, ("the same",) * 2), (2, ("slower", "more memory"))]
)
def test_quantize_says_what_a_run_costs(after, words):
    report = pzkm.quantize("plain.onnx", "q.onnx", measure=False)
    report |= {"seconds_before": 1, "seconds_after": after, "peak_bytes_before": 1e9, "peak_bytes_after": after * 1e9}
    lines = quantize_summary(report)
    assert lines[1].endswith(f"{words[0]}.") and lines[2].endswith(f"{words[1]}.")
    assert lines[3] == "0 of 4 layers compute in integers."
