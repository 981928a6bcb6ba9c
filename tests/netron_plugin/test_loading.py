"""Only the graph is fetched for drawing, and a weight when it is opened."""

import copy
import json
import struct

import numpy as np
import onnx
import pytest
from browser import by_id, drawn, evaluate, node, open_model, sidebar_item, tensor_text, unfold
from models import big_model, model_of, saved
from onnx import helper, numpy_helper

import pzkm
from pzkm._format import header
from pzkm.netron_plugin.export import build_site

WEIGHTS = {name: np.arange(4000, dtype=np.float32) % 7 + i for i, name in enumerate("ab")}
STATISTICS = ("min", "max", "mean", "std")
MODEL = model_of(
    [helper.make_node("Neg", [name], [f"{name}.out"], name) for name in WEIGHTS],
    initializers=[numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()],
)


def values(page, name, port="X"):
    node(page, name).click()
    return tensor_text(unfold(page, port))


def record_ranges(page):
    """Return a list that gets the (start, stop) of each request for the model."""
    ranges = []

    def note(request):
        if "model.pzkm" in request.url:
            first, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
            ranges.append((first, last + 1))

    page.on("request", note)
    return ranges


def graph_length(data):
    return header.parse(data[: header.MAX_HEADER_LENGTH], len(data)).flatbuffer_length


def pick(page, path):
    with page.expect_file_chooser() as chooser:
        page.locator("#open-file-button").click()
    chooser.value.set_files(path)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["plain.pzkm", "compressed.pzkm", "model.onnx", "model.json"])
def test_a_weight_is_fetched_once_when_it_is_opened(page, serve, convert, form):
    ranges = record_ranges(page)
    open_model(page, serve(convert(MODEL, form, compress=form.startswith("compressed"))))
    assert len(ranges) == 2 and max(ranges)[1] < 2000
    for _ in range(2):
        assert json.loads(values(page, "b")) == WEIGHTS["b"].tolist()
    ((start, stop),) = ranges[2:]
    assert stop - start < 8000 if form.startswith("compressed") else stop - start == 16000


@pytest.mark.slow
def test_a_compressed_weight_of_several_chunks_is_decoded_to_its_end(page, serve, convert):
    array = np.linspace(-3, 5, 600_001, dtype=np.float32)
    model = model_of(MODEL.graph.node[:1], initializers=[numpy_helper.from_array(array, "a")])
    open_model(page, serve(convert(model, compress=True)))
    by_id(page, "node-name-a").locator(".node-argument").click()
    shown = [float(sidebar_item(page, name).locator(".sidebar-item-value-line").inner_text()) for name in STATISTICS]
    assert shown == pytest.approx([getattr(array.astype(float), name)() for name in STATISTICS], rel=1e-9)


@pytest.mark.slow
def test_a_5_gib_onnx_model_is_drawn_from_its_graph_and_previewed(page, serve, tmp_path):
    ranges = record_ranges(page)
    open_model(page, serve(big_model(tmp_path / "big.onnx", 5, 1024)))
    page.locator(".graph-node", has_text="ReduceSum").last.locator(".node-item").click()
    note, _, start = tensor_text(unfold(page, "data")).split("\n", 2)
    assert note.startswith("The first 1000 values") and json.loads(start) == [5] + [0] * 999
    assert ranges[-1][0] > 2**32 and sum(stop - start for start, stop in ranges) < 10_000


@pytest.mark.slow
@pytest.mark.parametrize("way", ["picked", "served"])
def test_a_weight_5_gib_into_a_file_is_read(page, serve, convert, way):
    path = convert(MODEL)
    data, far = path.read_bytes(), 5 * 2**30
    graph = bytearray(data[header.LENGTH : graph_length(data)])
    struct.pack_into("<Q", graph, len(graph) - 32, far)  # the offset of the last segment
    with path.open("r+b") as file:
        file.write(header.pack(int.from_bytes(data[:4], "little"), graph, far + 16000) + graph)
        file.seek(far)
        file.write(data[-16000:])
    page.goto(serve(path if way == "served" else None))
    if way == "picked":
        pick(page, path)
        assert ".pzkm" in page.locator("#open-file-dialog").get_attribute("accept")
    drawn(page)
    assert json.loads(values(page, "b")) == WEIGHTS["b"].tolist()


def test_a_dropped_file_replaces_the_model_on_show(page, serve, cnn_pzkm, convert):
    open_model(page, serve(cnn_pzkm))
    data = list(convert(MODEL, "other.pzkm", compress=True).read_bytes())
    evaluate(
        page,
        f"""const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array({data})], 'known by content.bin'));
        document.body.dispatchEvent(new DragEvent('drop', {{ dataTransfer }}));""",
    )
    assert json.loads(values(page, "a")) == WEIGHTS["a"].tolist()


