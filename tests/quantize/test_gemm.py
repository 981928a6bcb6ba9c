"""From opset 29, the left factor of a Gemm may have any rank."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from rewriting import parse

import pzkm


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs opset 29")
@pytest.mark.parametrize(("shape", "result"), [([64], [64]), ([64, 3], [3, 64]), ([2, 64, 3], [2, 3, 64])])
def test_the_left_factor_is_transposed_at_any_rank(tmp_path, shape, result):
    model = parse(f"(float{shape} x) => (float{result} y) {{ y = Gemm <transA = 1> (x, w) }}", 29, 14, w=(64, 64))
    pzkm.quantize(model, tmp_path / "q.onnx", activations="dynamic", measure=False)
    quantized = onnx.load(tmp_path / "q.onnx")
    onnx.checker.check_model(quantized, full_check=True)
    assert "Gemm" not in {node.op_type for node in quantized.graph.node}
    feeds = {"x": np.random.default_rng(0).random(shape, np.float32)}
    np.testing.assert_allclose(*(ReferenceEvaluator(m).run(None, feeds)[0] for m in (model, quantized)), rtol=0.02)
