"""The pipeline against ONNX's own expected outputs, and against ONNX Runtime on random graphs."""

import contextlib
import copy
import random

import numpy as np
import onnx
import pytest
from models import node_cases
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from random_graphs import random_model, session
from rewriting import assert_same_outputs, assert_true_shapes, rewritten

from pzkm.passes._catalog import DEFAULT

pytestmark = pytest.mark.filterwarnings("ignore")


def plain(value):
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None else np.asarray(value)


def agrees(found, expected, case):
    if isinstance(expected, list):
        return len(found) == len(expected) and all(agrees(*pair, case) for pair in zip(found, expected, strict=True))
    if expected is None or expected.dtype == object:
        return np.array_equal(found, expected)
    return (found.dtype, found.shape) == (expected.dtype, expected.shape) and np.allclose(
        found.astype(float), expected.astype(float), case.rtol, max(case.atol, 1e-6), equal_nan=True
    )


def gives_expected(start, model, feeds, case):
    with contextlib.suppress(Exception):
        return agrees(start(model).run(None, feeds), plain(list(case.data_sets[0][1])), case)
    return False


@pytest.mark.slow
@pytest.mark.parametrize("constant_inputs", [False, True])
def test_node_test_models(constant_inputs):
    wrong, confirmed = [], 0
    for case in node_cases():
        model = copy.deepcopy(case.model)
        graph, model.ir_version = model.graph, max(model.ir_version, 4)
        feeds = {info.name: plain(value) for info, value in zip(graph.input, case.data_sets[0][0], strict=False)}
        for info in list(graph.input) if constant_inputs else ():
            if info.type.HasField("tensor_type"):
                graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
                graph.input.remove(info)
        result = rewritten(model)
        if result.graph.node == graph.node:
            continue
        # ONNX Runtime lacks the newest opsets and some types; the reference evaluator is slow.
        for start in (session, ReferenceEvaluator):
            if gives_expected(start, result, feeds, case):
                confirmed += 1
                break
            if gives_expected(start, model, feeds, case):
                wrong.append(case.name)
                break
    assert not wrong
    assert confirmed > (800 if constant_inputs else 250)


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs(seed):
    model, feeds = random_model(seed)
    assert_true_shapes(model, feeds)
    result = rewritten(model)
    assert_same_outputs(model, result, feeds, 1e-4)
    assert rewritten(result) == result
    assert_same_outputs(model, rewritten(model, *random.Random(seed).sample(list(DEFAULT), 4)), feeds, 1e-4)
    session(rewritten(model, "to_float16"))
