"""The editor's server without a browser: its guards, its files, and what it reads."""

import io
import shutil
import zipfile

import onnx
import pytest
from editor_client import Client
from models import CASES, big_model, saved
from surgery import CHAIN, op, parse

from pzkm._edits.operations import OPERATIONS
from pzkm.netron_plugin.editor import form_values as typed
from pzkm.netron_plugin.editor.labels import label
from pzkm.netron_plugin.server import create_app

RENAME = op("rename_node", old="act", new="new")


@pytest.fixture
def source(tmp_path):
    return saved(parse(CHAIN), tmp_path / "model.onnx")


@pytest.fixture
def client(source):
    return Client(source)


def test_without_edit_no_route_changes_anything(source):
    app = create_app(str(source))
    assert all(rule.methods <= {"GET", "HEAD", "OPTIONS"} for rule in app.url_map.iter_rules())
    assert app.test_client().get("/session/state").status_code == 404


@pytest.mark.parametrize(
    "action", ["edit", "undo", "redo", "reset", "recover", "import", "restore", "reopen", "save", "download"]
)
def test_a_change_needs_this_runs_token_and_our_origin(client, source, action):
    client.edit(RENAME)
    wrong = [{"Origin": origin} for origin in ("", "null", "http://localhost:1", "https://localhost")]
    wrong += [{"PzkM-Token": token} for token in ("", "é", Client(source).headers["PzkM-Token"])]
    for headers in wrong:
        assert client.do(action, client.headers | headers, operation=RENAME, format="onnx").status_code == 403
    assert client.state["revision"] == 1 and list(source.parent.iterdir()) == [source]


def test_the_page_can_name_no_file_and_no_foreign_pass(client, source):
    from pzkm.passes import Pass, _registry, register

    @register("editor_test_pass")
    class Foreign(Pass):
        def __call__(self, model):
            raise AssertionError("it ran")

    try:
        assert "built-in" in client.edit(op("run_pass", name="editor_test_pass")).json["error"]
    finally:
        del _registry.REGISTERED["editor_test_pass"]
    assert "no file" in client.edit(op("set_weight", name="w", file=str(source))).json["error"]
    assert client.do("save", format="onnx/../other").status_code == 422
    assert client.state["steps"] == [] and list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize("action", ["edit", "undo", "save"])
def test_a_stale_page_is_told_the_present_state(client, action):
    client.edit(RENAME)
    response = client.do(action, revision=0, operation=RENAME, format="onnx")
    assert (response.status_code, len(response.json["state"]["steps"])) == (409, 1)


def test_a_malformed_request_is_refused_in_words(client):
    responses = [client.do("edit"), client.do("edit", operation=[]), client.ask("node", path=[], index=99)]
    responses.append(client.http.post("/session/do/edit", data="{", headers=client.headers))
    assert [response.status_code for response in responses] == [400] * 4
    assert client.ask("_tensor").status_code == 404


def test_a_refused_edit_changes_nothing(client, source):
    half_done = op("add_node", type="Custom", domain="new", inputs=[], outputs=["z"], attributes={"a": None})
    assert client.edit(half_done).status_code == 422
    client.edit(RENAME, op("rename_node", old="new", new="act"))
    assert onnx.load(client.do("save", format="onnx").json["path"]) == onnx.load(source)


def test_new_problems_block_saving_and_old_ones_do_not(tmp_path):
    client = Client(saved(parse(CHAIN.replace("Neg(b)", "Not(b)")), tmp_path / "model.onnx"))
    client.edit(op("rename_value", old="y", new="z"))
    assert client.do("save", format="onnx").status_code == 200
    client.edit(op("remove_input", name="x"))
    for action in ("save", "download"):
        assert "dangling" in client.do(action, format="onnx").json["error"]


def test_a_recovery_that_a_later_edit_stands_against_is_refused(client):
    client.edit(op("remove_nodes", names=["act"]), op("rename_node", old="neg", new="act"))
    assert "edit 2 depends on this one" in client.do("recover", id=0).json["error"]
    assert len(client.state["steps"]) == 2


