"""What the page shows, in Chromium."""

import json

import numpy as np
import pytest
from browser import by_id, drawn, evaluate, node, open_model, sidebar_item, tensor_text, unfold
from models import model_of, small_cnn
from onnx import helper, numpy_helper

from pzkm.netron_plugin import assets

MARKUP = '<img src="x" class="injected"><b class="injected">&amp;</b>'


def test_a_click_shows_a_nodes_attributes_ports_documentation_and_weights(page, serve, cnn_pzkm):
    page.clock.set_system_time("2099-01-01")  # Netron would demand an update
    open_model(page, serve(cnn_pzkm))
    assert page.title() == "cnn.pzkm"
    assert page.locator(".graph-node").count() == 10
    assert "node-item-type-layer" in node(page, "conv2").get_attribute("class")
    node(page, "conv2").click()
    assert "3, 3" in sidebar_item(page, "kernel_shape").inner_text()
    weight = unfold(page, "W")
    expected = next(tensor for tensor in small_cnn().graph.initializer if tensor.name == "conv2.weight")
    assert json.loads(tensor_text(weight)) == numpy_helper.to_array(expected).tolist()
    assert "float32[32,16,3,3]" in weight.inner_text()
    page.get_by_title("Show Definition").click()
    assert "convolution operator" in page.locator(".sidebar-documentation").inner_text()
    assert page.context.cookies() == []


def test_the_page_may_not_ask_another_origin(page, serve, cnn_pzkm):
    other = serve(cnn_pzkm)
    open_model(page, serve(cnn_pzkm))
    attempt = "fetch('{}', {{ mode: 'no-cors' }}).then(() => 'sent', () => 'blocked')"
    assert [evaluate(page, attempt.format(url)) for url in (page.url, other)] == ["sent", "blocked"]


def test_names_in_any_script_show_and_markup_stays_text(page, serve, convert):
    default = helper.make_attribute(MARKUP, MARKUP, doc_string=MARKUP)
    body = [helper.make_node("Neg", [MARKUP], ["b"])]
    function = helper.make_function("org", MARKUP, [MARKUP], ["b"], body, [], [MARKUP], [default], MARKUP)
    call = helper.make_node(MARKUP, ["权重", MARKUP], ["y"], MARKUP, MARKUP, "org", **{MARKUP: MARKUP})
    weight = numpy_helper.from_array(np.array([MARKUP], object), "权重")
    model = model_of([call], [(MARKUP, [MARKUP])], [("y", [1])], [weight], doc_string="fugg")
    model.functions.append(function)
    model.producer_name = "飞桨"
    helper.set_model_props(model, {MARKUP: MARKUP})
    open_model(page, serve(convert(model, "模型 &lt;.PZKM", author="彭志康")))
    assert page.title() == "模型 &lt;.PZKM"
    sidebar = page.locator("#sidebar-content")

    def shows(*texts):
        return all(text in sidebar.inner_text() for text in texts) and not page.locator(".injected").count()

    page.locator("#sidebar-model-button").click()
    assert shows("彭志康", "飞桨", MARKUP)
    node(page, MARKUP).click()
    for expander in sidebar.locator(".sidebar-item-value-expander:not([title])").all():
        expander.click()
    assert shows("权重", MARKUP)
    page.get_by_title("Show Definition").click()
    assert page.locator(".sidebar-documentation h1").inner_text() == MARKUP
    assert page.locator(".sidebar-documentation > p").inner_text() == MARKUP
    assert page.locator(".sidebar-documentation dd").nth(1).inner_text() == MARKUP
    assert shows()


def test_quantization_shows_for_a_weight_and_for_a_value_without_a_type(page, serve, convert):
    arrays = {"w": np.int8([1] * 300), "scales": np.float32([0.25] * 300), "one": np.float32(0.5), "zero": np.int8(3)}
    nodes = [helper.make_node("Add", ["x", "w"], ["t"], "add"), helper.make_node("Neg", ["t"], ["y"])]
    model = model_of(nodes, [("x", [1])], [("y", [1])], [numpy_helper.from_array(a, n) for n, a in arrays.items()])
    for name, keys in {
        "w": {"SCALE_TENSOR": "scales"},
        "t": {"SCALE_TENSOR": "one", "ZERO_POINT_TENSOR": "zero"},
    }.items():
        entries = [{"key": key, "value": value} for key, value in keys.items()]
        model.graph.quantization_annotation.add(tensor_name=name, quant_parameter_tensor_names=entries)
    open_model(page, serve(convert(model)))
    by_id(page, "node-name-add").locator(".node-argument").click()
    assert sidebar_item(page, "linear").inner_text().endswith("299: 0.25 * q")
    node(page, "add").click()
    assert "0.5 * (q - 3)" in unfold(page, "C").inner_text()
    sidebar_item(page, "C").get_by_text("name:").click()
    assert sidebar_item(page, "linear").inner_text() == "0.5 * (q - 3)"


def test_a_subgraph_opens_in_place_and_on_its_own(page, serve, convert):
    body = model_of([helper.make_node("Neg", ["x"], ["z"], "inner")], outputs=[("z", [1])]).graph
    loop = helper.make_node("Scan", ["x"], ["y"], "scan", body=body)
    open_model(page, serve(convert(model_of([loop], [("x", [1])], [("y", [1])]))))
    page.locator(".node-item", has_text="Expand Graph").click()
    drawn(page)
    node(page, "inner").click()
    assert "inner" in sidebar_item(page, "name").inner_text()
    page.locator(".node-item", has_text="Show Graph").click()
    by_id(page, "node-name-scan").wait_for(state="detached")
    drawn(page)
    assert page.locator(".graph-node").count() == 1


@pytest.mark.parametrize(
    ("file", "old", "new", "hook"),
    [("browser.js", "_openContext", "_enter", "_openContext"), ("view.js", "_sidebar", "_pane", "_sidebar")],
)
@pytest.mark.slow
def test_a_missing_hook_is_named(serve, page, cnn_pzkm, file, old, new, hook):
    source = (assets.netron_folder() / file).read_text("utf-8").replace(old, new)
    page.route(f"**/{file}", lambda route: route.fulfill(body=source, content_type="text/javascript"))
    page.goto(serve(cnn_pzkm))
    page.locator("body.alert #message").wait_for()
    assert f"has no '{hook}'" in page.locator("#message-text").inner_text()
