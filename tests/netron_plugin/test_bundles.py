"""Bundles in the plugin alone, and in the viewer."""

import json
import re

import numpy as np
import pytest
from browser import drawn, node, open_model, tensor_text, unfold
from crafted import altered, flipped, stored_records
from deployments import BAD_PATHS, BAD_TABLES, MODELS, deployment, matrix
from models import ROOT, saved, small_cnn
from tools import missing
from web import web  # noqa: F401

import pzkm
from pzkm.netron_plugin.editor.saving import Saver
from pzkm.netron_plugin.export import build_site

GOLDEN = ROOT / "tests" / "golden" / "1.2"


@pytest.fixture
def bundle(tmp_path):
    pzkm.pack(deployment(tmp_path / "folder"), tmp_path / "all.pzkm")
    return tmp_path / "all.pzkm"


def test_the_plugin_shows_each_model_as_a_graph(describe, tmp_path):
    names = pzkm.Bundle(GOLDEN / "plain.pzkm").models
    for number, name in enumerate(names):
        pzkm.convert(GOLDEN / "folder" / name, tmp_path / f"{number}.pzkm")
    singles = [tmp_path / f"{number}.pzkm" for number in range(len(names))]
    plain, compressed, *alone = describe(GOLDEN / "plain.pzkm", GOLDEN / "compressed.pzkm", *singles)
    assert plain == compressed and plain["format"] == "PzkM v1.2" and len(names) == 4
    assert plain["graphs"] == [model["graphs"][0] | {"name": name} for name, model in zip(names, alone, strict=True)]
    assert "词表.txt" in json.dumps(plain["metadata"], ensure_ascii=False)


def test_the_plugin_refuses_malformed_bundles_in_its_own_words(describe, bundle, tmp_path):
    changes = {"same path": BAD_PATHS["twice"][0], "does not exist": BAD_TABLES["graph"][0]}
    paths = [tmp_path / f"{number}.pzkm" for number in range(len(changes))]
    for path, change in zip(paths, changes.values(), strict=True):
        path.write_bytes(bundle.read_bytes())
        altered(path, change)
    root = stored_records(bundle)
    flipped(bundle, root.segments[root.members[1].graph].offset + 100)
    for found, words in zip(describe(*paths, bundle), [*changes, "'head.pzkm': its checksum"], strict=True):
        assert words in found["error"] and not found["unexpected"]


def choose(page, name):
    page.locator("#results button", has_text=name).click()
    page.locator("#results button[aria-current=true]", has_text=name).wait_for()
    drawn(page)


@pytest.mark.slow
def test_the_server_the_picker_and_a_site_offer_the_models(page, serve, host, bundle, cnn_pzkm, tmp_path):
    def names(row):
        return [name.inner_text() for name in page.locator(f"#results {row} .list-name").all()]

    def pick(path):
        page.locator("#open-file-dialog").set_input_files(path)
        page.locator("body.default").wait_for()

    build_site(tmp_path / "site", bundle)
    for url in (serve(bundle), host(tmp_path / "site"), serve()):
        page.goto(url)
        if not page.locator('meta[name="pzkm-model"]').count():
            page.locator("body.welcome:not(.spinner)").wait_for()
            pick(bundle)
        drawn(page)
        assert names("button") == sorted(MODELS)
        assert "说明 1.txt" in names("div.list-row")
        choose(page, "onnx/decoder.onnx")
        node(page, "product2").click()
        assert np.array_equal(np.float32(json.loads(tensor_text(unfold(page, "B")))), matrix(3))
    pick(cnn_pzkm)
    page.locator("#results").wait_for(state="detached")
    open_model(page, serve(bundle / "onnx/encoder.onnx"))
    assert page.locator(".graph-node").count() == 2 and not page.locator("#results").count()
    build_site(tmp_path / "site", bundle / "onnx/encoder.onnx")
    assert pzkm.diff(tmp_path / "site/model.pzkm", bundle / "onnx/encoder.onnx") == []


def test_the_editor_saves_a_member_beside_its_bundle(bundle):
    assert Saver(bundle / "onnx/encoder.onnx").save_edit_list("[]") == str(bundle.with_name("encoder.edits.json"))


@pytest.mark.slow
def test_the_manuals_page_runs_a_bundles_models_in_onnxruntime_web(page, web, tmp_path):  # noqa: F811
    if not (ROOT / "node_modules" / "onnxruntime-web").is_dir():
        missing("the npm package onnxruntime-web", "npm install --no-package-lock")
    (web.folder / "node_modules").symlink_to(ROOT / "node_modules")
    (folder := tmp_path / "app" / "onnx").mkdir(parents=True)
    pzkm.quantize(saved(small_cnn(), folder / "first.onnx"), folder / "second.onnx", measure=False, external_data=True)
    pzkm.pack(folder.parent, tmp_path / "app.pzkm")
    pzkm.unpack(tmp_path / "app.pzkm", web.folder / "linked", link=True)
    manual = (ROOT / "docs" / "bundles.md").read_text("utf-8")
    (web.folder / "index.html").write_text(re.search(r'```html title="index.html"\n(.*?)```', manual, re.DOTALL)[1])
    page.goto(f"{web.url}/index.html")
    found = np.array(page.locator("output:not(:empty)").inner_text(timeout=90_000).split(), np.float32)
    image = {"image": np.ones((1, 3, 32, 32), np.float32)}
    expected = [pzkm.run(folder / f"{name}.onnx", image)["probs"][0] for name in ("first", "second")]
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=1e-3)
