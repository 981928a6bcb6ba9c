"""What unpacking may and may not do to its folder, and links."""

import os

import numpy as np
import pytest
from crafted import altered, flipped
from deployments import BAD_PATHS, BAD_TABLES, MODELS, X, expected, files_in, matrix, products

import pzkm

onnxruntime = pytest.importorskip("onnxruntime")
LINKS = {name.replace(".pzkm", ".onnx"): seeds for name, seeds in MODELS.items()}


def assert_runs(path, seeds):
    result = onnxruntime.InferenceSession(path).run(None, X)[0]
    np.testing.assert_allclose(result, expected(*seeds), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("case", BAD_PATHS | BAD_TABLES)
def test_a_malformed_bundle_is_refused_before_anything_is_written(bundle, tmp_path, case):
    change, words = (BAD_PATHS | BAD_TABLES)[case]
    altered(bundle, change)
    before = files_in(tmp_path)
    with pytest.raises(pzkm.PzkmError, match=f"all.pzkm: .*{words}"):
        pzkm.unpack(bundle, tmp_path / "out" / "inner", force=True)
    assert files_in(tmp_path) == before and not (tmp_path / "out").exists()
    assert words in pzkm.verify(bundle)[0].message


def test_a_file_that_differs_is_replaced_only_by_force(bundle, folder):
    original, inode = files_in(folder), (folder / "head.pzkm").stat().st_ino
    (folder / "empty").unlink()
    (folder / "tokenizer.json").write_text('{"words": ["a", "c"]}')
    changed = files_in(folder)
    with pytest.raises(pzkm.PzkmError, match=r"differ.*'tokenizer.json'.*force"):
        pzkm.unpack(bundle, folder)
    assert files_in(folder) == changed
    assert pzkm.unpack(bundle, folder, force=True) == sorted(original)
    assert files_in(folder) == original and (folder / "head.pzkm").stat().st_ino == inode


def test_no_link_is_followed(bundle, tmp_path):
    (out := tmp_path / "out").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "mine").write_text("mine")
    (out / "onnx").symlink_to(elsewhere)
    with pytest.raises(pzkm.PzkmError, match="a link, which is not followed"):
        pzkm.unpack(bundle, out, force=True)
    (out / "onnx").unlink()
    (out / "tokenizer.json").symlink_to(elsewhere / "mine")
    (out / "empty").symlink_to(elsewhere / "new")
    with pytest.raises(pzkm.PzkmError, match="differ"):
        pzkm.unpack(bundle, out)
    pzkm.unpack(bundle, out, force=True)
    assert files_in(elsewhere) == {"mine": b"mine"} and not (out / "tokenizer.json").is_symlink()


def test_damage_leaves_the_folder_as_it_was(bundle, tmp_path):
    flipped(bundle, bundle.read_bytes().index(matrix(1).tobytes()) + 99)
    (old := tmp_path / "old").mkdir()
    (old / "tokenizer.json").write_text("old")
    for out in (old, tmp_path / "new"):
        with pytest.raises(pzkm.PzkmError, match=r"'onnx/encoder.onnx' is damaged"):
            pzkm.unpack(bundle, out, force=True)
    assert os.listdir(old) == ["tokenizer.json"] and files_in(old)["tokenizer.json"] == b"old"
    assert not (tmp_path / "new").exists()


def test_a_member_never_replaces_its_bundle(bundle, tmp_path):
    bundle = bundle.rename(tmp_path / "head.pzkm")
    with pytest.raises(pzkm.PzkmError, match="written over it"):
        pzkm.unpack(bundle, tmp_path, force=True)


@pytest.mark.parametrize("compress", [False, True])
def test_links_run_from_one_file(folder, tmp_path, compress):
    pzkm.pack(folder, bundle := tmp_path / "all.pzkm", compress)
    for _ in range(2):
        names = pzkm.unpack(bundle, out := tmp_path / "out", link=True)
    assert names == sorted(files_in(out)) == sorted([*LINKS, "onnx/all.pzkm", "empty", "tokenizer.json", "说明 1.txt"])
    assert (out / "onnx/all.pzkm").samefile(bundle) != compress
    for name, seeds in LINKS.items():
        assert (out / name).stat().st_size < 3000
        assert_runs(out / name, seeds)
    assert pzkm.diff(out / "onnx/encoder.onnx", folder / "onnx/encoder.onnx") == []


def test_a_bundle_below_its_links_stays_the_only_copy(bundle, tmp_path):
    (tmp_path / "out/onnx/weights").mkdir(parents=True)
    bundle = bundle.rename(tmp_path / "out/onnx/weights/all.pzkm")
    assert not [name for name in pzkm.unpack(bundle, tmp_path / "out", link=True) if name.endswith(".pzkm")]
    assert_runs(tmp_path / "out/head.onnx", MODELS["head.pzkm"])


def test_replacing_a_member_or_the_bundle_renews_its_links_or_refuses(bundle, folder, tmp_path):
    pzkm.unpack(bundle, out := tmp_path / "out", link=True)
    inner = out / "onnx/all.pzkm"
    with pytest.warns(pzkm.PzkmWarning, match="links now give"):
        pzkm.convert(products(8, 9, 7), inner / "onnx/decoder.onnx")
    for name, seeds in (LINKS | {"onnx/decoder.onnx": (8, 9, 7)}).items():
        assert_runs(out / name, seeds)
    with pytest.warns(pzkm.PzkmWarning, match="links now give"):
        pzkm.pack(folder, inner)
    before = files_in(out)
    with pytest.raises(pzkm.PzkmError, match="compressed"):
        pzkm.pack(folder, inner, compress=True)
    with pytest.raises(pzkm.PzkmError, match=r"head.onnx.*does not have that link's model"):
        pzkm.pack(folder, inner, exclude="head.pzkm")
    assert files_in(out) == before
    for name, seeds in LINKS.items():
        assert_runs(out / name, seeds)


def test_a_newer_bundle_is_linked_over_an_older_one_by_force(bundle, tmp_path):
    pzkm.unpack(bundle, out := tmp_path / "out", link=True)
    pzkm.convert(products(8), bundle / "onnx/encoder.onnx")
    assert_runs(out / "onnx/encoder.onnx", MODELS["onnx/encoder.onnx"])
    with pytest.raises(pzkm.PzkmError, match="differ"):
        pzkm.unpack(bundle, out, link=True)
    assert pzkm.unpack(bundle, out, link=True, force=True) == sorted(files_in(out))
    for name, seeds in (LINKS | {"onnx/encoder.onnx": (8,)}).items():
        assert_runs(out / name, seeds)


def test_a_model_that_gets_no_link_is_named(folder, bundle, tmp_path):
    pzkm.convert(folder / "head.pzkm", folder / "head.pzkm", compress=True)
    pzkm.pack(folder, bundle)
    with pytest.warns(pzkm.PzkmWarning, match=r"no link: 'head.pzkm'"):
        assert "head.pzkm" in pzkm.unpack(bundle, tmp_path / "out", link=True)


def test_convert_links_to_a_member(bundle, tmp_path):
    pzkm.convert(bundle / "onnx/decoder.onnx", tmp_path / "link.onnx", link=True)
    assert_runs(tmp_path / "link.onnx", MODELS["onnx/decoder.onnx"])
