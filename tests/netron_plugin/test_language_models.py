"""The first screen of a decoder with a cache: scopes from metadata, repeated layers, families of ports, and edges."""

import numpy as np
import pytest
from browser import block, by_id, click_edge, drawn, node, open_model, sidebar_item, with_viewer
from models import model_of
from onnx import helper, numpy_helper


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
        add("MatMul", [f"h{i}", f"w{i}"], f"k{i}", *attention)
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
