"""In Chromium: a click acts once, on what it was aimed at, and a field shows the model or else is a draft."""

import json

import numpy as np
import onnx
import pytest
from browser import by_id, evaluate, new_page, node, sidebar_item, tensor_text, unfold
from editor_page import Editor
from models import small_cnn
from onnx import helper, numpy_helper
from surgery import ports, run

import pzkm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared(chromium, tmp_path_factory):
    model = small_cnn()
    model.metadata_props.add(key="licence", value="one\r\ntwo")
    model.graph.node.append(helper.make_node("Constant", [], ["text"], "text", value_string="one\ntwo"))
    source = tmp_path_factory.mktemp("forms") / "model.onnx"
    onnx.save(model, source)
    with pzkm.view(source, port=0, browser=False, block=False, edit=True) as viewer:
        page = new_page(chromium, viewport={"width": 1280, "height": 1100})
        yield Editor(page, viewer.url, source)
        page.context.close()


@pytest.fixture
def editor(shared):
    yield shared
    shared.page.keyboard.press("Escape")
    if shared.history():
        shared.click("Reset")
    assert not shared.page.faults


def test_a_double_click_acts_once(editor):
    editor.select("conv1")
    editor.click_twice(editor.button("Remove attribute kernel_shape"))
    editor.delete("relu1")
    editor.delete("relu2")
    editor.click_twice(editor.button("Recover").first)
    assert editor.history() == ["Remove kernel_shape from conv1", "Delete relu2"]
    editor.select("bn1")
    editor.button("Delete").dblclick()
    editor.button("Cancel").wait_for()
    assert editor.marked("doomed") == ["node-name-bn1"]
    before = set(editor.source.parent.iterdir())
    editor.button("Save").dblclick()
    editor.settle()
    assert len(set(editor.source.parent.iterdir()) - before) == 1
    editor.click_twice(editor.button("Undo"))  # which is there to be repeated
    assert editor.history() == ["Remove kernel_shape from conv1", "Delete relu1"]


def test_typed_names_mean_what_the_list_offers(editor):
    editor.select("conv2")
    editor.enter("input X", "relu")
    assert "pick one from the list: 'relu1_out', 'relu2_out'" in editor.note("input X") and editor.history() == []
    editor.enter("input X", "relu1")
    editor.select("relu2")
    editor.enter("Operator", "com.microsoft.gelu")
    assert editor.value("Operator") == "com.microsoft.Gelu"
    editor.enter("Operator", "sigmoid")
    editor.click("Add node")
    editor.enter("Operator", "tanh")
    editor.field("input input").fill("pool1")
    editor.field("Operator").fill("Abs")
    editor.click("Add")
    assert editor.history() == [
        "Input 0 of conv2: relu1_out",
        "Change relu2 to com.microsoft.Gelu",
        "Change relu2 to Sigmoid",
        "Add Abs Abs_1",
    ]
    assert editor.value("input X") == "pool1_out"


def test_text_keeps_its_line_breaks_and_the_caret_its_place(editor):
    editor.select("text")
    editor.field("attribute value_string").focus()
    for keys in ("ControlOrMeta+End", "Shift+Enter", "3", "ArrowUp", "Enter"):
        editor.page.keyboard.press(keys)
    editor.settle()
    editor.enter("attribute value_string", editor.value("attribute value_string").replace("t", "T"))
    editor.enter("Node name", "words")
    editor.page.keyboard.press("ArrowLeft")
    for keys in ("1", "Enter", "2", "Enter"):
        editor.page.keyboard.press(keys)
        editor.settle()
    editor.click("Model")
    editor.enter("metadata licence", editor.value("metadata licence") + "!")
    model = editor.save()
    assert (model.graph.node[-1].name, model.graph.node[-1].attribute[0].s) == ("word12s", b"one\nTwo\n3")
    assert model.metadata_props[0].value == "one\r\ntwo!"


