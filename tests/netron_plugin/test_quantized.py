"""The results of quantize, in Chromium."""

import numpy as np
import pytest
from browser import by_id, open_model, sidebar_item
from models import model_of
from onnx import helper, numpy_helper

import pzkm


@pytest.mark.slow
def test_a_quantized_weight_shows_its_scales(page, serve, tmp_path):
    table = numpy_helper.from_array(np.outer(np.arange(1, 33), np.full(32, 127)).astype(np.float32), "table")
    ids = helper.make_tensor_value_info("ids", 7, [1])
    model = model_of([helper.make_node("Gather", ["table", "ids"], ["y"], "embed")], [ids], [("y", [1, 32])], [table])
    pzkm.quantize(model, tmp_path / "small.pzkm", measure=False)
    open_model(page, serve(tmp_path / "small.pzkm"))
    by_id(page, "node-name-embed").locator(".node-argument").click()
    assert sidebar_item(page, "linear").inner_text().endswith("31: 32 * q")
