"""On the routes: the list of edits, through undo, a changed source and the end of the server."""

import gc
import json
import os
import signal
import subprocess
import urllib.request

import numpy as np
import onnx
import pytest
from editor_client import Client
from models import saved, small_cnn
from onnx import numpy_helper
from surgery import CHAIN, op, parse
from tools import command

import pzkm
from pzkm._edits.session import EditSession

RENAME = op("rename_node", old="act", new="new")


@pytest.fixture
def client(tmp_path):
    return Client(saved(parse(CHAIN), tmp_path / "model.onnx"))


def test_the_models_kept_are_few_however_long_the_history(client, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda collect=gc.collect: collect(0))  # the suite's heap is large

    def models():
        return sum(isinstance(item, EditSession) for item in gc.get_objects())

    before = models()
    client.edit(*(op("rename_value", old=f"a{number or ''}", new=f"a{number + 1}") for number in range(40)))
    assert models() - before < 15
    for number in reversed(range(40)):
        client.do("undo")
        assert client.ask("node", path=[], index=0).json["outputs"][0]["name"] == f"a{number or ''}"
    for _ in range(25):
        client.do("redo")
    assert client.save().graph.node[0].output == ["a25"] and models() - before < 20


def test_recover_names_its_edit(client):
    client.edit(op("remove_nodes", names=["act"]), op("rename_node", old="neg", new="last"))
    deletion = client.state["steps"][0]["id"]
    assert [client.do("recover", id=deletion).status_code for _ in range(2)] == [200, 422]
    assert client.labels() == ["Rename node neg to last"]


def test_saving_twice_writes_once_unless_the_file_has_been_touched(client):
    first, second = (client.do("save", format="onnx").json["path"] for _ in range(2))
    assert first == second
    os.truncate(first, 0)
    assert client.do("save", format="onnx").json["path"].endswith("model.edited-2.onnx")


def test_a_list_is_imported_whole_or_not_at_all(client):
    for entries, cause in [
        ([RENAME, RENAME], "edit 2 (Rename node act to new) does not fit"),
        ([op("set_weight", name="w", file="w.npy")], "no file"),
        (3, "no edit list"),
    ]:
        assert cause in client.do("import", edits=json.dumps(entries)).json["error"]
    assert client.labels() == []
    client.do("import", edits=json.dumps([RENAME, op("add_output", name="a")]))
    assert len(client.save().graph.output) == 2
    assert client.http.get("/session/state", headers={"PzkM-Entries": "1"}).json["entries"] == [
        '{"op": "add_output", "name": "a"}'
    ]


@pytest.mark.parametrize("changed", ["model.onnx", "model.data"])
@pytest.mark.parametrize("in_place", [True, False])
def test_a_changed_file_is_not_saved_until_the_edits_are_applied_to_it(tmp_path, changed, in_place):
    def write(folder, factor):
        model = small_cnn()
        for tensor in model.graph.initializer:
            tensor.raw_data = (numpy_helper.to_array(tensor) * np.float32(factor)).tobytes()
        folder.mkdir()
        onnx.save(model, folder / "model.onnx", save_as_external_data=changed == "model.data", location="model.data")
        return folder

    old, new = write(tmp_path / "old", 1), write(tmp_path / "new", 2)
    client = Client(old / "model.onnx")
    client.edit(op("rename_node", old="fc", new="last"))
    assert client.http.get("/session/watch").json == {"changedFile": None}
    if in_place:
        (old / changed).write_bytes((new / changed).read_bytes())
    else:
        os.replace(new / changed, old / changed)
    assert client.http.get("/session/watch").json == {"changedFile": changed}
    for action in ("save", "download"):
        refusal = client.do(action, format="pzkm").json
        assert refusal["located"] and f"{changed}: the file has changed" in refusal["error"]
    assert not list(old.glob("*.pzkm"))
    assert client.do("reopen").json["changedFile"] is None
    model = pzkm.to_onnx(client.do("save", format="pzkm", loadCheck=False).json["path"])
    weights = [numpy_helper.to_array(each.graph.initializer[-2]) for each in (model, small_cnn())]
    assert model.graph.node[-2].name == "last" and (weights[0] == 2 * weights[1]).all()


def test_edits_that_do_not_fit_the_new_file_are_left_out_only_on_request(client):
    client.edit(RENAME, op("add_output", name="a"))
    saved(parse(CHAIN.replace("[act]", "[other]")), client.path)
    assert "edit 1 (Rename node act to new) does not fit" in client.do("reopen").json["error"]
    assert len(client.labels()) == 2
    assert client.do("reopen", skip=True).json["skipped"] == ["Rename node act to new"]
    assert [output.name for output in client.save().graph.output] == ["y", "a"]


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ending_the_server_keeps_unsaved_edits_and_no_download(client, tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "model.edits.json").write_text("someone else's")
    with subprocess.Popen(
        command("view", client.path, "--edit", "--no-browser", "--port", 0),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as server:
        try:
            url = server.stdout.readline().strip()
            send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
            headers = {"Origin": url.rstrip("/"), "PzkM-Token": json.load(send(f"{url}session/state"))["token"]}
            for action in ("download", "edit"):
                body = json.dumps({"revision": 0, "format": "onnx", "operation": RENAME}).encode()
                send(urllib.request.Request(f"{url}session/do/{action}", body, headers)).close()
            assert list(scratch.glob("pzkm-*"))
        finally:
            server.send_signal(number)
        said = server.communicate(timeout=30)[1]
    kept = tmp_path / "model.edits-2.json"
    assert str(kept) in said and json.loads(kept.read_text()) == [RENAME]
    assert not list(scratch.glob("pzkm-*")) and (tmp_path / "model.edits.json").read_text() == "someone else's"


def test_a_second_tab_brings_back_only_what_the_new_run_lacks(client):
    def restore(*operations):
        return client.do("restore", edits=json.dumps(operations)).json

    three, five = (op("set_batch", value=size) for size in (3, 5))
    restore(three)
    restore(three, RENAME)
    client.edit(five)
    restore(three)
    restore(three, RENAME)
    expected = ["Batch size 3", "Rename node act to new", "Batch size 5"]
    assert client.labels() == expected
    assert "other edits have been made since" in restore(RENAME, three)["error"] and client.labels() == expected
    assert client.save().graph.input[0].type.tensor_type.shape.dim[0].dim_value == 5
