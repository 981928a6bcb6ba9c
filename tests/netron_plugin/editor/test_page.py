"""The editor in Chromium, driven by real clicks. What is saved has to pass ONNX's checker and run."""

import re

import numpy as np
import onnx
import pytest
from browser import block, by_id, evaluate, new_page, node, sidebar_item, with_viewer
from editor_page import Editor
from models import small_cnn
from numpy.testing import assert_allclose, assert_array_equal
from surgery import BRANCHES, CHAIN, FUNCTIONS, XX, X, chain, op_types, parse, ports, run

import pzkm

pytestmark = pytest.mark.slow


@pytest.fixture
def start(page, serve, tmp_path):
    def start(model, suffix=".onnx"):
        source = tmp_path / f"model{suffix}"
        pzkm.from_onnx(parse(model) if isinstance(model, str) else model, source)
        return Editor(page, serve(source, edit=True), source)

    return start


def test_renaming_rewiring_and_changing_the_operator(start):
    editor = start(CHAIN, ".pzkm")
    editor.select("neg")
    editor.enter("Node name", "<b>末</b>")
    editor.enter("output Y name", "result")
    editor.choose("Operator", "Abs", search="ab")
    editor.choose("input X", "a")
    editor.click("Edit input X")
    editor.enter("input X name", "scaled")
    assert editor.history()[0] == "Rename node neg to <b>末</b>"
    assert node(editor.page, "<b>末</b>").text_content().startswith("Abs")
    model = editor.save()
    assert (model.graph.node[-1].name, model.graph.node[-1].input) == ("<b>末</b>", ["scaled"])
    assert_array_equal(run(model, x=XX)["result"][0], [1, 4, 9])


def test_attributes(start):
    editor = start(CHAIN)
    editor.select("act")
    editor.enter("attribute alpha", "steep")
    assert "must be a number" in editor.note("attribute alpha") and editor.history() == []
    editor.enter("attribute alpha", "2")
    assert "2" in sidebar_item(editor.page, "alpha").inner_text()
    editor.click("Remove attribute alpha")
    editor.click("Add attribute")
    assert editor.field("New attribute value").input_value() == "0.01"
    editor.enter("New attribute value", "0.25")
    editor.field("New attribute name").fill("big")
    editor.field("New attribute kind").select_option("ints")
    editor.enter("New attribute value", "9223372036854775807, 1")
    assert "runtimes may refuse" in editor.note("new attribute")
    assert editor.field("attribute big").input_value() == "9223372036854775807, 1"
    editor.click("Undo")
    assert not editor.page.locator('[data-note="new attribute"]').text_content()
    assert_array_equal(run(editor.save(), x=XX)["y"][0], [0.25, -4, 2.25])


def test_weights_by_typing_and_from_a_file(start, tmp_path):
    editor = start(CHAIN)
    editor.select("scale")
    editor.click("Edit input B")
    assert editor.field("input B values").input_value() == "[1.0, 2.0, 3.0]"
    editor.field("input B values").fill("1 2")
    editor.click("Replace values")
    assert "[3]" in editor.note("input B values")
    editor.field("input B values").fill("-1, 0.5, -1")
    editor.click("Replace values")
    assert_array_equal(run(editor.save(), x=XX)["y"][0], [-1, -1, -3])
    np.save(tmp_path / "w.npy", np.array([-2.0, 2, -2]))
    with editor.page.expect_file_chooser() as chooser:
        editor.button("Choose .npy").click()
    chooser.value.set_files(tmp_path / "w.npy")
    editor.page.locator(".editor-history li").nth(1).wait_for()
    editor.settle()
    assert_array_equal(run(editor.save(), x=XX)["y"][0], [-2, -4, -6])


def test_quantization_and_tensors_as_inputs_and_outputs(start):
    editor = start(CHAIN)
    editor.select("act")
    editor.click("Edit output Y")
    editor.field("output Y scale").fill("0.125")
    editor.field("output Y zero point").fill("3")
    editor.click("Set quantization")
    sidebar_item(editor.page, "Y").locator(".sidebar-item-value-expander").first.click()
    assert "0.125" in sidebar_item(editor.page, "Y").inner_text()
    editor.click("Set for all nodes")
    editor.click("Make model output")
    editor.click("Edit output Y")
    editor.click("Edit input X")
    editor.click("Make model input")
    model = editor.save()
    assert {entry.tensor_name for entry in model.graph.quantization_annotation} == {"a", "b", "y"}
    assert op_types(model.graph) == ["LeakyRelu", "Neg"]
    assert_array_equal(run(model, x=XX, a=XX)["b"][0], [-0.5, 2, -1.5])


def test_a_weight_has_a_sidebar_of_its_own(start):
    editor = start(CHAIN)
    by_id(editor.page, "node-name-scale").locator(".node-argument").click()
    editor.enter("Tensor name", "gain")
    editor.field("Tensor values").fill("[0, 0, 0]")
    editor.click("Replace values")
    assert [(tensor.name, tensor.raw_data) for tensor in editor.save().graph.initializer] == [("gain", bytes(12))]


