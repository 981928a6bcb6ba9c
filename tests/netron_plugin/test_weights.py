"""A weight's sidebar: its histogram, its errors, and saving it."""

import ml_dtypes
import numpy as np
import pytest
from browser import by_id, evaluate, open_model, unfold
from models import model_of
from onnx import helper, numpy_helper

from pzkm._core import elements


@pytest.fixture
def show(page, serve, convert):
    def show(arrays, damage=None):
        nodes = [helper.make_node("Identity", [name], [f"{name}.out"], name) for name in arrays]
        weights = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        path = convert(model_of(nodes, initializers=weights))
        if damage:
            path.write_bytes(damage(path.read_bytes()))
        open_model(page, serve(path))

    return show


def open_weight(page, name):
    by_id(page, f"node-name-{name}").locator(".node-argument").click()


def test_the_histogram_counts_zeros_nans_and_outliers(page, show):
    values = np.linspace(-1, 1, 300_000)
    values[:5], values[-8:] = 0, [np.nan] * 3 + [np.inf, -np.inf, 40, 50, -60]
    arrays = {"f32": np.float32(values), "bf16": values.astype(ml_dtypes.bfloat16), "nan": np.float32([np.nan] * 2)}
    show(arrays | {"int4": np.array([-8, 0, 0, 7, 1], ml_dtypes.int4), "complex": np.complex64([3 + 4j, 0])})
    expected = {"f32": [5, 3, 2, 3], "bf16": [5, 3, 2, 3], "nan": [0, 2, 0, 0], "int4": [2, 0, 0, 0]}
    bars = {}
    for name, counts in (expected | {"complex": [1, 0, 0, 0]}).items():
        open_weight(page, name)
        page.locator(".histogram-counts").wait_for()
        assert [int(item.text_content()) for item in page.locator(".histogram-counts b").all()] == counts
        bars[name] = [item.text_content() for item in page.locator(".histogram rect").all()]
        assert page.locator(".histogram-outliers").count() == counts[-1]
    assert sum(int(bar.split()[0].replace(",", "")) for bar in bars["f32"]) == 300_000 - 5
    assert bars["int4"] == ["1 value from -8", "2 values from 0", "1 value from 1", "1 value from 7"]
    assert bars["complex"] == ["1 value from 0", "1 value from 5"]


def test_a_weights_error_is_wrapped_so_that_its_cause_is_in_sight(page, show):
    name = "long" * 20
    show({name: np.ones(4000, np.float32)}, damage=lambda data: data[:-1] + b"\xff")
    open_weight(page, name)
    page.locator(".histogram", has_text="checksum does not match").wait_for()
    unfold(page, "value").locator("pre", has_text="checksum does not match").wait_for()
    overflows = "[...document.querySelectorAll('pre, .histogram')].map((box) => box.scrollWidth > box.clientWidth)"
    assert evaluate(page, overflows) == [False, False]


@pytest.mark.slow
def test_a_weight_of_every_type_is_saved_with_its_values(page, show):
    dtypes = {element.name: element.dtype() for element in elements.BY_ONNX.values() if element.bits}
    arrays = {name: np.array([[1, 0.5], [2 if "int2" not in name else 1, 1]]).astype(d) for name, d in dtypes.items()}
    arrays |= {name: arrays[name] * (1 - 2j) for name in ("complex64", "complex128")}
    arrays["string"] = np.array(["", "权重 𝄞"], object)
    show(arrays)
    for name, array in arrays.items():
        open_weight(page, name)
        with page.expect_download() as download:
            unfold(page, "value").locator("pre .sidebar-item-value-button").click()
        found = np.load(download.value.path())
        assert found.tolist() == array.astype(found.dtype).tolist() and found.shape == array.shape, name
        assert found.dtype == array.dtype or "complex" not in name
