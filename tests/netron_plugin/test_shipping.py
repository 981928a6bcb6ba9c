"""`pzkm netron build`, `plugin` and `patch`. test_loading.py opens their results in a browser."""

import json
import shutil

import pytest
from tools import cli

import pzkm
from pzkm.netron_plugin import assets
from pzkm.netron_plugin.export import build_site
from pzkm.netron_plugin.patch import patch_netron

PLUGIN = {path.name for path in assets.plugin_files()}


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_build_writes_netron_unchanged_with_the_overlay_the_licence_and_the_model(cnn_onnx, tmp_path):
    result = cli("netron", "build", tmp_path / "site", "--model", cnn_onnx)
    assert result.returncode == 0, result.stderr
    files = snapshot(tmp_path / "site")
    assert files["view.js"] == (assets.netron_folder() / "view.js").read_bytes()
    assert b"Lutz Roeder" in files["LICENSE"] and b"Permission is hereby granted" in files["LICENSE"]
    assert files.keys() >= PLUGIN and not [name for name in files if name.endswith(".py") or "editor" in name]
    assert pzkm.to_onnx(tmp_path / "site" / "model.pzkm").SerializeToString() == cnn_onnx.read_bytes()


def test_build_replaces_an_earlier_build_and_nothing_else(cnn_pzkm, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "index.html").write_text("mine")
    with pytest.raises(pzkm.PzkmError, match=r"index\.html: this file would be overwritten"):
        build_site(site)
    assert snapshot(site) == {"index.html": b"mine"}
    (site / "index.html").unlink()
    build_site(site, cnn_pzkm)
    assert (site / "model.pzkm").read_bytes() == cnn_pzkm.read_bytes()
    with pytest.warns(pzkm.PzkmWarning, match="left from an earlier build"):
        build_site(site)
    assert 'pzkm-model"' not in (site / "index.html").read_text("utf-8")


def test_build_checks_the_weights_that_it_copies_and_leaves_nothing_on_failure(cnn_pzkm, tmp_path):
    data = cnn_pzkm.read_bytes()
    cnn_pzkm.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(pzkm.PzkmError, match=r"'fc\.weight' is damaged"):
        build_site(tmp_path / "new" / "site", cnn_pzkm)
    assert not (tmp_path / "new").exists()
    with pytest.raises(pzkm.PzkmError, match="it is a file, not a folder"):
        build_site(cnn_pzkm)


def test_plugin_writes_just_the_plugin(tmp_path):
    result = cli("netron", "plugin", tmp_path / "plugin")
    assert snapshot(tmp_path / "plugin").keys() == PLUGIN >= {"pzkm.js", "pzkm-schema.js"}
    assert len(result.stdout.splitlines()) == len(PLUGIN)


@pytest.fixture
def checkout(tmp_path):
    """The files of a source checkout that the patch looks at."""
    source = tmp_path / "netron" / "source"
    source.mkdir(parents=True)
    for name in ("view.js", "base.js"):
        shutil.copy(assets.netron_folder() / name, source)
    (source / "index.html").write_text('<meta name="version" content="0.0.0">')
    (source.parent / "package.json").write_text(json.dumps({"version": assets.NEWEST}))
    (source.parent / "publish").mkdir()
    associations = '{ "fileAssociations": [\n    { "ext": "pth", "name": "PyTorch" },\n    { "ext": "t7" }\n] }'
    (source.parent / "publish" / "electron-builder.json").write_text(associations)
    return source.parent


def test_patch_adds_to_a_checkout_and_can_be_run_twice(checkout):
    before = snapshot(checkout)
    assert cli("netron", "patch", checkout).returncode == 0
    after = snapshot(checkout)
    edited = {"source/view.js", "source/base.js", "publish/electron-builder.json"}
    assert {name for name in after if after[name] != before.get(name)} == edited | {f"source/{n}" for n in PLUGIN}
    associations = json.loads(after["publish/electron-builder.json"])["fileAssociations"]
    assert [entry["ext"] for entry in associations] == ["pth", "pzkm", "pmodelmeta", "t7"]
    assert "nothing changed" in cli("netron", "patch", checkout / "source").stdout
    assert snapshot(checkout) == after


def test_patch_keeps_windows_line_ends(checkout):
    view = checkout / "source" / "view.js"
    view.write_bytes(view.read_bytes().replace(b"\n", b"\r\n"))
    patch_netron(checkout)
    assert b"'./pzkm'" in view.read_bytes() and b"\n" not in view.read_bytes().replace(b"\r\n", b"")
    assert patch_netron(checkout) == []


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("package.json", assets.NEWEST, "99.0.0", "this is Netron version 99.0.0"),
        ("package.json", assets.NEWEST, "7.0.0", "this is Netron version 7.0.0"),
        ("source/view.js", "this.register(", "this.add(", "cannot find the list of formats"),
        ("source/base.js", "'ptl', 't7',", "", "cannot find the list of extensions"),
        ("publish/electron-builder.json", "pth", "pt", "cannot find the file associations"),
    ],
)
def test_patch_changes_nothing_in_a_netron_that_it_does_not_recognise(checkout, file, old, new, cause):
    (checkout / file).write_text((checkout / file).read_text("utf-8").replace(old, new), "utf-8")
    before = snapshot(checkout)
    with pytest.raises(pzkm.PzkmError, match=f"{cause}.*nothing was changed"):
        patch_netron(checkout)
    assert snapshot(checkout) == before


def test_patch_refuses_another_folder(tmp_path):
    with pytest.raises(pzkm.PzkmError, match="not a Netron checkout"):
        patch_netron(tmp_path)
    with pytest.raises(pzkm.PzkmError, match="does not exist"):
        patch_netron(tmp_path / "absent")


def test_a_build_replaces_no_model_that_it_did_not_write(cnn_pzkm, cnn_onnx, tmp_path):
    site = tmp_path / "site"
    for _ in range(2):
        build_site(site, cnn_onnx)
    pzkm.convert(cnn_pzkm, site / "model.pzkm", author="somebody else")
    theirs = (site / "model.pzkm").read_bytes()
    build_site(site, site / "model.pzkm")
    with pytest.raises(pzkm.PzkmError, match=r"model\.pzkm: this file would be overwritten"):
        build_site(site, cnn_onnx)
    assert (site / "model.pzkm").read_bytes() == theirs