def test_a_field_shows_the_model_after_another_control_has_changed_it(editor, tmp_path):
    editor.select("fc")
    editor.click("Edit input C")
    editor.field("input C values").fill("typed")
    np.save(tmp_path / "w.npy", np.zeros(10, np.float32))
    with editor.page.expect_file_chooser() as chooser:
        editor.button("Choose .npy").click()
    chooser.value.set_files(tmp_path / "w.npy")
    editor.page.locator(".editor-history li:not(.undone)").wait_for()
    editor.settle()
    assert json.loads(editor.value("input C values")) == [0] * 10
    editor.click("Edit input C")
    editor.click("Edit output Y")
    for scale in ("0.5", "0.25"):
        editor.field("output Y scale").fill(scale)
        editor.click("Set for all nodes")
    assert editor.value("output Y scale") == "0.25"
    editor.field("output Y scale").fill("9")
    editor.click("Remove quantization")
    assert editor.value("output Y scale") == ""


def test_a_draft_follows_its_tensor_and_saving_applies_it_or_says_why_not(editor):
    editor.click("Model")
    editor.click("Add output")
    for name in ("gap", "fc"):
        editor.enter("New output name", name)
    editor.field("Output 1 name").fill("gone")
    editor.field("Output 2 name").fill("pooled")
    editor.click("Remove output 1")
    assert [editor.value(f"Output {number} name") for number in (1, 2)] == ["pooled", "fc_out"]
    editor.field("Input 1 shape").fill("1.5")
    editor.page.keyboard.press("ControlOrMeta+s")
    assert "Nothing was written" in editor.note("session")
    editor.field("Input 1 shape").fill("1x3x64x64")
    editor.field("New metadata key").fill("half")
    editor.page.keyboard.press("ControlOrMeta+s")
    editor.settle()
    graph = onnx.load(editor.note("session").removeprefix("Saved to ")).graph
    expected = {"image": "float32[1,3,64,64]", "pooled": "float32[1,32,1,1]", "fc_out": "float32[1,10]"}
    assert ports([*graph.input, *graph.output]) == expected and "New metadata key" in editor.note("drafts")


def test_leaving_a_form_says_which_typed_text_is_dropped(editor):
    editor.select("conv1")
    editor.enter("Node name", "first")
    editor.select("bn1")
    assert not editor.page.locator('[data-note="drafts"]').inner_text()
    editor.field("Node name").fill("second")
    editor.select("first")
    assert "“Node name” was not applied" in editor.note("drafts") and len(editor.history()) == 1


def test_a_change_to_topk_can_be_finished(editor):
    editor.click("Add node")
    editor.enter("Operator", "Constant")
    editor.field("attribute value").fill("[3]")
    editor.enter("attribute value type", "int32")
    editor.enter("attribute value type", "int64")
    editor.select("softmax")
    editor.enter("Operator", "TopK")
    editor.page.keyboard.press("ControlOrMeta+s")
    assert "Fix the problems first" in editor.note("session")
    editor.enter("input K", "Constant_1")
    editor.enter("output Indices name", "classes")
    assert not editor.page.locator('[data-note="session"]').text_content()
    editor.click("Remove output Indices")
    assert editor.button("Save").is_disabled()
    editor.click("Undo")
    editor.click("Edit output Indices")
    editor.click("Make model output")
    model = editor.save()
    constant = next(node for node in model.graph.node if node.name == "Constant_1")
    assert numpy_helper.to_array(constant.attribute[0].t).dtype == np.int64
    results = run(model, image=np.ones((1, 3, 32, 32), np.float32))
    assert results["classes"].shape == results["probs"].shape == (1, 3)


def test_a_weights_sidebar_and_its_export_show_what_is_saved(editor):
    page = editor.page

    def check(expected=None):
        (saved,) = (numpy_helper.to_array(item) for item in editor.save().graph.initializer if item.name == "fc.bias")
        assert expected is None or saved.tolist() == expected
        item = unfold(page, "value")
        assert np.float32(json.loads(tensor_text(item))).tolist() == saved.tolist()
        assert float(sidebar_item(page, "max").inner_text().split()[-1]) == pytest.approx(saved.max())
        with page.expect_download() as download:
            item.get_by_text("\U0001f4be").click()
        assert np.load(download.value.path()).tolist() == saved.tolist()

    by_id(page, "node-name-fc").locator(".node-argument").last.click()
    check()
    for start in (1, 11):
        values = list(range(start, start + 10))
        editor.enter("Tensor values", str(values))
        check(values)
    editor.click("Undo")
    check(list(range(1, 11)))
    editor.field("Tensor scale").fill("0.5")
    editor.click("Set quantization")
    assert "0.5" in sidebar_item(page, "linear").inner_text()