def test_the_shown_model_becomes_the_saved_one(client):
    client.edit(op("set_weight", name="w", values=[[[1, 2, 3]]], shape=[1, 1, 3]))
    drawing = client.state["drawing"]
    assert client.http.get("/session/check").json["drawing"] == drawing + 1
    assert client.ask("graph", path=[]).json["outputs"][0]["shape"] == "1, 2, 3"
    client.edit(RENAME)
    assert client.state["drawing"] == client.http.get("/session/check").json["drawing"]


def test_editing_reads_no_weight_and_sends_none(tmp_path):
    source = big_model(tmp_path / "big.onnx", 2, 64)
    (tmp_path / "big.onnx.data").unlink()
    client = Client(source)
    assert client.edit(op("rename_value", old="w0", new="k"), op("add_output", name="x1")).status_code == 200
    assert client.http.get("/session/check").json["problems"] == []
    assert client.ask("node", path=[], index=0).json["inputs"][0]["values"] is None
    assert "big.onnx.data" in client.do("save", format="pzkm").json["error"]


def test_onnx_with_a_data_file_downloads_as_one_archive(tmp_path):
    folder = shutil.copytree(CASES / "ext_moved_folder", tmp_path / "source")
    client = Client(folder / "model.onnx")
    assert client.do("download", format="onnx").json["name"] == "model.edited.onnx.zip"
    with client.http.get("/session/download") as response:
        zipfile.ZipFile(io.BytesIO(response.data)).extractall(tmp_path)
    assert onnx.load(tmp_path / "model.edited.onnx") == onnx.load(folder / "model.onnx")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("one", " 9223372036854775807 ", 2**63 - 1),
        ("one", "1e-5", 1e-5),
        ("one", "1,5", "1,5"),
        ("list", "[batch, 3 224]", ["batch", 3, 224]),
        ("list", "4", [4]),
        ("list", "", []),
        ("list", "3x3", [3, 3]),
        ("shape", "1x3x64x64", [1, 3, 64, 64]),
        ("shape", "1 x 3 × 8*8", [1, 3, 8, 8]),
        ("shape", "Nx3x64x64", ["N", 3, 64, 64]),
        ("shape", "(1x3xHxW)", [1, 3, "H", "W"]),
        ("shape", "[batch, 3 -1, ?]", ["batch", 3, -1, "?"]),
        ("shape", "max3, x, past + 1, 2*n, Min(a, b)", ["max3", "x", "past + 1", "2*n", "Min(a, b)"]),
        ("shape", "", []),
        ("size", " batch ", "batch"),
        ("words", "a b, 1", ["a b", "1"]),
        ("any", "[[1], [NaN]]", [[1], ["NaN"]]),
        ("any", ".5", 0.5),
        ("any", "[.5]", [0.5]),
        ("any", "'a b', \"1\" it's", ["a b", "1", "it's"]),
        ("words", "\"a, b\", 'c' , “d”, don't, won't", ["a, b", "c", "d", "don't", "won't"]),
        ("words", "['[CLS]', '']", ["[CLS]", ""]),
        ("text", ' "same" ', "same"),
        ("text", "'same'", "same"),
        ("text", ' "a" or "b"', ' "a" or "b"'),
        ("shape_of", "[[3], [4]]", [2, 1]),
        ("shape_of", "3", []),
    ],
)
def test_typed_text(kind, text, value):
    assert typed.resolved({"value": {"$typed": kind, "text": text}}) == {"value": value}


def test_a_shape_is_shown_so_that_it_reads_back():
    symbols = ["batch", "batch size", "a,b", "2x3", "s0 - 1", "(h + 1)//2", "x[0]", 'say "x"', "true", "长"]
    for shape in [[3, *symbols], *([symbol] for symbol in symbols), ["(a)", "(b)"]]:
        assert typed.resolved({"value": {"$typed": "shape", "text": typed.shape_text(shape)}}) == {"value": shape}


@pytest.mark.parametrize("value", ["a", " ", '"a"', "'a'", '"a\\"', "“长”\n"])
def test_a_string_is_shown_so_that_it_reads_back(value):
    assert typed.resolved({"value": {"$typed": "text", "text": typed.string_text(value)}}) == {"value": value}


def test_every_operation_has_a_label():
    assert all(label({"op": name}) for name in OPERATIONS)
