"""Runs each page's `sh` and `python` blocks in order. A block with a title is saved as that file instead."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from models import ROOT, saved, small_cnn

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
# The pages that have nothing to run. Any other must have examples, so that a broken fence cannot pass for none.
FOR_LOOKING_UP = {"CHANGELOG", "architecture", "format", "limits", "performance", "urls"}
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def visit(line, **options):
    arguments = [*shlex.split(line, comments=True), "--no-browser", "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            assert urllib.request.urlopen(server.stdout.readline().strip()).status == 200
        finally:
            server.terminate()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs sh")
@pages
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    saved(small_cnn(), tmp_path / "model.onnx")
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}}
    for language, title, code in BLOCK.findall(page.read_text("utf-8")):
        if title:
            (tmp_path / title).write_text(code, "utf-8")
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], check=True, **options)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("pzkm view"):
                    visit(line, **options)
                else:
                    subprocess.run(line, shell=True, check=True, **options)


@pages
def test_each_page_has_examples_and_every_fence_is_understood(page):
    text = page.read_text("utf-8")
    blocks = BLOCK.findall(text)
    assert 2 * len(blocks) == len(re.findall(r"^\s*```", text, re.MULTILINE))
    assert {language for language, _, _ in blocks} <= {"sh", "python", "text", "json", "toml", "html", "cpp", "js"}
    runs = any(language in ("sh", "python") and not title for language, title, _ in blocks)
    assert runs == (page.stem not in FOR_LOOKING_UP)


@pages
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
