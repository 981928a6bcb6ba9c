import itertools
import random

import numpy as np
import pytest
from browser import block, by_id, drawn, find, node, open_model, sidebar_item, tap_twice, with_viewer
from models import model_of
from onnx import helper, numpy_helper

import pzkm

BOTH = ["encoder/layer.0–11", "decoder/layer.0–8"]


def chain(names):
    """Each node adds the same weight of 100 elements to the result of the one before."""
    nodes = [helper.make_node("Add", [f"t{i}", "w"], [f"t{i + 1}"], name) for i, name in enumerate(names)]
    weight = numpy_helper.from_array(np.ones(100, np.float32), "w")
    return model_of(nodes, [("t0", [100])], [(f"t{len(nodes)}", [100])], [weight])


def layers(scope, count):
    return [f"/{scope}/layer.{i}/Add_{j}" for i in range(count) for j in range(50)]


@pytest.fixture
def scoped(page, serve, convert):
    open_model(page, serve(convert(chain([*layers("encoder", 12), "between", *layers("decoder", 9)]))))


def closed(page):
    return [item.get_attribute("aria-label") for item in page.locator(".block").all()]


def press(page, target):
    target.click()
    drawn(page)


def test_blocks_follow_name_scopes_and_open_and_close(page, scoped):
    assert closed(page) == BOTH
    assert by_id(page, "block-/encoder").text_content().count("×12") == 1
    assert by_id(page, "block-/encoder").locator(".node-argument-list").text_content() == "600 nodes, 100 parameters"
    assert page.locator(".edge-path").count() == 4
    press(page, block(page, "/encoder"))
    assert closed(page) == [f"layer.{i}" for i in range(12)] + BOTH[1:]
    block(page, "/decoder").scroll_into_view_if_needed()
    before = block(page, "/encoder/layer.10").bounding_box()
    press(page, block(page, "/encoder/layer.10"))
    assert block(page, "/encoder/layer.10").bounding_box()["y"] == pytest.approx(before["y"], abs=2)
    node(page, "/encoder/layer.10/Add_1").click()
    assert sidebar_item(page, "name").inner_text() == "/encoder/layer.10/Add_1"
    page.locator('[data-block="/encoder"]').press("Enter")
    drawn(page)
    assert closed(page) == BOTH
    page.keyboard.press("Space")
    drawn(page)
    assert node(page, "/encoder/layer.10/Add_1").count() == 1


def test_a_block_counts_packed_weights_as_info_does(page, serve, convert):
    model = chain(layers("encoder", 12) + layers("decoder", 9))
    arrays = {"packed": np.zeros((20, 2, 8), "u1"), "rows": np.zeros((5, 8), "u1"), "scales": np.ones(40, "f")}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    options = {"domain": "com.microsoft", "bits": 4, "block_size": 16}
    model.graph.node[1].CopyFrom(
        helper.make_node("MatMulNBits", ["t1", "packed", "scales"], ["t2"], "/encoder/layer.0/a", K=30, N=20, **options)
    )
    model.graph.node[2].CopyFrom(
        helper.make_node("GatherBlockQuantized", ["rows", "t2", "scales"], ["t3"], "/encoder/layer.0/b", **options)
    )
    open_model(page, serve(path := convert(model)))
    assert pzkm.info(path)["parameters"] == 100 + 30 * 20 + 5 * 16
    assert "50 nodes, 780 parameters" in by_id(page, "block-/encoder/layer.0").text_content()


def test_find_reaches_nodes_values_and_weights_inside_closed_blocks(page, scoped):
    find(page, "/decoder/layer.7/Add_33").dblclick()
    assert sidebar_item(page, "name").inner_text() == "/decoder/layer.7/Add_33"
    box = page.locator(".graph-node.select").bounding_box()
    assert 0 < box["y"] < page.viewport_size["height"]
    find(page, '"t123"').dblclick()
    assert "/encoder/layer.2/Add_22" in sidebar_item(page, "from").inner_text()
    assert BOTH[1] in closed(page)  # it was opened only for the first search
    find(page, '"w"').last.dblclick()
    assert sidebar_item(page, "shape").inner_text() == "100"
    assert by_id(page, "node-name-/decoder/layer.8/Add_49").locator(".node-argument.select").count() == 1


def test_an_edge_between_blocks_lists_the_nodes_that_it_really_joins(page, scoped):
    node(page, "between").click()
    sidebar_item(page, "C").get_by_text("name:").click()
    assert "/decoder/layer.0/Add_0" in sidebar_item(page, "to").inner_text()
    sidebar_item(page, "to").get_by_text("node:").click()
    by_id(page, "node-name-/decoder/layer.0/Add_0").wait_for()


def test_a_small_graph_starts_flat_and_the_toggle_switches_either_way(page, serve, convert):
    open_model(page, serve(convert(chain([f"n{i}" for i in range(58)]))))
    toggle = page.get_by_role("button", name="Blocks")
    assert (page.locator(".graph-node").count(), toggle.get_attribute("aria-pressed")) == (58, "false")
    press(page, toggle)
    assert (len(closed(page)), toggle.get_attribute("aria-pressed")) == (12, "true")
    open_model(page, serve(convert(chain([f"n{i}" for i in range(59)]), "larger.pzkm")))
    assert closed(page)[0] == "nodes 1–4"
    press(page, toggle)
    assert (closed(page), page.locator(".graph-node").count()) == ([], 59)


