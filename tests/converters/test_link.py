"""Small ONNX files whose external data is a PzkM file."""

import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from browser import chromium, page  # noqa: F401
from crafted import flipped
from models import ROOT, big_model, small_cnn
from surgery import parse
from tools import missing
from web import web  # noqa: F401

import pzkm
from pzkm._core.source import FileSource
from pzkm.netron_plugin.export import build_site

# ruff: noqa: F811

FEEDS = {"image": np.ones((1, 3, 32, 32), np.float32)}


@pytest.fixture
def link(cnn_pzkm):
    pzkm.convert(cnn_pzkm, cnn_pzkm.with_name("link.onnx"), link=True)
    return cnn_pzkm.with_name("link.onnx")


def test_a_link_runs_and_loads_wherever_the_pair_is_moved(cnn_onnx, tmp_path):
    (tmp_path / "a" / "权重").mkdir(parents=True)
    pzkm.convert(cnn_onnx, tmp_path / "a" / "权重" / "m 1.pzkm")
    pzkm.convert(tmp_path / "a" / "权重" / "m 1.pzkm", tmp_path / "a" / "m.onnx", link=True)
    link = (tmp_path / "a").rename(tmp_path / "b") / "m.onnx"
    assert link.stat().st_size < cnn_onnx.stat().st_size / 4
    expected = onnxruntime.InferenceSession(cnn_onnx).run(None, FEEDS)
    for session in (onnxruntime.InferenceSession(link), pzkm.session(link)):
        np.testing.assert_equal(session.run(None, FEEDS), expected)
    onnx.checker.check_model(link)
    assert [t.raw_data for t in onnx.load(link).graph.initializer[:-2]] == [
        t.raw_data for t in small_cnn().graph.initializer
    ]
    assert pzkm.verify(link) == [] and pzkm.diff(link, cnn_onnx) == [] and pzkm.info(link)["metadata"] == {}


def test_no_weight_is_read(tmp_path, monkeypatch):
    pzkm.convert(big_model(tmp_path / "m.onnx", 2, 4), tmp_path / "m.pzkm")
    lengths, read = [], FileSource.read
    monkeypatch.setattr(FileSource, "read", lambda self, at, length: lengths.append(length) or read(self, at, length))
    pzkm.convert(tmp_path / "m.pzkm", tmp_path / "link.onnx", link=True)
    assert 0 < sum(lengths) < 20_000


def test_what_cannot_be_linked_is_refused_with_the_remedy(cnn_pzkm, cnn_onnx, tmp_path):
    pzkm.convert(cnn_pzkm, tmp_path / "packed.pzkm", compress=True)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "alias.pzkm").symlink_to(cnn_pzkm)
    disguised = shutil.copy(cnn_pzkm, tmp_path / "disguised.onnx")
    before = set(tmp_path.rglob("*"))
    for source, target, cause in (
        (tmp_path / "packed.pzkm", "out.onnx", "again without .*compress"),
        (cnn_pzkm, "inner/out.onnx", "write the link beside"),
        (tmp_path / "inner" / "alias.pzkm", "inner/out.onnx", "write the link beside"),
        (cnn_onnx, "out.onnx", r"convert the model to \.pzkm"),
        (cnn_pzkm.read_bytes(), "out.onnx", "on this machine"),
        (cnn_pzkm, "out.pzkm", r"only an \.onnx"),
        (disguised, "disguised.onnx", "cannot replace"),
    ):
        with pytest.raises(pzkm.PzkmError, match=cause):
            pzkm.convert(source, tmp_path / target, link=True)
    assert set(tmp_path.rglob("*")) == before


def test_a_replaced_file_is_noticed(link, cnn_pzkm):
    model = small_cnn()
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[::-1]
    pzkm.convert(model, cnn_pzkm.with_name("new.pzkm"))
    shutil.copy(cnn_pzkm.with_name("new.pzkm"), cnn_pzkm)
    for use in (pzkm.info, pzkm.open, pzkm.session, pzkm.to_onnx):
        with pytest.raises(pzkm.PzkmError, match=r"link\.onnx: .*'cnn\.pzkm', which has been replaced"):
            use(link)
    assert "has been replaced" in pzkm.verify(link)[0].message


