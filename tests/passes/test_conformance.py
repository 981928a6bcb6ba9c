"""The pipeline against ONNX's own expected outputs, and against ONNX Runtime on random graphs."""

import copy
import random

import pytest
from conformance import gives_expected, node_feeds
from models import node_cases
from onnx.reference import ReferenceEvaluator
from random_graphs import random_model, session
from rewriting import assert_same_outputs, assert_true_shapes, rewritten

from pzkm._core.guard import guarded
from pzkm.passes._catalog import DEFAULT

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.slow
@pytest.mark.parametrize("constant_inputs", [False, True])
def test_node_test_models(constant_inputs):
    wrong, confirmed = [], 0
    for case in node_cases():
        model = copy.deepcopy(case.model)
        feeds = node_feeds(case, model, constants=slice(None if constant_inputs else 0))
        result = rewritten(model)
        if result.graph.node == model.graph.node:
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
    with guarded(None, force=True):
        session(rewritten(model, "to_float16"))