def test_an_edge_has_a_sidebar_of_its_own(start):
    editor = start(CHAIN)
    edge = by_id(editor.page, "edge-a").bounding_box()
    editor.page.mouse.click(edge["x"] + edge["width"] / 2, edge["y"] + edge["height"] / 2)
    editor.enter("Tensor name", "middle")
    editor.click("Extract from here")
    assert_array_equal(run(editor.save(), middle=XX)["y"][0], [0.5, -2, 1.5])


def test_deleting_with_a_preview_and_recovering(start):
    editor = start(CHAIN)
    editor.select("act")
    editor.field("Delete mode").select_option("with_children")
    editor.click("Delete")
    editor.button("Confirm").wait_for()
    assert editor.marked("doomed") == ["node-name-act", "node-name-neg"] and editor.history() == []
    editor.click("Cancel")
    assert editor.marked("doomed") == []
    editor.click("Delete")
    editor.click("Confirm")
    assert list(run(editor.save(), x=XX)) == ["a"]
    editor.select("scale")
    editor.enter("Node name", "kept")
    editor.click("Recover")
    assert editor.history() == ["Rename node scale to kept"]
    editor.select("act")
    editor.click("Delete")
    editor.click("Confirm")
    assert_array_equal(run(editor.save(), x=XX)["y"][0], [1, -4, 9])


def test_problems_are_marked_and_block_saving_until_a_new_node_fixes_them(start):
    editor = start(CHAIN)
    editor.select("act")
    editor.field("Delete mode").select_option("only")
    editor.click("Delete")
    editor.click("Confirm")
    assert editor.marked("problem") == ["node-name-neg"]
    assert editor.button("Save").is_disabled() and editor.button("Download").is_disabled()
    editor.page.get_by_role("button", name=re.compile("dangling input")).click()
    assert editor.field("Node name").input_value() == "neg"
    editor.click("Add node")
    editor.choose("Operator", "Elu", search="elu")
    editor.choose("input X", "a")
    editor.field("output Y").fill("b")
    editor.enter("attribute alpha", "0")
    editor.field("output Y name").wait_for()
    assert editor.marked("problem") == []
    assert_array_equal(run(editor.save(), x=XX)["y"][0], [0, -4, 0])


def test_the_models_inputs_outputs_batch_and_metadata(start):
    editor = start("(float[1,3] x, float[1] spare) => (float[1,3] y, float[1,3] a) { a = Abs(x) y = Neg(a) }")
    editor.click("Model")
    editor.click("Remove input 2")
    editor.click("Remove output 2")
    editor.enter("Input 1 name", "data")
    editor.choose("Input 1 type", "int32")
    assert editor.button("Save").is_disabled()
    editor.enter("Output 1 type", "int32")
    editor.enter("Input 1 shape", "1, n")
    editor.enter("Batch size", "2")
    assert editor.field("Output 1 shape").input_value() == "2, n"
    editor.field("New metadata key").fill("owner")
    editor.enter("New metadata value", "me")
    editor.enter("metadata owner", "李")
    model = editor.save()
    assert ports([*model.graph.input, *model.graph.output]) == {"data": "int32[2,n]", "y": "int32[2,n]"}
    assert model.metadata_props[0].value == "李"
    assert_array_equal(run(model, data=XX.astype(np.int32))["y"][1], [-1, -2, -3])


def test_extracting_and_running_passes(start):
    editor = start(small_cnn())
    editor.select("relu2")
    editor.click("Edit output Y")
    editor.click("Extract up to here")
    assert node(editor.page, "gap").count() == 0
    editor.click("Model")
    editor.choose("Extract to", "pool1_out", search="pool1")
    editor.click("Extract")
    for name in ("Clean up", "Infer shapes", "Simplify"):
        editor.field("Pass").select_option(label=name)
        editor.click("Run pass")
    model, image = editor.save(), np.ones((1, 3, 32, 32), np.float32)
    assert op_types(model.graph) == ["Conv", "Relu", "MaxPool"]
    whole = small_cnn()
    whole.graph.output.add(name="pool1_out")
    assert_allclose(run(model, image=image)["pool1_out"], run(whole, image=image)["pool1_out"], atol=1e-5)


def test_inside_a_branch(start):
    editor = start(BRANCHES)
    editor.select("pick")
    editor.click("Open else_branch")
    editor.select("flip")
    editor.enter("output Y name", "u")
    editor.enter("Operator", "Not")
    assert "node-name-flip" in editor.marked("problem")
    editor.enter("Operator", "Abs")
    editor.choose("input X", "x")
    model = editor.save()
    assert [a.g.node[0].output[0] for a in model.graph.node[1].attribute] == ["t", "u"]
    assert_array_equal(run(model, x=X, c=False)["y"], [2, 4, 6])


def test_inside_a_function(start):
    editor = start(FUNCTIONS)
    editor.page.locator("#toolbar-target-selector").select_option(label="Twice")
    editor.select("sum")
    editor.enter("Operator", "Mul")
    assert_array_equal(run(editor.save(), x=X)["y"], [0.25, 4, 2.25])


