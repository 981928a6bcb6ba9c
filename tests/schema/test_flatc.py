"""Our generated packer and unpacker against what flatc generates and reads."""

import filecmp
import json
import shutil
import struct
import subprocess
from unittest import mock

import generated
import pytest
from crafted import stored_records
from hypothesis import given, settings, strategies
from models import ROOT, saved, small_cnn, through, with_subgraphs
from tools import missing, need

import pzkm
from pzkm.schema import generate, records, reflect
from pzkm.schema.PzkModel.PModel import PModel
from pzkm.schema.unpacker import Unpacker


@pytest.fixture
def flatc():
    program = need("flatc")
    return lambda *arguments: subprocess.run([program, *map(str, arguments)], check=True)


def assert_same(ours, theirs, field):
    if field.type == "table" and ours is not None:
        compare(ours, theirs)
    elif field.type == "struct":
        assert ours == tuple(getattr(theirs, name.title().replace("_", ""))() for name in ours._fields)
    elif field.type == "string" and ours is not None:
        assert ours.encode("utf-8", "surrogateescape") == theirs
    else:
        assert ours == (struct.pack("<f", theirs) if isinstance(theirs, float) else theirs)


def compare(record, table):
    for field in records.FIELDS[type(record)]:
        name = field.name.title().replace("_", "")
        if field.counts:
            counted = getattr(record, field.counts)
            assert getattr(table, name)() == (counted is not None if field.type == "bool" else len(counted))
        elif not field.vector:
            assert_same(getattr(record, field.name), getattr(table, name)(), field)
        elif isinstance(ours := getattr(record, field.name), bytes):
            assert ours == (b"" if getattr(table, f"{name}IsNone")() else getattr(table, f"{name}AsNumpy")().tobytes())
        else:
            assert len(ours) == getattr(table, f"{name}Length")()
            for position, item in enumerate(ours):
                assert_same(item, getattr(table, name)(position), field)


@settings(max_examples=25)
@given(model=generated.models, by_columns=strategies.booleans())
def test_flatc_bindings_read_every_field_as_we_do(tmp_path, model, by_columns):
    with mock.patch("pzkm._format.packer.MANY", 1 if by_columns else 10**6):
        path = through(saved(model, tmp_path / "m.onnx"), ".pzkm")
    assert PModel.PModelBufferHasIdentifier(path.read_bytes(), 0)
    compare(stored_records(path), PModel.GetRootAs(path.read_bytes()))


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "golden" / "1.1").glob("*.pzkm")), ids=lambda path: path.stem)
def test_flatc_bindings_read_the_tables_of_format_1_1(path):
    compare(stored_records(path), PModel.GetRootAs(path.read_bytes()))


def test_flatc_prints_our_file_and_we_read_what_it_packs(tmp_path, flatc):
    path = through(saved(with_subgraphs(), tmp_path / "m.onnx"), ".pzkm", author="彭")
    flatc("--json", "--strict-json", "-o", tmp_path, reflect.SCHEMA_FILE, "--", path)
    printed = json.loads(path.with_suffix(".json").read_text("utf-8"))
    assert (printed["author"], printed["layer_num"], printed["segments"][0]["raw_length"]) == ("彭", 3, 1200)
    assert printed["layer_buffer"][0]["attrs"]["buffer"][0]["g"]["layer_buffer"][0]["type"] == "Neg"
    flatc("--binary", "-o", tmp_path / "repacked", reflect.SCHEMA_FILE, path.with_suffix(".json"))
    unpacker = Unpacker(data := (tmp_path / "repacked" / path.name).read_bytes())
    compare(unpacker.PModel(int.from_bytes(data[:4], "little"), 0), PModel.GetRootAs(path.read_bytes()))


def test_a_node_script_reads_a_model_through_typescript_bindings(tmp_path, flatc, monkeypatch):
    node, modules = need("node"), ROOT / "node_modules"
    if not (modules / "flatbuffers").is_dir() or not (modules / "esbuild").is_dir():
        missing("the npm packages flatbuffers and esbuild", "npm install --no-package-lock")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    pzkm.from_onnx(small_cnn(), tmp_path / "m.pzkm", author="彭")
    (tmp_path / "node_modules").symlink_to(modules)
    flatc("--ts", "-o", tmp_path, reflect.SCHEMA_FILE)
    bundle = [shutil.which("esbuild", path=modules / ".bin"), "pzk-model.ts", "--bundle", "--format=esm"]
    subprocess.run([*bundle, "--outfile=bindings.mjs"], cwd=tmp_path, check=True)
    script = [node, ROOT / "examples" / "read_header.mjs", tmp_path / "bindings.mjs", tmp_path / "m.pzkm"]
    assert subprocess.check_output(script, encoding="utf-8").splitlines() == [
        'author: "彭"',
        'version: "0"',
        'name: "small_cnn"',
        "created: 2023-11-14T22:13:20.000Z",
        "input ids: 0",
        *(f'tensor {id}: "{tensor.name}"' for id, tensor in enumerate(pzkm.open(tmp_path / "m.pzkm").tensors)),
    ]


def test_generated_code_is_current(tmp_path, flatc):
    generate.generate(tmp_path)
    fresh = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.py")]
    assert filecmp.cmpfiles(tmp_path, ROOT / "schema", fresh, shallow=False)[1:] == ([], []), "run `make generate`"
    assert len(fresh) - 3 == len(list((ROOT / "schema" / "PzkModel").glob("*.py")))


@pytest.mark.parametrize("frozen", sorted((ROOT / "tests" / "golden").glob("*/pzkm.fbs")), ids=lambda p: p.parent.name)
def test_the_schema_conforms_to_each_frozen_one(flatc, frozen, tmp_path):
    flatc("--conform", frozen, reflect.SCHEMA_FILE)
    (tmp_path / "bad.fbs").write_text(frozen.read_text().replace("table PModel {", "table PModel { first:int;"))
    with pytest.raises(subprocess.CalledProcessError):
        flatc("--conform", frozen, tmp_path / "bad.fbs")


def test_every_field_has_a_comment(flatc):
    schema = reflect.load_schema()
    assert [(t.name, f.name) for t in (*schema.tables, *schema.structs) for f in t.fields if not f.doc] == []
