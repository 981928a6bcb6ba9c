"""Packing a folder and getting it back."""

import os
import random
import shutil
import warnings
from collections import Counter

import generated
import numpy as np
import onnx
import pytest
from deployments import MODELS, files_in, matrix, products
from legacy import conv_and_pool
from models import CASES, every_type, forest, saved, weights_only
from onnx import helper

import pzkm
from pzkm._core.source import FileSource
from pzkm._format import member_paths

BOTH = pytest.mark.parametrize("compress", [False, True])


def round_trip(folder, **options):
    found = pzkm.pack(folder, bundle := folder.with_name("round.pzkm"), **options)
    pzkm.unpack(bundle, back := folder.with_name("back"))
    assert files_in(back) == files_in(folder)
    return bundle, found


def kinds(found):
    return {member["path"]: member["kind"] for member in found["members"]}


@BOTH
def test_every_byte_returns_and_each_weight_is_stored_once(folder, compress):
    bundle, found = round_trip(folder, compress=compress)
    assert found["compressed"] == compress and found["left_out"] == []
    assert pzkm.verify(bundle) == []
    assert [bundle.read_bytes().count(matrix(seed).tobytes()) for seed in range(5)] == [0 if compress else 1] * 5
    assert found["file_bytes"] < 6 * matrix(0).nbytes + 3000
    assert sorted(group["members"] for group in found["shared"]) == [
        ["head.pzkm", "onnx/decoder.onnx"],
        ["onnx/decoder.onnx", "onnx/encoder.onnx"],
    ]
    pzkm.pack(folder, again := folder.with_name("again.pzkm"), compress)
    assert again.read_bytes() == bundle.read_bytes()


@BOTH
@pytest.mark.filterwarnings("ignore::pzkm.PzkmWarning")
def test_awkward_models_return_byte_for_byte(tmp_path, compress):
    folder = shutil.copytree(CASES, tmp_path / "folder", ignore=shutil.ignore_patterns("ext_bad_checksum"))
    for seed in range(30):
        saved(generated.random_model(random.Random(seed)), folder / f"random{seed}.onnx")
    saved(weights_only(**every_type(3000)), folder / "types.ONNX")
    saved(forest(5), folder / "forest.onnx")
    # Two messages in a row are one model, in a form that no writer gives.
    (folder / "merged.onnx").write_bytes(
        weights_only(v=matrix(1)).SerializeToString() + products(0).SerializeToString()
    )
    pzkm.convert(products(7, 8), folder / "compressed.pzkm", compress=True)
    conv_and_pool(quirks=True)[0].save(folder / "old.pmodelmeta")
    bundle, found = round_trip(folder, compress=compress)
    models = [path for path, kind in kinds(found).items() if kind in ("onnx", "pzkm")]
    assert {"types.ONNX", "merged.onnx", "compressed.pzkm", "old.pmodelmeta", "forest.onnx"} < set(models)
    for path in models:
        assert len({pzkm.to_onnx(top / path).SerializeToString() for top in (bundle, folder)}) == 1, path


@BOTH
def test_a_data_file_keeps_its_gaps_overlaps_and_order(tmp_path, compress):
    (folder := tmp_path / "folder").mkdir()
    (folder / "data").write_bytes(data := random.Random(0).randbytes(30_000))
    for name, offsets in {"a.onnx": (20_001, 13, 13), "b.onnx": (13, 3001)}.items():
        model = products(*range(len(offsets)))
        for tensor, offset in zip(model.graph.initializer, offsets, strict=True):
            onnx.external_data_helper.set_external_data(tensor, "data", offset, 6400)
            tensor.ClearField("raw_data")
        saved(model, folder / name)
    bundle, found = round_trip(folder, compress=compress)
    assert kinds(found)["data"] == "data"
    with pzkm.open(bundle / "b.onnx") as model:
        assert model.weights["w1"].tobytes() == data[3001:9401]


