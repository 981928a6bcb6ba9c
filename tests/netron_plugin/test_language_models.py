"""The first screen of a decoder with a cache: scopes from metadata, repeated layers, families of ports, and edges."""

import numpy as np
import pytest
from browser import block, by_id, click_edge, drawn, evaluate, find, node, open_model, sidebar_item, with_viewer
from models import model_of
from onnx import helper, numpy_helper

import pzkm


def decoder(widths):
    """A model as torch's default exporter writes it, with one layer for each of `widths`."""
    nodes, weights = [], []

    def add(operator, inputs, output, *modules):
        nodes.append(helper.make_node(operator, inputs, [output], f"node_{output}"))
        nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr([*modules, output]))

    add("Cast", ["attention_mask"], "mask", "_empty_nn_module_stack_from_metadata_hook")
    add("Neg", ["input_ids"], "h0", "", "model", "model.embed")
    for i, width in enumerate(widths):
        layer = "", "model", f"model.layers.{i}"
        attention = *layer, f"model.layers.{i}.self_attn"
        weights.append(numpy_helper.from_array(np.ones((width, 8), np.float32), f"w{i}"))
        add("MatMul", [f"h{i}", f"w{i}"], f"k{i}", *attention, f"{attention[-1]}.k_proj")
        add("Concat", [f"past_key_values.{i}.key", f"k{i}"], f"present.{i}.key", *attention)
        add("Add", [f"present.{i}.key", "mask"], f"a{i}", *attention)
        add("Relu", [f"a{i}"], f"r{i}", *layer)
        add("Add", [f"r{i}", f"h{i}"], f"h{i + 1}", *layer)
    add("Abs", [f"h{len(widths)}"], "logits", "", "lm_head")
    inputs = ["input_ids", "attention_mask", *(f"past_key_values.{i}.key" for i in range(len(widths)))]
    outputs = ["logits", *(f"present.{i}.key" for i in range(len(widths)))]
    return model_of(nodes, [(name, [8]) for name in inputs], [(name, [8]) for name in outputs], weights)


def headings(page):
    titles = [item.locator(".node-item text").all() for item in page.locator(".block").all()]
    return [" ".join(part.text_content() for part in title) for title in titles]


def test_the_first_screen_has_the_whole_model_and_each_part_opens(page, serve, convert):
    open_model(page, serve(convert(decoder([8] * 30))))
    assert headings(page) == ["past_key_values.N.key ×30 +", "layers.0–29 ×30 +", "present.N.key ×30 +"]
    boxes = [item.bounding_box() for item in page.locator("#nodes > .node").all()]
    assert len(boxes) == 9 and all(0 < box["x"] < 1200 and 0 < box["y"] < 860 for box in boxes)

    click_edge(page, page.locator(".edge-path-bundle").first)
    assert page.locator(".tensor-list p").inner_text() == "30 tensors from past_key_values.N.key to layers.0–29"
    page.locator(".tensor-list button").nth(7).click()
    assert "node_present.7.key" in sidebar_item(page, "to").inner_text()
    sidebar_item(page, "from").get_by_text("name:").click()
    by_id(page, "input-name-past_key_values.7.key").wait_for()

    page.reload()
    for scope in ("/model/layers.0//repeated", "/model/layers.2", "/model/layers.2/self_attn", "outputs:present.N.key"):
        block(page, scope).click()
        drawn(page)
    assert node(page, "node_k2").count() == 1 and page.locator(".graph-item-output").count() == 31
    assert not page.locator('.edge-path[d*="NaN"], .edge-path:not([d])').count()


def test_finding_a_scope_shows_where_one_is_and_the_way_back(page, serve, convert):
    def rows(query):
        return [row.inner_text().split("\n") for row in find(page, query).all()]

    def path():
        return [part.inner_text() for part in page.locator("#breadcrumbs li").all()]

    def on_screen(target):
        box = target.bounding_box()
        return 0 < box["x"] < 700 and 0 < box["y"] < 600

    page.set_viewport_size({"width": 700, "height": 600})
    model = decoder([8] * 30)
    model.graph.input[0].name = model.graph.node[1].input[0] = "a_name_of_an_input_" * 5
    open_model(page, serve(convert(model)))
    boxes = [item.bounding_box() for item in page.locator("#nodes > .node").all()]
    assert all(0 < box["x"] < 700 - box["width"] for box in boxes) and not page.locator("#breadcrumbs").is_visible()

    assert rows("layers.17 self_attn")[:2] == [["self_attn", "model/layers.17"], *rows("node_k17")]
    scope = "model/layers.17/self_attn/k_proj"
    assert rows("model.layers.17.self_attn.k_proj") == [["node_k17", scope], ["w17", scope]]
    assert rows("nowhere") == [["Nothing matches."]] and rows("node_mask") == [["node_mask", "no scope"]]
    find(page, "k_proj").nth(2 * 17).click()
    drawn(page)
    assert on_screen(node(page, "node_k17")) and path() == ["layers.0–29", "layers.17", "self_attn"]
    find(page, "present.9.key").last.click()
    drawn(page)
    assert path() == ["present.N.key"] and on_screen(page.locator(".graph-item-output", has_text="present.9.key"))
    find(page, "layers.20 self_attn").first.dblclick()
    node(page, "node_k20").wait_for()
    drawn(page)
    page.keyboard.press("Escape")

    before = node(page, "node_k20").bounding_box()
    page.keyboard.press("ControlOrMeta+d")  # Show Attributes
    drawn(page)
    assert node(page, "node_k20").bounding_box()["y"] == pytest.approx(before["y"], abs=30)
    page.locator("#breadcrumbs li button").first.click()
    assert path() == ["layers.0–29"] and on_screen(block(page, "/model/layers.0//repeated"))
    page.get_by_role("button", name="Close all").click()
    drawn(page)
    assert len(headings(page)) == 3 and on_screen(block(page, "/model/layers.0//repeated"))


