"""Holds the installed pzkm to each earlier release: what that wrote still opens, and its programs still run.

Each release is taken from git's history and run as it was. Run this with `python -m pytest .ci/test_releases.py`.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import pzkm

ROOT = Path(__file__).resolve().parent.parent
RELEASES = {"1.0": "ab957fdb0746950898ce23db8dce46d6a72cc39e", "1.1": "b0cd1e457076b6e321ff47c85e45d8dc39fd1b51"}
#: The pages of each manual that have examples.
PAGES = {
    "1.0": "README commands editing editor json passes python viewer",
    "1.1": "README commands convert custom-passes cutting deploy diff editing editor "
    "float16 json measuring merging opsets passes python quantize viewer weights",
}
REPORTS = {
    "compare": ["compare", "model.onnx", "small.onnx", "--tolerance", "0.5"],
    "profile": ["profile", "model.onnx"],
    "quantize": ["quantize", "model.onnx", "small.onnx"],
    "info": ["info", "model.onnx"],
    "diff": ["diff", "model.onnx", "model.onnx"],
}
FEEDS = {"image": np.ones((1, 3, 32, 32), np.float32)}
each_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    folders = {release: tmp_path_factory.mktemp(release) for release in RELEASES}
    for release, commit in RELEASES.items():
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x"], cwd=folders[release], input=archive, check=True)
        for name in ("schema", "converters", "netron_plugin"):  # as the wheel maps them
            if not (link := folders[release] / "pzkm" / name).exists():
                link.symlink_to(f"../{name}")
    return folders


def command(*arguments, env=None):
    result = subprocess.run([sys.executable, "-m", "pzkm", *arguments], capture_output=True, text=True, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def old(release, sources, tmp_path, monkeypatch):
    """Runs a command of the release, in a folder that has its example as model.onnx."""
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, sources[release] / "examples" / "small_cnn.py", "model.onnx"], check=True)
    env = os.environ | {"PYTHONPATH": str(sources[release])}
    found = subprocess.run([sys.executable, "-c", "import pzkm; print(pzkm.__file__)"], env=env, capture_output=True)
    assert Path(os.fsdecode(found.stdout.strip())).is_relative_to(sources[release])
    return lambda *arguments: command(*arguments, env=env)


def same_bytes(one, other):
    return Path(one).read_bytes() == Path(other).read_bytes()


@each_release
def test_its_files_open_and_it_opens_ours(old):
    old("convert", "model.onnx", "plain.pzkm")
    old("convert", "model.onnx", "compressed.pzkm", "--compress")
    old("dump", "model.onnx", "--weights", "-o", "dump.json")
    for file in ("plain.pzkm", "compressed.pzkm", "dump.json"):
        pzkm.convert(file, "back.onnx")
        assert same_bytes("model.onnx", "back.onnx"), file
    pzkm.convert("model.onnx", "new.pzkm")
    old("convert", "new.pzkm", "old.onnx")
    assert same_bytes("model.onnx", "old.onnx")


@each_release
def test_its_edit_list_gives_the_same_model(old, release):
    edits = shutil.copy(ROOT / "tests" / "golden" / release / "edits.json", "edits.json")
    pzkm.convert("model.onnx", "old.npz")
    np.savez("new.npz", **{name: array * 1.5 for name, array in np.load("old.npz").items()})
    old("edit", "model.onnx", "old.onnx", "--edits", edits)
    pzkm.edit("model.onnx", "new.onnx", edits)
    assert same_bytes("old.onnx", "new.onnx")


@pytest.mark.parametrize("release", ["1.1"])
def test_its_parts_merge_and_its_links_are_renewed(old):
    old("split", "model.onnx", "parts", "--parts", "3")
    pzkm.merge(sorted(Path("parts").glob("part-*")), "whole.pzkm", check=True)
    old("convert", "whole.pzkm", "link.onnx", "--link")
    assert pzkm.verify("link.onnx") == []
    with pytest.warns(pzkm.PzkmWarning, match="link.onnx"):
        pzkm.optimize("whole.pzkm", "whole.pzkm")
    found, expected = (onnxruntime.InferenceSession(path).run(None, FEEDS) for path in ("link.onnx", "model.onnx"))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def keys(value, path=""):
    """Return the path of every key in a JSON value."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in (f"{path}/{key}", *keys(item, f"{path}/{key}"))}
    return {found for item in value for found in keys(item, path)} if isinstance(value, list) else set()


@pytest.mark.parametrize(("release", "name"), [("1.0", "info"), ("1.0", "diff"), *(("1.1", name) for name in REPORTS)])
def test_its_reports_keep_their_keys_and_open_in_the_viewer(old, name):
    if name == "compare":
        old(*REPORTS["quantize"])
    Path("report.json").write_text(report := old(*REPORTS[name], "--json"))
    assert keys(json.loads(report)) - keys(json.loads(command(*REPORTS[name], "--json"))) == set()
    if name not in ("info", "diff"):
        command("netron", "build", "site", "--model", "model.onnx", "--report", "report.json")


@pytest.mark.parametrize(("release", "page"), [(release, page) for release in PAGES for page in PAGES[release].split()])
def test_the_examples_of_its_manual_run(sources, tmp_path, release, page):
    """They are the programs that its users started from. The release's own test runs them, on today's pzkm."""
    test = f"{sources[release]}/tests/test_docs.py::test_the_examples_run[{page}]"
    arguments = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/run", test]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