def test_a_built_site_works_under_any_path_without_range_and_opens_other_formats(page, host, convert, tmp_path):
    build_site(tmp_path / "a b" / "站点", convert(MODEL, compress=True))
    url = host(tmp_path) + "a b/站点/"
    open_model(page, url)
    assert json.loads(values(page, "b")) == WEIGHTS["b"].tolist()
    saved(MODEL, tmp_path / "stock.onnx")
    np.savez(tmp_path / "arrays.npz", **WEIGHTS)
    for name, format in {"stock.onnx": "ONNX v10", "arrays.npz": "NumPy", "model.pzkm": "PzkM v1.0"}.items():
        open_model(page, f"{url}index.html?url=../../{name}")
        page.locator("#sidebar-model-button").click()
        assert sidebar_item(page, "format").inner_text().startswith(format)


def test_a_patched_netron_opens_a_picked_file(page, host, patched_netron, convert):
    url = host(patched_netron)
    page.context.add_cookies([{"name": "consent", "value": "1", "url": url}])
    # As in a checkout, which sends no telemetry and does not expire.
    text = (patched_netron / "index.html").read_text("utf-8")
    for name, content in {"version": "0.0.0", "date": ""}.items():
        text = text.replace(f'<meta name="{name}"', f'<meta name="{name}" content="{content}"><meta name="old"')
    page.route(url, lambda route: route.fulfill(body=text, content_type="text/html"))
    page.goto(url)
    pick(page, convert(MODEL, compress=True))
    drawn(page)
    assert ".pmodelmeta" in page.locator("#open-file-dialog").get_attribute("accept")
    assert json.loads(values(page, "b")) == WEIGHTS["b"].tolist()


def test_a_damaged_weight_is_named_and_the_others_still_show(page, serve, convert):
    path = convert(MODEL)
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    open_model(page, serve(path))
    by_id(page, "node-name-b").locator(".node-argument").click()
    assert tensor_text(unfold(page, "value")).startswith("Cannot show tensor 'b': its checksum does not match")
    assert json.loads(values(page, "a")) == WEIGHTS["a"].tolist()


def test_a_picked_file_that_is_no_model_is_explained_and_the_picker_returns(page, serve, cnn_pzkm):
    contents = {
        "The file is truncated": cnn_pzkm.read_bytes()[:-5],
        "The file is empty": b"",
        "This is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
        "This is an HTML page": b"<!DOCTYPE html><html>",
    }
    page.goto(serve())
    for cause, content in contents.items():
        cnn_pzkm.write_bytes(content)
        pick(page, cnn_pzkm)
        page.locator("body.alert #message").wait_for()
        assert page.locator("#message-text").inner_text().startswith(f"cnn.pzkm: {cause}")
        page.locator("#message-button").click()


@pytest.mark.slow
def test_a_site_that_is_built_again_is_not_called_damaged(page, host, convert, cnn_pzkm, tmp_path):
    build_site(tmp_path / "site", convert(MODEL))
    open_model(page, host(tmp_path / "site"))
    assert json.loads(values(page, "a")) == WEIGHTS["a"].tolist()
    build_site(tmp_path / "site", cnn_pzkm)
    assert "has changed since it was opened. Reload" in values(page, "b")


@pytest.mark.slow
def test_a_picked_onnx_file_names_the_data_file_that_it_lacks(page, serve, tmp_path):
    path, data = tmp_path / "model.onnx", tmp_path / "model.onnx.data"
    onnx.save(copy.deepcopy(MODEL), path, save_as_external_data=True, location=data.name)
    page.goto(serve())
    pick(page, path)
    drawn(page)
    assert "'model.onnx.data', which is missing" in values(page, "a")
    by_id(page, "node-name-b").locator(".node-argument").click()
    page.locator(".histogram", has_text="model.onnx.data").wait_for()
    page.reload()
    pick(page, [data, path])
    drawn(page)
    assert json.loads(values(page, "a")) == WEIGHTS["a"].tolist()


@pytest.mark.slow
def test_weights_of_a_replaced_file_are_never_mixed_with_the_old_graph(page, convert, cnn_pzkm):
    path = convert(MODEL, "changing.pzkm")
    with pzkm.view(path, port=0, browser=False, block=False) as viewer:
        open_model(page, viewer.url)
        cnn_pzkm.replace(path)
        assert "has changed since it was opened" in values(page, "a")
        open_model(page, viewer.url)
    assert "Is it still running?" in values(page, "conv2", "W")


def test_open_works_after_a_url_and_says_what_to_do_with_a_json_dump(page, serve, cnn_pzkm, convert):
    def choose(path):
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("ControlOrMeta+o")
        chooser.value.set_files(path)

    open_model(page, f"{serve(cnn_pzkm)}?url=model.pzkm")
    choose(convert(MODEL, "other.pzkm"))
    assert json.loads(values(page, "a")) == WEIGHTS["a"].tolist()
    dump = convert(MODEL, "dump.json")
    dump.write_bytes(b"\xef\xbb\xbf" + dump.read_bytes())
    choose(dump)
    page.locator("#message-text", has_text="dump.json: This is a JSON dump").wait_for()
