"""A diff and a heat map in Chromium, on a built site and in exported pictures."""

from xml.etree import ElementTree

import pytest
from browser import block, by_id, drawn, evaluate, node, open_model, sidebar_item
from models import ROOT, model_of, saved, small_cnn
from onnx import helper
from surgery import parse

from pzkm.netron_plugin.export import build_site

MARKUP = '<b class="injected">'


def texts(locator):
    return [item.text_content() for item in locator.all()]


def badges(page, id):
    return texts(by_id(page, id).locator(".result"))


def choose(page, text):
    page.locator(".results-rows button", has_text=text).first.click()
    drawn(page)


def test_a_diff_on_a_built_site_marks_nodes_and_ports_and_shows_before_and_after(page, host, tmp_path):
    first, model = small_cnn(), small_cnn()
    first.graph.node[-1].name = MARKUP
    model.graph.node[3].attribute[1].ints[:] = [1, 1]
    model.graph.node[-1].CopyFrom(helper.make_node("Sigmoid", ["relu2_out"], ["scores"], "sigmoid"))
    model.graph.output.add(name="scores")
    model.graph.output.add(name="fc_out")
    del model.graph.output[0]
    model.producer_name = "other"
    build_site(tmp_path / "site", saved(first, tmp_path / "a.onnx"), diff=saved(model, tmp_path / "b.onnx"))
    open_model(page, host(tmp_path / "site"))
    assert page.title() == "a.onnx → b.onnx"
    assert texts(page.locator("#results .legend text")) == ["+ added", "− removed", "≠ changed"]
    marks = [badges(page, f"node-name-{name}") for name in ("sigmoid", MARKUP, "pool1", "conv1")]
    assert marks == [["+ added"], ["− removed"], ["≠ changed"], []]
    assert page.locator(".edge-path-removed").count() == 2
    choose(page, "pool1")
    assert texts(page.locator(".result-detail span")) == ["before", "[2, 2]", "after", "[1, 1]"]
    choose(page, "Softmax")
    assert sidebar_item(page, "name").inner_text() == MARKUP and not page.locator(".injected").count()
    choose(page, "metadata")
    assert texts(page.locator(".result-after span")) == ["after", "other"]


def test_a_diff_marks_calls_and_ports_and_names_tensors_and_values(page, serve, convert):
    def model(name, size, factor, operator, alpha):
        text = f"""(float[{size}] x) => (float[{size}] y) <float[{size}] m> {{
            {factor}
            [scale] m = Mul(x, k)
            [call] c = local.Step(m)
            [soften] y = local.Soft(c)
        }}
        <domain: "local", opset_import: ["" : 20]> Step (p) => (q) {{ [inner] q = {operator}(p) }}
        <domain: "local", opset_import: ["" : 20]> Soft <a: float = {alpha}> (p) => (q) {{
            q = Elu<alpha: float = @a>(p)
        }}"""
        return convert(parse(text), name)

    computed = "two = Constant<value = float {2}>() [neg] k = Neg(two)"
    first = model("a.pzkm", 3, computed, "Abs", 1.0)
    page.set_viewport_size({"width": 1280, "height": 400})
    open_model(page, serve(first, diff=model("b.pzkm", 4, "k = Constant<value = float {-2}>()", "Exp", 2.0)))

    def details():
        return [part.inner_text().split("\n") for part in page.locator(".result-detail").all()]

    assert [badges(page, f"node-name-{name}") for name in ("call", "soften")] == [["≠1"], ["≠ changed"]]
    by_id(page, "input-name-x").locator(".result").click()
    assert details() == [["type", "before", "float32[3]", "after", "float32[4]"]]
    choose(page, "scale")
    assert ["tensor m type", "before", "float32[3]", "after", "float32[4]"] in details()
    assert ["before", "float32[] 2.0", "after", "float32[] -2.0"] in [detail[1:5] for detail in details()]
    node(page, "call").click()
    assert texts(page.locator(".result-line span")) == ["changed inside", "inner"]
    page.locator(".results-rows button").last.click()
    drawn(page)
    assert evaluate(page, "document.body.getBoundingClientRect().top + document.body.scrollTop") == 0
    assert page.locator("#results").bounding_box()["y"] == 0