def test_weights_in_varints_are_not_stored_twice(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    halves = np.random.default_rng(0).standard_normal(50_000).astype(np.float16)
    model = weights_only(w=halves)
    saved(model, folder / "raw.onnx")
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", onnx.TensorProto.FLOAT16, halves.shape, halves))
    assert model.graph.initializer[0].int32_data
    saved(model, folder / "typed.onnx")
    bundle, found = round_trip(folder)
    assert found["file_bytes"] < halves.nbytes + 3000
    assert {finding.severity for finding in pzkm.verify(bundle)} == {"note"}


def test_a_tied_weight_is_stored_once_across_models(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    table = np.random.default_rng(0).standard_normal((500, 40), np.float32)
    saved(weights_only(embedding=table), folder / "a.onnx")
    saved(weights_only(head=table.T), folder / "b.onnx")
    assert round_trip(folder, compress=True)[1]["file_bytes"] < table.nbytes


def test_each_file_is_read_once_and_weights_that_only_start_alike_stay_apart(tmp_path, monkeypatch):
    (folder := tmp_path / "folder").mkdir()
    large = np.random.default_rng(0).random(400_000, np.float32)
    for name, values in {"a": large, "b": large, "c": np.append(large[:-1], np.float32(2)), "d": -large}.items():
        saved(weights_only(w=values), folder / f"{name}.onnx")
    counts, read = Counter(), FileSource.read

    def counting(source, offset, length):
        counts[os.path.basename(source.path)] += length
        return read(source, offset, length)

    monkeypatch.setattr(FileSource, "read", counting)
    found = pzkm.pack(folder, tmp_path / "once.pzkm")
    assert [round(counts[f"{name}.onnx"] / large.nbytes) for name in "abcd"] == [1, 1, 2, 1]
    assert round(found["file_bytes"] / large.nbytes) == 3
    round_trip(folder)


def test_more_models_than_open_files(tmp_path):
    resource = pytest.importorskip("resource")
    (folder := tmp_path / "folder").mkdir()
    for number in range(80):
        saved(products(number % 3), folder / f"{number}.onnx")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 50, limits[1]))
    try:
        assert set(kinds(round_trip(folder)[1]).values()) == {"onnx"}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_what_is_left_out_is_listed(folder, tmp_path):
    (folder / ".git").mkdir()
    for name in (".git/config", ".env", "onnx/.DS_Store", "onnx/notes.log", "../secret"):
        (folder / name).write_text("secret")
    links = {"out": "../secret", "env": ".env", "log": "onnx/notes.log", "broken": "nothing", "onnx/up": ".."}
    for name, target in (links | {"alias.json": "tokenizer.json", "copy": "onnx"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    with pytest.warns(pzkm.PzkmWarning) as caught:
        found = pzkm.pack(folder, tmp_path / "b.pzkm", exclude=["*.log", "typo"])
    assert ["typo" in str(caught[0].message), "'out'" in str(caught[1].message)] == [True, True]
    assert {item["path"]: item["reason"] for item in found["left_out"] if "copy/" not in item["path"]} == {
        ".env": "hidden",
        ".git": "hidden",
        "onnx/.DS_Store": "hidden",
        "onnx/notes.log": "excluded",
        "out": "a link that leaves the folder",
        "env": "a link to what is hidden or excluded",
        "log": "a link to what is hidden or excluded",
        "broken": "a broken link",
        "onnx/up": "a link to a folder that it is in",
        "pipe": "not a regular file",
    }
    assert {"alias.json", "copy/decoder.onnx"} < set(kinds(found))
    assert b"secret" not in (tmp_path / "b.pzkm").read_bytes()


def test_a_snapshot_of_the_hub_cache(folder, tmp_path):
    repository = tmp_path / "hub" / "models--a--b"
    snapshot = repository / "snapshots" / "abc"
    (snapshot / "onnx").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for number, (name, data) in enumerate(files_in(folder).items()):
        (blob := repository / "blobs" / str(number)).write_bytes(data)
        (snapshot / name).symlink_to(os.path.relpath(blob, (snapshot / name).parent))
    bundle, _ = round_trip(snapshot)
    assert sorted(pzkm.Bundle(bundle).models) == sorted(MODELS)
    assert len(pzkm.pack(snapshot / "onnx", tmp_path / "part.pzkm")["members"]) == 3
    (tmp_path / "hub" / "token").write_text("secret")
    (snapshot / "token").symlink_to("../../../token")
    with pytest.warns(pzkm.PzkmWarning, match="'token'"):
        assert "token" not in kinds(pzkm.pack(snapshot, bundle))


def test_what_only_looks_like_a_model_is_a_plain_file(folder):
    (folder / "lfs.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    (folder / "cut.onnx").write_bytes(products(0).SerializeToString()[:3000])
    (folder / "onnx/decoder.bin").unlink()
    with pytest.warns(pzkm.PzkmWarning) as caught:
        bundle, found = round_trip(folder)
    notes = [str(warning.message) for warning in caught]
    for note, (name, cause) in zip(
        notes, {"cut.onnx": "truncated", "lfs.onnx": "Git LFS", "onnx/decoder.onnx": "decoder.bin"}.items(), strict=True
    ):
        assert name in note and "plain file" in note and cause in note and kinds(found)[name] == "file"
    with pytest.raises(pzkm.PzkmError, match=r"round.pzkm/lfs.onnx: this is a Git LFS pointer"):
        pzkm.info(bundle / "lfs.onnx")


def test_the_bundle_may_lie_in_its_folder(folder):
    before = files_in(folder)
    for _ in range(2):
        assert sorted(kinds(pzkm.pack(folder, folder / "all.pzkm"))) == sorted(before)
    with pytest.raises(pzkm.PzkmError, match="one of the files to pack"):
        pzkm.pack(folder, folder / "head.pzkm")
    assert files_in(folder)["head.pzkm"] == before["head.pzkm"]


def test_a_folder_of_links_is_not_packed_over_their_weights(bundle, tmp_path):
    pzkm.unpack(bundle, out := tmp_path / "out", link=True)
    before = files_in(out)
    with pytest.raises(pzkm.PzkmError), warnings.catch_warnings(action="ignore"):
        pzkm.pack(out, out / "onnx/all.pzkm")
    assert files_in(out) == before


def test_refusals(folder, tmp_path, monkeypatch):
    def refused(words, source=folder, dst=tmp_path / "b.pzkm", **options):
        with pytest.raises(pzkm.PzkmError, match=words):
            pzkm.pack(source, dst, **options)
        assert not dst.exists()

    refused("no such folder", tmp_path / "nothing")
    refused("a file, not a folder", folder / "empty")
    refused("ends in .pzkm", dst=tmp_path / "b.onnx")
    refused("all are left out", exclude="*")
    if not (folder / "EMPTY").exists():
        (folder / "EMPTY").touch()
        refused("ignores case")
    monkeypatch.setattr(member_paths, "MAX_MEMBERS", 5)
    refused("at most 5 members")


@pytest.mark.skipif(os.name == "nt", reason="has no such permission")
def test_a_script_stays_executable(folder):
    (folder / "tokenizer.json").chmod(0o755)
    back = round_trip(folder)[0].with_name("back")
    assert [os.access(back / name, os.X_OK) for name in ("tokenizer.json", "empty")] == [True, False]