def test_a_long_run_between_scopes_is_a_block_too(page, serve, convert):
    open_model(page, serve(convert(chain([*layers("a", 1), *[""] * 30, *layers("b", 1)]))))
    assert closed(page) == ["a/layer.0", "Add … Add", "b/layer.0"]


def test_a_double_click_opens_a_block_and_leaves_it_open(page, scoped):
    box = block(page, "/encoder").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 10)
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        drawn(page)
    assert len(closed(page)) == 13


def test_a_double_tap_opens_a_block_and_leaves_it_open(page, scoped):
    tap_twice(page, block(page, "/encoder"), lambda: drawn(page))
    assert len(closed(page)) == 13


@pytest.mark.slow
def test_50000_nodes_without_scopes_fall_into_runs(page, serve, convert):
    open_model(page, serve(convert(chain([f"n{i}" for i in range(50_000)]))))
    assert closed(page)[:2] == ["nodes 1–4166", "nodes 4167–8333"]
    results = find(page, "")
    assert results.last.inner_text() == "148,001 more. Type to narrow the search."
    page.locator("#search").fill('"n43210"')
    results.dblclick()
    assert sidebar_item(page, "name").inner_text() == "n43210"
    assert page.locator(".graph-node").count() < 200
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    press(page, page.get_by_role("button", name="Blocks"))
    assert "50,000 nodes" in questions[0] and page.locator(".graph-node").count() < 200


@pytest.mark.slow
def test_a_great_many_inputs_and_outputs_open_a_run_at_a_time(page, serve, convert):
    model = chain([*layers("a", 11), *layers("b", 11), "last"])
    for index, layer in enumerate(model.graph.node[:-1]):
        layer.input[1] = f"x{index}"
        model.graph.input.add(name=f"x{index}")
        model.graph.output.add(name=layer.output[0])
    open_model(page, serve(convert(model)))
    assert closed(page) == ["xN", "a/layer.0–10", "b/layer.0–10", "tN"]
    find(page, '"x700"').dblclick()
    sidebar_item(page, "from").get_by_text("name:").click()
    by_id(page, "input-name-x700").wait_for()
    assert page.locator(".graph-input").count() < 50


@pytest.mark.slow
def test_blocks_that_are_all_joined_keep_their_order_and_every_edge(page, serve, convert):
    model = chain([*layers("net", 40), *layers("tail", 10)])
    for index, layer in enumerate(model.graph.node[:2000]):
        layer.op_type = f"Op{index // 50}"  # no two layers are alike
        layer.input.extend(f"t{earlier}" for earlier in range(50, index, 50) if index % 50 == 0)
    open_model(page, serve(convert(model)))
    press(page, block(page, "/net"))
    assert page.locator('.edge-path[d]:not([d*="NaN"])').count() == 40 * 39 // 2 + 3
    tops = [block(page, f"/net/layer.{i}").bounding_box()["y"] for i in (0, 1, 20, 39)]
    assert tops == sorted(set(tops))


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["vertical", "horizontal"])
def test_open_blocks_enclose_their_contents_and_nothing_overlaps(page, serve, convert, direction):
    rng = random.Random(direction)
    model = chain([f"/a{i // 60}/b{i // 20 if i % 17 else 0}/c{i // 5}/n{i}" for i in range(180)])
    for index, layer in enumerate(model.graph.node):
        # Shortcuts, sources and dead ends; the scopes above make cycles between blocks.
        layer.input[0] = rng.choice([f"t{index}"] * 6 + [f"t{rng.randint(0, index)}", "w"])
        layer.input[1] = rng.choice(["w"] * 5 + [f"t{rng.randint(0, index)}"])
    open_model(page, serve(convert(model)))
    script = f"""viewer.view.options.direction = '{direction}';
        const drawings = [];
        for (let index = 0; index < 180; index += 23) {{
            await viewer.reveal(viewer.view.activeTarget.nodes[index]);
            const {{ target }} = viewer.view;
            drawings.push([...target.nodes].map(([key, {{ label: {{ x, y, width, height }} }}]) =>
                [key, target.parent(key), [x - width / 2, y - height / 2], [x + width / 2, y + height / 2]]));
        }}
        return drawings;"""
    for drawing in with_viewer(page, script):
        boxes = {key: np.array(corners) for key, _, *corners in drawing}
        assert sum(key.startswith("block:") for key in boxes) >= 2
        for key, parent, *_ in drawing:
            assert not parent or ((boxes[parent][0] < boxes[key][0]) & (boxes[key][1] < boxes[parent][1])).all()
        for (one, parent, *_), (other, its_parent, *_) in itertools.combinations(drawing, 2):
            apart = (boxes[one][1] <= boxes[other][0]) | (boxes[other][1] <= boxes[one][0])
            assert parent != its_parent or apart.any()
    assert not page.locator('.edge-path[d*="NaN"], .edge-path:not([d])').count()


def test_unsorted_nodes_and_cycles_are_each_in_one_block(page, serve, convert):
    model = chain([*layers("a", 11), *layers("b", 11)][::-1])
    model.graph.node[0].input[0] = "t1100"
    model.graph.node.reverse()
    open_model(page, serve(convert(model)))
    sizes = "return [...viewer.view.target.nodes.values()].map(({ label }) => label.value.size ?? 0)"
    assert sorted(with_viewer(page, sizes)) == [0, 0, 550, 550]