def test_each_edge_of_an_open_layer_and_each_label_can_be_clicked(page, serve, convert):
    model = decoder([8] * 8)
    for reader in (entry for entry in model.graph.node if entry.name.startswith("node_a")):
        reader.op_type = "Sum"
        reader.input.extend(["input_ids", "k0", "a0"] if reader.name != "node_a0" else [])
    open_model(page, serve(convert(model)))
    block(page, "/model/layers.0//repeated").click()
    drawn(page)
    # For each edge into a layer, what a click 10 px before its end would hit.
    hits = with_viewer(
        page,
        """const edges = [...viewer.view.target.edges.values()].map(({ label }) => label)
            .filter(({ to }) => to.value.label === 'layers.3');
        return edges.map(({ element, hitTest }) => {
            const point = element.getPointAtLength(element.getTotalLength() - 10);
            const { x, y } = point.matrixTransform(element.getScreenCTM());
            return document.elementFromPoint(x, y) === hitTest;
        });""",
    )
    assert hits == [True] * 5
    page.locator(".edge-label", has_text="2 tensors").nth(2).click()
    assert page.locator(".tensor-list p").inner_text() == "2 tensors from layers.0 to layers.4"
    assert evaluate(page, "document.querySelector('#edge-paths').lastChild.classList.contains('select')")


def test_the_page_and_profile_give_a_node_the_same_scope(page, serve, convert):
    model = decoder([8] * 2)
    names = ["/a//b/c", "plain", "", "/".join("abcdefghijklmnop")]
    model.graph.node.extend(helper.make_node("Neg", ["h0"], [f"out/{i}"], name) for i, name in enumerate(names))
    model.graph.node[1].name = "/named/too"
    model.graph.node[2].metadata_props[0].value = repr(["", "it's", "it's.0", "other", "node"])
    open_model(page, serve(path := convert(model)))
    shown = with_viewer(
        page,
        """const { statedScope } = await import('./overlay/scopes.js');
        const { Wiring } = await import('./overlay/wiring.js');
        const graph = viewer.view.activeTarget;
        return graph.nodes.map((node) => statedScope(node, new Wiring(graph)).join('/'));""",
    )
    assert shown[:3] == ["", "model/embed", "it's/0/other"]
    scopes = {row["output"]: row["scope"] for row in pzkm.profile(path, run=False)["nodes"]}
    assert shown == [scopes[entry.output[0]] for entry in model.graph.node]


def test_only_layers_that_are_alike_are_drawn_as_one(page, serve, convert):
    open_model(page, serve(convert(decoder([8] * 10 + [16] + [8] * 2 + [32] * 3))))
    expected = ["layers.0–9 ×10 +", "layers.10 +", "layers.11 +", "layers.12 +", "layers.13–15 ×3 +"]
    assert headings(page)[1:-1] == expected


def test_a_tensor_lists_its_readers_inside_the_block_that_writes_it(page, serve, convert):
    model = decoder([8] * 30)
    model.graph.node[-1].input[0] = "h29"  # which the last layer reads too
    open_model(page, serve(convert(model)))
    click_edge(page, by_id(page, "edge-h29"))
    readers = sidebar_item(page, "to").inner_text()
    assert all(name in readers for name in ("node_k29", "node_h30", "node_logits"))
    assert "node_h29" in sidebar_item(page, "from").inner_text()


@pytest.mark.slow
@pytest.mark.parametrize(("direction", "along"), [("vertical", "y"), ("horizontal", "x")])
def test_open_layers_form_one_line(page, serve, convert, direction, along):
    open_model(page, serve(convert(decoder([8] * 30))))
    with_viewer(page, f"viewer.view.options.direction = '{direction}'")
    block(page, "/model/layers.0//repeated").click()
    drawn(page)
    boxes = [by_id(page, f"block-/model/layers.{i}").bounding_box() for i in range(10, 30)]
    assert (np.diff([box[along] for box in boxes]) > 40).all()
    assert np.ptp([box["x" if along == "y" else "y"] for box in boxes]) < 1


@pytest.mark.slow
def test_many_unrelated_ports_are_one_item(page, serve, convert):
    names = [a + b for a in "abcdefghij" for b in "klmnopq"]
    model = model_of([helper.make_node("Sum", names, ["y"])], [(name, [1]) for name in names], [("y", [1])])
    open_model(page, serve(convert(model)))
    assert headings(page) == ["inputs ×70 +"]


@pytest.mark.slow
def test_without_scopes_the_names_of_weights_give_the_blocks(page, serve, convert):
    names = [f"encoder.layer.{i}.{part}.weight" for i in range(12) for part in "abcdef"]
    nodes = [helper.make_node("Mul", [f"t{i}", name], [f"t{i + 1}"], f"Mul_{i}") for i, name in enumerate(names)]
    weights = [numpy_helper.from_array(np.ones(16, np.float32), name) for name in names]
    open_model(page, serve(convert(model_of(nodes, [("t0", [16])], [("t72", [16])], weights))))
    assert headings(page) == ["encoder/layer.0–11 ×12 +"]
