"""`viewer.reload()`, on which the editor is built."""

import numpy as np
import pytest
from browser import block, by_id, drawn, evaluate, node, open_model, sidebar_item, with_viewer
from models import model_of
from onnx import helper, numpy_helper


def chain(count):
    nodes = [helper.make_node("Add", [f"t{i}", "w"], [f"t{i + 1}"], f"/part{i // 50}/n{i}") for i in range(count)]
    return model_of(nodes, [("t0", [1])], [(f"t{count}", [1])], [numpy_helper.from_array(np.float32(2), "w")])


@pytest.fixture
def show(page, serve, convert):
    """A function that opens a model, and on later calls reloads it. Returns whether that took a layout."""

    def show(model):
        path = convert(model)
        if page.url != "about:blank":
            return with_viewer(page, "return (await viewer.reload()).layout")
        return open_model(page, serve(path))

    return show


def mark_elements(page):
    evaluate(page, "document.querySelectorAll('.graph-node').forEach((node) => node.dataset.old = '')")


def test_an_edit_that_keeps_the_wiring_draws_only_what_it_changed(page, show):
    model = chain(5)
    show(model)
    mark_elements(page)
    layers = page.locator("#origin > *").count()
    for op_type in ("Mul", "Sub"):
        model.graph.node[2].op_type = op_type
        model.graph.node[3].doc_string = f"after {op_type}"
        assert show(model) is False
        assert node(page, "/part0/n2").locator("text").text_content() == op_type
        assert page.locator(".graph-node[data-old]").count() == 4
        # The elements that stayed answer for the new model.
        node(page, "/part0/n3").click()
        assert sidebar_item(page, "description").inner_text() == f"after {op_type}"
    assert [page.locator(name).count() for name in ("#origin > *", ".graph-node", ".edge-path")] == [layers, 5, 6]
    by_id(page, "node-name-/part0/n4").locator(".node-argument").click()
    assert sidebar_item(page, "name").inner_text() == "w"
    for edge in ("t2", "t4"):
        box = by_id(page, f"edge-{edge}").bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert sidebar_item(page, "name").inner_text() == edge


def test_a_new_layout_keeps_zoom_place_and_selection(page, show):
    model = chain(60)
    show(model)
    with_viewer(page, "await viewer.toggleGrouping()")
    page.locator("#zoom-out-button").click()
    with_viewer(page, "await viewer.reveal(viewer.view.activeTarget.nodes[30])")
    before = node(page, "/part0/n30").bounding_box()
    del model.graph.node[3:9]
    model.graph.node[3].input[0] = "t3"
    assert show(model) is True
    assert node(page, "/part0/n30").bounding_box() == pytest.approx(before, abs=2)
    assert page.locator(".graph-node.select").get_attribute("id") == "node-name-/part0/n30"


def test_nodes_are_recognised_after_renames_and_removals(page, show):
    model = chain(5)
    show(model)
    with_viewer(page, "window.first = viewer.view.activeTarget.nodes")
    positions = "return window.first.map((node) => viewer.counterpart(node)?.index ?? null)"
    model.graph.node[1].name = "renamed"
    model.graph.node[2].output[0] = model.graph.node[3].input[0] = "other"
    model.graph.node[4].name = model.graph.node[4].output[0] = "both"
    show(model)
    assert with_viewer(page, positions) == [0, 1, 2, 3, 4]
    del model.graph.node[0]
    show(model)
    assert with_viewer(page, positions) == [None, 0, 1, 2, None]


def test_open_blocks_stay_and_a_renamed_node_keeps_its_block(page, show):
    model = chain(1100)
    show(model)
    block(page, "/part0//repeated").click()
    block(page, "/part1").click()
    drawn(page)
    model.graph.node[60].name = "/part9/moved"
    assert show(model) is False
    assert node(page, "/part9/moved").count() == 1
    block(page, "/part2").click()
    drawn(page)
    del model.graph.node[0]
    assert show(model) is True
    assert page.locator(".block-heading").count() == 3


def test_the_current_subgraph_stays_until_it_is_gone(page, show):
    body = model_of([helper.make_node("Neg", ["x"], ["z"], "inner")], outputs=[("z", [1])]).graph
    model = model_of([helper.make_node("Scan", ["x"], ["y"], "scan", body=body)], [("x", [1])], [("y", [1])])
    show(model)
    page.locator(".node-item", has_text="Show Graph").click()
    node(page, "inner").wait_for()
    drawn(page)
    model.graph.node.insert(0, helper.make_node("Abs", ["x"], ["a"], "first"))
    model.graph.node[1].attribute[0].g.node[0].name = "renamed"
    assert show(model) is False
    assert node(page, "renamed").count() == 1
    del model.graph.node[1]
    assert show(model) is True
    assert node(page, "first").count() == 1


def test_a_subgraph_that_grows_inside_its_node_takes_a_layout(page, show):
    body = model_of([helper.make_node("Neg", ["x"], ["z"], "inner")], outputs=[("z", [1])]).graph
    model = model_of([helper.make_node("Scan", ["x"], ["y"], "scan", body=body)], [("x", [1])], [("y", [1])])
    show(model)
    page.locator(".node-item", has_text="Expand Graph").click()
    node(page, "inner").click()
    assert show(model) is False
    inner = model.graph.node[0].attribute[0].g
    inner.node.append(helper.make_node("Abs", ["z"], ["a"], "added"))
    inner.output[0].name = "a"
    assert show(model) is True
    assert node(page, "added").count() == 1
