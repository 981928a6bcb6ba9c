"""In Chromium: a failed fetch, a restarted server and a changed file."""

import json
from urllib.parse import urlsplit

import onnx
import pytest
from browser import node
from editor_page import Editor
from models import saved, small_cnn

import pzkm

pytestmark = pytest.mark.slow


def notice(editor, text):
    editor.page.locator("#editor-notice", has_text=text).wait_for()


def test_the_edits_outlive_a_failed_fetch_the_server_and_the_file(page, tmp_path):
    source = saved(small_cnn(), tmp_path / "model.onnx")
    with pzkm.view(source, port=0, browser=False, block=False, edit=True) as viewer:
        editor = Editor(page, viewer.url, source)
        place = node(page, "relu1").bounding_box()
        page.route("**/model.pzkm", lambda route: route.abort())
        editor.delete("bn1")
        notice(editor, "The drawing is out of date")
        page.mouse.click(place["x"] + 5, place["y"] + 5)
        assert editor.value("Node name") == "bn1" and page.locator("#target[inert]").count()
        page.unroute("**/model.pzkm")
        node(page, "bn1").wait_for(state="detached")
        editor.select("relu1")
        editor.enter("Node name", "first")
    listed = json.loads((tmp_path / "model.edits.json").read_text())
    notice(editor, "The server does not answer")

    with pzkm.view(source, port=urlsplit(viewer.url).port, browser=False, block=False, edit=True):
        notice(editor, "This page still has the 2 edits")
        assert json.loads(editor.download("Export edits").path().read_text()) == listed and len(listed) == 2
        with page.expect_navigation():
            editor.button("Apply again").click()
        editor.settle()
        assert editor.history() == ["Delete bn1", "Rename node relu1 to first"]

        model = small_cnn()
        model.doc_string, model.graph.node[-1].name = "newer", "last"
        onnx.save(model, source)
        notice(editor, "model.onnx has changed on disk")
        editor.click("Save")
        assert editor.note("session").startswith(f"{source}: the file has changed")
        page.on("dialog", lambda dialog: dialog.accept())
        page.reload()  # the offer must not depend on reading the file that has changed
        editor.button("Apply my edits to the new file").click()
        node(page, "last").wait_for()
        editor.settle()
        assert editor.save().doc_string == "newer" and node(page, "first").count() == 1