def test_inside_a_block(start):
    model = chain(1010)
    for number, entry in enumerate(model.graph.node):
        entry.name = f"/layer{number // 3}/{entry.name}" if number < 3 else f"/rest{number // 200}/{entry.name}"
    editor = start(model)
    block(editor.page, "/layer0").click()
    editor.select("/layer0/n1")
    editor.click("Delete")
    editor.click("Confirm")
    assert node(editor.page, "/layer0/n2").is_visible()
    assert_array_equal(run(editor.save(), t0=XX[:1, :2])["t1010"], -XX[:1, :2])


def test_undo_redo_and_reset_from_the_keyboard(start):
    editor = start(CHAIN)
    editor.select("act")
    editor.field("Node name").focus()
    for keys in ("End", "Backspace", "Backspace", "x", "Enter"):
        editor.page.keyboard.press(keys)
    editor.settle()
    for keys in ("Tab", "ControlOrMeta+a", "E", "l", "u", "Enter"):
        editor.page.keyboard.press(keys)
    editor.settle()
    both = ["Rename node act to ax", "Change ax to Elu"]
    assert editor.history() == both
    for keys, expected in (("ControlOrMeta+z", both[:1]), ("ControlOrMeta+z", []), ("ControlOrMeta+Shift+z", both[:1])):
        editor.page.keyboard.press(keys)
        editor.settle()
        assert editor.history() == expected
    editor.click("Redo")
    editor.button("Reset").press("Enter")
    editor.settle()
    assert editor.field("Node name").input_value() == "act"
    assert editor.save().SerializeToString() == editor.source.read_bytes()
    editor.click("Undo")
    assert editor.history() == both


def test_a_reload_keeps_the_work_and_leaving_warns_only_while_it_is_unsaved(start):
    editor, dialogs = start(CHAIN), []
    editor.page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))
    editor.select("act")
    editor.enter("Node name", "new")
    editor.page.reload()
    editor.settle()
    assert (dialogs, len(editor.history()), node(editor.page, "new").count()) == (["beforeunload"], 1, 1)
    editor.save()
    editor.page.reload()
    assert dialogs == ["beforeunload"]


def test_an_answer_from_before_saving_does_not_mark_the_work_unsaved(start):
    editor = start(CHAIN)
    editor.select("act")
    editor.enter("Node name", "new")
    earlier = editor.page.request.get(f"{editor.url}session/state").json()
    editor.click("Save")
    editor.page.route("**/session/state", lambda route: route.fulfill(json=earlier))
    ask = "import('./editor/session.js').then(({ session }) => session.catchUp().then(() => session.state.unsaved))"
    assert earlier["unsaved"] and not evaluate(editor.page, ask)


def test_saving_overwrites_only_on_request_and_downloading_sends_either_format(start, tmp_path):
    editor = start(CHAIN)
    editor.save()
    editor.select("act")
    editor.enter("Node name", "new")
    editor.save()
    editor.enter("Node name", "newer")
    editor.field("Overwrite model.edited-2.onnx").check()
    model = editor.save()
    names = {path.name: onnx.load(path).graph.node[1].name for path in tmp_path.glob("model*")}
    assert names == {"model.onnx": "act", "model.edited.onnx": "act", "model.edited-2.onnx": "newer"}
    for format in ("pzkm", "onnx"):
        editor.field("Format").select_option(format)
        download = editor.download("Download")
        assert download.suggested_filename == f"model.edited.{format}" and pzkm.to_onnx(download.path()) == model


def test_a_second_tab_cannot_overwrite_the_first(start, chromium):
    first = start(CHAIN)
    second = Editor(new_page(chromium), first.url, first.source)
    second.select("act")
    first.select("act")
    first.enter("attribute alpha", "2")
    second.enter("attribute alpha", "3")
    assert "another tab" in second.note("attribute alpha")
    assert second.history() == first.history() == ["Set alpha = 2 on act"]
    second.page.context.close()


def test_the_layout_is_reused_and_the_place_is_kept(start):
    editor = start(small_cnn())
    page = editor.page
    page.locator("#zoom-in-button").click()
    editor.select("pool1")
    count = "const { prototype } = viewer.Drawing, { layout } = prototype; window.layouts = 0;"
    with_viewer(page, count + "prototype.layout = function (...a) { layouts++; return layout.apply(this, a); };")
    editor.enter("Node name", "pool")
    before = node(page, "pool").bounding_box()
    editor.enter("output Y name", "pooled")
    editor.enter("attribute strides", "4, 4")
    assert (evaluate(page, "layouts"), node(page, "pool").bounding_box()) == (0, before)
    editor.choose("input X", "bn1_out")
    after = node(page, "pool").bounding_box()
    assert evaluate(page, "layouts") == 1 and after["width"] == pytest.approx(before["width"], abs=1)
    assert abs(after["y"] - before["y"]) < 150
