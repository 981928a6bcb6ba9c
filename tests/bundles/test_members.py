"""Using a bundle without unpacking it."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from crafted import flipped
from deployments import MODELS, X, expected, files_in, matrix, products
from models import saved
from typer.testing import CliRunner
from web import web  # noqa: F401

import pzkm
from pzkm._cli.app import app
from pzkm.converters.nearby import read_file, read_nearby

# ruff: noqa: F811
DECODER, ENCODER = "onnx/decoder.onnx", "onnx/encoder.onnx"


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def unpacked(bundle):
    with pzkm.Bundle(bundle) as opened:
        return {name: opened.read(name) for name in opened.members}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_member_reads_as_its_file_does(folder, tmp_path, monkeypatch, name, compress):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    pzkm.pack(folder, bundle := tmp_path / "all.pzkm", compress)
    member, file = bundle / name, folder / name
    assert pzkm.info(member) == pzkm.info(file) | {"compressed": compress}
    assert pzkm.diff(member, file) == [] == pzkm.verify(member)
    for suffix in (".pzkm", ".onnx", ".json", ".safetensors"):
        results = []
        for source in (member, file):
            pzkm.convert(source, tmp_path / f"out{suffix}")
            results.append((tmp_path / f"out{suffix}").read_bytes())
        assert results[0] == results[1]
    with pzkm.open(str(member), verify=True) as model:
        np.testing.assert_array_equal(model.weights["w1"], matrix(MODELS[name][1]))
        assert pzkm.to_onnx(model) == pzkm.to_onnx(file)
    np.testing.assert_allclose(pzkm.run(member, X)["y"], expected(*MODELS[name]), rtol=1e-3, atol=1e-3)


def test_a_session_takes_its_weights_from_the_bundle(bundle):
    session = pzkm.session(bundle / DECODER)
    assert len(session._model_bytes) < 1000 and b"all.pzkm" in session._model_bytes
    np.testing.assert_allclose(session.run(None, X)[0], expected(*MODELS[DECODER]), rtol=1e-3, atol=1e-3)


def test_python_lists_and_reads_the_files(bundle, folder):
    assert unpacked(bundle) == unpacked(bundle.read_bytes()) == files_in(folder)
    with pzkm.Bundle(bundle) as opened:
        assert opened.models == sorted(MODELS)
        with pytest.raises(KeyError, match=r"did you mean 'tokenizer.json'"):
            opened.read("tokeniser.json")
    with pytest.raises(pzkm.PzkmError, match="not a bundle"):
        pzkm.Bundle(folder / "head.pzkm")
    with pytest.raises(pzkm.PzkmError, match="neither a folder nor a bundle"):
        pzkm.info(folder / "head.pzkm" / "a.onnx")


def test_a_whole_bundle_lists_its_models_or_is_its_only_one(bundle, folder, tmp_path):
    for use in (pzkm.open, pzkm.session, lambda path: pzkm.optimize(path, tmp_path / "out.onnx")):
        with pytest.raises(pzkm.PzkmError, match="3 models") as caught:
            use(bundle)
        assert str(caught.value).split("\n  ")[1:] == [f"{bundle}/{name}" for name in sorted(MODELS)]
    pzkm.pack(folder, bundle, exclude=["head.pzkm", "decoder.*"])
    assert pzkm.to_onnx(bundle) == pzkm.to_onnx(folder / ENCODER) and pzkm.diff(bundle, folder / ENCODER) == []
    assert read_nearby(bundle, "tokenizer.json").path == f"{bundle}/tokenizer.json"
    with pytest.raises(pzkm.PzkmError, match="other files would be lost"):
        pzkm.convert(bundle, bundle)
    pzkm.pack(folder, bundle, exclude=["head.pzkm", "onnx"])
    with pytest.raises(pzkm.PzkmError, match="has no model"):
        pzkm.open(bundle)


def test_a_member_in_a_url(bundle, folder, web):
    pytest.importorskip("aiohttp")
    for number in range(300):
        (folder / f"{number}.txt").write_text(str(number))
    (web.folder / "models.pzkm").mkdir()
    pzkm.pack(folder, web.folder / "all.pzkm", compress=True)
    assert pzkm.info(f"{web.url}/all.pzkm/{DECODER}?token=1")["layers"] == 3
    assert len(web.requests) <= 5 and set(web.requests) == {"/all.pzkm?token=1"}
    assert read_file(f"{web.url}/all.pzkm/%E8%AF%B4%E6%98%8E%201.txt") == (folder / "说明 1.txt").read_bytes()
    pzkm.unpack(f"{web.url}/all.pzkm", back := web.folder / "models.pzkm" / "back")
    assert files_in(back) == files_in(folder)
    bundle.rename(back / "inner.pzkm")
    for url in (f"{web.url}/models.pzkm/back/{DECODER}", f"{web.url}/models.pzkm/back/inner.pzkm/{DECODER}"):
        assert pzkm.to_onnx(url) == pzkm.to_onnx(folder / DECODER)
        assert read_nearby(url, "tokenizer.json").data == (folder / "tokenizer.json").read_bytes()
        assert read_nearby(url, "absent.json") is None


def test_the_nearest_file_is_found(bundle, folder):
    assert Path(read_nearby(folder / DECODER, "tokenizer.json").path) == folder / "tokenizer.json"
    (folder / "onnx/tokenizer.json").write_text("nearer")
    pzkm.pack(folder, bundle)
    assert {read_nearby(top / DECODER, "tokenizer.json").data for top in (folder, bundle)} == {b"nearer"}
    assert read_nearby(bundle / "head.pzkm", "decoder.bin") is None is read_nearby(products(0), "tokenizer.json")


@pytest.mark.parametrize("compress", [False, True])
def test_a_member_is_replaced_with_its_data_file_and_the_rest_stays(folder, tmp_path, compress):
    before = pzkm.pack(folder, bundle := tmp_path / "all.pzkm", compress)
    pzkm.convert(products(1, 4), bundle / DECODER)
    files = files_in(folder) | {DECODER: products(1, 4).SerializeToString()}
    del files["onnx/decoder.bin"]
    after = pzkm.info(bundle)
    assert unpacked(bundle) == files and after["compressed"] == compress and pzkm.verify(bundle) == []
    assert after["file_bytes"] < before["file_bytes"] - 0.75 * matrix(2).nbytes
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.pzkm", "folder"]


def test_every_writer_adds_members_and_equal_results_are_stored_once(bundle, tmp_path):
    small = tmp_path / "small.pzkm"
    for name in (DECODER, ENCODER):
        pzkm.quantize(bundle / name, small / name, inputs=X)
    assert pzkm.info(small)["shared"] == [{"members": [DECODER, ENCODER], "bytes": matrix(0).size}]
    pzkm.optimize(bundle / DECODER, small / "a/optimized.pzkm")
    pzkm.extract(bundle / DECODER, small / "cut.onnx", outputs=["h0"])
    pzkm.edit(bundle / DECODER, small / "edited.onnx", [{"op": "set_metadata", "key": "k", "value": "v"}])
    with pytest.warns(pzkm.PzkmWarning, match="is now called"):
        pzkm.merge([bundle / ENCODER, bundle / "head.pzkm"], small / "merged.onnx")
    pzkm.convert(bundle / ENCODER, small / "external.onnx", external_data=True, compress=True)
    pzkm.dump(bundle / ENCODER, small / "dump.json", weights=True)
    assert pzkm.verify(small) == [] and pzkm.info(small)["compressed"] and len(pzkm.Bundle(small).models) == 7
    assert pzkm.diff(small / "dump.json", small / "external.onnx") == []


def test_a_failed_or_refused_write_changes_nothing(bundle, folder, tmp_path):
    shared = products(0, 2, 3)
    pzkm.convert(shared, bundle / "onnx/a.onnx", external_data=True)
    flipped(folder / "head.pzkm", -9)
    before = files_in(tmp_path)
    for source, dst, words in (
        (folder / "head.pzkm", bundle / DECODER, "damaged"),
        (shared, bundle / "onnx/Decoder.onnx", "ignores case"),
        (shared, bundle / "../outside.onnx", "climbs"),
        (shared, bundle / "empty/a.onnx", "cannot be the folder"),
        (shared, folder / "head.pzkm/a.onnx", "nothing can be added"),
    ):
        with pytest.raises(pzkm.PzkmError, match=words):
            pzkm.convert(source, dst)
    assert files_in(tmp_path) == before


def test_a_merge_whose_destination_was_forgotten_replaces_no_member(bundle):
    pzkm.split(products(0, 1, 2), parts := bundle.with_name("parts"), parts=3)
    pzkm.pack(parts, bundle)
    *stages, last = (bundle / name for name in pzkm.Bundle(bundle).models)
    with pytest.raises(pzkm.PzkmError, match="next stage"):
        pzkm.merge(stages, last)


def test_a_checkpoint_is_loaded_from_a_bundle(bundle, tmp_path):
    tuned = products(0, 1)
    tuned.graph.initializer[1].raw_data = (matrix(1) + 0.01).tobytes()
    pzkm.convert(tuned, checkpoint := bundle / "model.safetensors")
    with pytest.warns(pzkm.PzkmWarning, match="matched by name"):
        pzkm.edit(bundle / ENCODER, bundle / ENCODER, load_weights=checkpoint)
    assert pzkm.diff(bundle / ENCODER, tuned) == []


def test_members_that_are_added_at_once_all_arrive(bundle):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: pzkm.convert(products(seed), bundle / f"{seed}.onnx"), range(4)))
    assert len(pzkm.Bundle(bundle).models) == 7


def test_verify_names_each_damaged_member(bundle):
    data = bundle.read_bytes()
    for damaged, members in ((matrix(0).tobytes(), [DECODER, ENCODER]), (b'{"words"', ["tokenizer.json"])):
        bundle.write_bytes(data)
        messages = [finding.message for finding in pzkm.verify(flipped(bundle, data.index(damaged)))]
        assert len(messages) == len(members) and all(f"'{m}'" in t for m, t in zip(members, messages, strict=True))
    with pytest.raises(pzkm.PzkmError, match=r"'tokenizer.json' is damaged"):
        read_file(bundle / "tokenizer.json")
    for offset in range(0, len(data), 397):
        bundle.write_bytes(data)
        assert pzkm.verify(flipped(bundle, offset)), offset


def test_verify_checks_each_graph(folder, bundle):
    model = products(0)
    model.graph.node[0].input[0] = "nothing"
    saved(model, folder / "bad.onnx")
    pzkm.pack(folder, bundle)
    (finding,) = pzkm.verify(bundle)
    assert finding.message == f"bad.onnx: {pzkm.verify(folder / 'bad.onnx')[0].message}"


def test_dump_and_diff(bundle, folder, tmp_path):
    pzkm.dump(bundle, text := io.StringIO(), weights=True)
    members = {member["path"]: member for member in json.loads(text.getvalue())["members"]}
    assert members.keys() == files_in(folder).keys() and members["empty"]["base64"] == ""
    assert pzkm.diff(json.dumps(members[DECODER]["model"]).encode(), folder / DECODER) == []
    with pytest.raises(pzkm.PzkmError, match="dump of a bundle"):
        pzkm.info(text.getvalue().encode())

    pzkm.convert(folder / ENCODER, folder / ENCODER, external_data=True)
    pzkm.pack(folder, other := tmp_path / "other.pzkm", compress=True)
    assert pzkm.diff(bundle, other) == []
    (folder / "empty").rename(folder / "void")
    (folder / "tokenizer.json").write_text('{"words": ["a", "c"]}')
    saved(products(0, 9), folder / ENCODER)
    pzkm.pack(folder, other, exclude="*.data")
    assert [(item.member, item.section, item.change, item.name) for item in pzkm.diff(bundle, other)] == [
        ("", "members", "removed", "empty"),
        ("", "members", "changed", "tokenizer.json"),
        ("", "members", "added", "void"),
        (ENCODER, "weights", "changed", "w1"),
    ]
    assert f"Weights of {ENCODER} (1)" in printed("diff", bundle, other)


def test_the_commands_print(folder, tmp_path):
    (folder / ".env").touch()
    text = printed("pack", folder, bundle := tmp_path / "all.pzkm")
    assert "3 models and 4 other files" in text and ".env  hidden" in text
    text = printed("info", bundle)
    assert "PzkM 1.2 bundle" in text and f"6.4 kB  {DECODER}, {ENCODER}" in text and "external data" in text
    assert "onnx/all.pzkm" in printed("unpack", bundle, tmp_path / "out", "--link")
    for top in (folder, bundle):
        assert "of which 19.2 kB is external data" in printed("info", top / DECODER)