@pytest.fixture
def heat_map(page, serve, convert):
    names = [f"/net/layer.{i}/n{j}" for i in range(4) for j in range(20)]
    nodes = [helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"], name) for i, name in enumerate(names)]
    rows = [{"name": name, "macs": 1000, "seconds": 0.921 if i == 45 else 0.001} for i, name in enumerate(names)]
    model = convert(model_of(nodes, [("t0", [1])], [("t80", [1])]))
    open_model(page, serve(model, report={"macs": 80_000, "nodes": rows}))


def test_a_heat_map_has_totals_on_blocks_and_rows_that_lead_to_their_nodes(page, heat_map):
    assert badges(page, "block-/net") == ["1 s · 100%"]
    page.locator(".results-rows button").first.click()
    drawn(page)
    assert sidebar_item(page, "name").inner_text() == "/net/layer.2/n5"
    box = node(page, "/net/layer.2/n5").bounding_box()
    assert 322 < box["x"] < 776 and 0 < box["y"] < 900  # between the panel and the sidebar
    assert by_id(page, "node-name-/net/layer.2/n5").locator(".result-heat-4").text_content() == "921 ms · 92%"
    assert by_id(page, "block-/net/layer.0").locator(".result-heat-1").text_content() == "20 ms · 2%"
    page.get_by_role("button", name="Multiply-adds").click()
    drawn(page)
    assert badges(page, "block-/net/layer.0") == ["20K · 25%"]
    page.get_by_label("Filter the list").press_sequentially("layer.3 n19x")
    page.keyboard.press("Backspace")
    assert texts(page.locator(".results-label")) == ["/net/layer.3/n19"]


@pytest.mark.slow
def test_colours_and_badges_are_no_healthier_and_no_worse_than_the_result(page, serve):
    def show(model, report):
        old = ROOT / "tests" / "golden" / "1.1" / "reports"
        open_model(page, serve(old / f"{model}.onnx", report=old / f"{report}.json"))
        page.locator("#blocks-button").click()
        drawn(page)

    def styled(style):
        return texts(page.locator(f"#canvas .result-{style}"))

    show("model", "compare_nan")
    assert styled("heat-4") == ["first inf"] and texts(page.locator(".results-label"))[0] == "square"
    page.get_by_role("button", name="Error", exact=True).click()
    drawn(page)
    assert styled("heat-4") == ["first inf"] and styled("heat-3")
    show("model", "compare")
    assert len(styled("heat-0")) == page.locator("#canvas .result").count() > 0
    show("fragile", "profile_uncounted")
    assert styled("unknown") == ["not counted"] and not any("%" in text for text in texts(page.locator(".result")))


@pytest.mark.slow
def test_exported_pictures_keep_the_colours_and_have_the_legend(page, heat_map):
    block(page, "/net").click()
    drawn(page)
    with page.expect_download() as download:
        page.keyboard.press("ControlOrMeta+Alt+e")
    picture = ElementTree.parse(download.value.path()).getroot()

    def styles(name):
        return [next(iter(item)).get("style") for item in picture.iter() if name in item.get("class", "").split()]

    assert len(styles("result-heat-4")) == 3  # the legend, the hot layer and the frame's heading
    assert all("fill: rgb(118, 18, 12)" in style for style in styles("result-heat-4"))
    assert "fill: rgb(47, 102, 112)" in styles("block-frame")[0]
    assert "Multiply-adds: 80 k." in "".join(picture.itertext())
    assert not page.locator("#canvas .legend").count()
    with page.expect_download() as download:
        page.keyboard.press("ControlOrMeta+Shift+e")
    assert download.value.path().read_bytes().startswith(b"\x89PNG")


def test_a_row_and_find_reach_into_the_branches_of_an_if(page, serve, convert):
    def model(operator):
        branches = {
            f"{side}_branch": model_of([helper.make_node(op, ["x"], ["z"], side)], outputs=[("z", [1])]).graph
            for side, op in (("then", operator), ("else", "Abs"))
        }
        return model_of([helper.make_node("If", ["c"], ["y"], "if", **branches)], [("x", [1]), ("c", [])], [("y", [1])])

    open_model(page, serve(convert(model("Neg"), "a.pzkm"), diff=convert(model("Relu"))))
    assert badges(page, "node-name-if") == ["≠1"]
    choose(page, "then")
    assert badges(page, "node-name-then") == ["≠ changed"] and sidebar_item(page, "name").inner_text() == "then"
    page.keyboard.press("ControlOrMeta+f")
    page.locator("#search").fill('"z"')
    assert page.locator(".sidebar-find-content li").count() == 2
    page.locator("#search").fill("abs")
    page.locator(".sidebar-find-content li").dblclick()
    by_id(page, "node-name-else").wait_for()
    drawn(page)
    assert sidebar_item(page, "name").inner_text() == "else"
    assert "select" in by_id(page, "node-name-else").get_attribute("class")