def test_enter_in_a_list_of_tensors_chooses_and_goes_on(editor):
    keyboard = editor.page.keyboard

    def enter(text):
        keyboard.type(text)
        keyboard.press("Enter")
        editor.settle()

    editor.click("Add node")
    enter("Sub")
    enter("relu")
    assert "pick one from the list" in editor.note("new node")
    enter("2")
    enter("conv2")
    assert editor.history() == [] and editor.value("input A") == "relu2_out"
    keyboard.press("End")
    enter(" ")
    assert editor.history() == ["Add Sub Sub_1"] and editor.value("output C name") == "Sub_1_C"
    editor.click("Model")
    editor.enter("Extract from", "pool1")
    assert len(editor.history()) == 1 and editor.value("Extract from") == "pool1_out"
    editor.enter("Extract to", "gap")
    editor.click("Extract")
    assert editor.history()[1] == "Extract from pool1_out to gap_out"


def test_fields_take_names_strings_and_scalars_as_people_type_them(editor):
    editor.select("text")
    editor.enter("Node name", " words ")
    editor.enter("attribute value_string", '"a, b"')
    editor.click("Model")
    editor.click("Add weight")
    editor.field("New weight name").fill("k ")
    editor.field("New weight type").fill("int64")
    editor.enter("New weight values", "3")
    editor.select("softmax")
    editor.enter("Operator", "TopK")
    editor.enter("input K", "k")
    editor.enter("output Indices name", "classes\t")
    editor.click("Edit input K")
    editor.enter("input K values", "[3]")
    assert editor.value("input K shape") == "1"
    editor.field("Node name").fill("best")
    exported = json.loads(editor.download("Export edits").path().read_text())
    assert exported[-1] == {"op": "rename_node", "old": "softmax", "new": "best", "graph": []}
    *_, best, words = editor.save().graph.node
    assert (words.name, words.attribute[0].s, best.input[1], best.output[1]) == ("words", b"a, b", "k", "classes")
    editor.click("Add attribute")
    editor.field("New attribute value").fill("7")
    editor.download("Export edits")
    assert "“New attribute value” was not applied" in editor.note("drafts")


def test_the_runtimes_refusal_is_shown_and_can_be_overruled(editor):
    editor.select("pool1")
    editor.click("Add attribute")
    editor.field("New attribute").select_option("pads")
    editor.enter("New attribute value", "2, 2, 2, 2")
    before = set(editor.source.parent.iterdir())
    for name in ("Download", "Save"):
        editor.click(name)
        assert "Pad should be smaller than kernel" in editor.note("session")
    assert set(editor.source.parent.iterdir()) == before
    editor.click("Save anyway")
    assert editor.note("session").startswith("Saved to") and editor.button("Save anyway").is_hidden()


def test_in_a_narrow_window_nothing_covers_the_forms(editor):
    editor.page.set_viewport_size({"width": 800, "height": 600})
    node(editor.page, "conv1").click()
    editor.click("Edit input B")
    edges = """['#editor-dock', '#toolbar', '#sidebar'].map((part) => document.querySelector(part))
        .flatMap((part) => [part.getBoundingClientRect().left, part.getBoundingClientRect().right])"""
    found = evaluate(editor.page, edges)
    form = "document.querySelector('#sidebar .sidebar-object')"
    overflow = evaluate(editor.page, f"{form}.scrollWidth - {form}.clientWidth")
    editor.page.set_viewport_size({"width": 1280, "height": 1100})
    assert found == sorted(found) and overflow == 0