@pytest.mark.parametrize(("opset", "ir"), [(8, 3), (17, 8)])
def test_after_a_plain_copy_the_runtime_fails_and_says_why(tmp_path, opset, ir):
    for name, value in (("m.pzkm", 1), ("other.pzkm", 2)):
        weight = onnx.numpy_helper.from_array(np.full(300, value, np.float32), "w")
        model = parse("(float[300] x, float[300] w) => (float[300] y) { y = Add(x, w) }", opset, ir)
        model.graph.initializer.append(weight)
        pzkm.convert(model, tmp_path / name)
    pzkm.convert(tmp_path / "m.pzkm", link := tmp_path / "link.onnx", link=True)
    onnx.checker.check_model(link, full_check=True)
    assert pzkm.diff(link, tmp_path / "m.pzkm") == []
    feeds, options = {"x": np.zeros(300, np.float32)}, onnxruntime.SessionOptions()
    assert onnxruntime.InferenceSession(link).run(None, feeds)[0].sum() == 300
    shutil.copy(tmp_path / "other.pzkm", tmp_path / "m.pzkm")
    for level in ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL"):
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        with pytest.raises(Exception, match=r"file was replaced|ReshapeHelper"):  # older optimisers name no node
            onnxruntime.InferenceSession(link, options).run(None, feeds)


def test_weights_are_checked_through_a_link_and_a_missing_file_leaves_the_graph(link, cnn_pzkm):
    flipped(cnn_pzkm, -1)
    for use in (pzkm.session, pzkm.to_onnx):
        with pytest.raises(pzkm.PzkmError, match=r"'fc\.weight' is damaged"):
            use(link)
    cnn_pzkm.unlink()
    assert pzkm.info(link)["layers"] == 10


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("m.pzkm", pzkm.convert),
        ("m.pzkm", pzkm.optimize),
        ("m.pzkm", lambda link, path: pzkm.edit(link, path, batch=2)),
        ("m.pzkm", lambda link, path: pzkm.extract(link, path, outputs=["relu2_out"])),
        ("m.json", pzkm.dump),
        ("m.npz", lambda link, path: pzkm.run(link, FEEDS, path)),
        ("link.onnx.data", lambda link, path: pzkm.convert(link, link)),
        ("part-1.onnx", lambda link, path: pzkm.split(link, path.parent, parts=2)),
        ("model.pzkm", lambda link, path: build_site(path.parent, link)),
    ],
)
def test_nothing_damages_the_file_through_its_link(cnn_pzkm, tmp_path, name, use):
    path, data = cnn_pzkm.rename(tmp_path / name), (tmp_path / name).read_bytes()
    pzkm.convert(path, tmp_path / "link.onnx", link=True)
    with pytest.raises(pzkm.PzkmError, match=r"refusing to replace|would be overwritten"):
        use(tmp_path / "link.onnx", path)
    assert path.read_bytes() == data


def test_saving_a_link_in_place_gives_it_data_of_its_own(link, cnn_pzkm):
    data = cnn_pzkm.read_bytes()
    pzkm.optimize(link, link, check=True)
    assert cnn_pzkm.read_bytes() == data and b"pzkm.link" not in link.read_bytes()
    assert link.with_name("link.onnx.data").exists()


def test_a_link_is_read_from_a_url(web, cnn_onnx):
    pytest.importorskip("aiohttp")
    pzkm.convert(cnn_onnx, web.folder / "m.pzkm")
    pzkm.convert(web.folder / "m.pzkm", web.folder / "m.onnx", link=True)
    assert pzkm.diff(f"{web.url}/m.onnx", cnn_onnx) == []


@pytest.mark.slow
def test_the_manuals_page_runs_in_onnxruntime_web(page, web, cnn_onnx):
    if not (ROOT / "node_modules" / "onnxruntime-web").is_dir():
        missing("the npm package onnxruntime-web", "npm install --no-package-lock")
    (web.folder / "node_modules").symlink_to(ROOT / "node_modules")
    pzkm.convert(cnn_onnx, web.folder / "model.pzkm")
    pzkm.convert(web.folder / "model.pzkm", web.folder / "linked.onnx", link=True)
    manual = (ROOT / "docs" / "deploy.md").read_text("utf-8")
    (web.folder / "index.html").write_text(re.search(r'```html title="index.html"\n(.*?)```', manual, re.DOTALL)[1])
    page.goto(f"{web.url}/index.html")
    found = np.array(page.locator("output:not(:empty)").inner_text(timeout=90_000).split(), np.float32)
    np.testing.assert_allclose(found, pzkm.run(cnn_onnx, FEEDS)["probs"][0], rtol=1e-4)
