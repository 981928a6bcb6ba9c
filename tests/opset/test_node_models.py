"""Each of ONNX's node test models is converted rightly or refused.

By default two cases of each operator are tried. Set PZKM_ALL_NODE_CASES=1 for all, which takes a minute.
"""

import copy
import os
from collections import defaultdict

import onnx
import pytest
from conformance import gives_expected, node_feeds
from models import node_cases
from onnx.reference import ReferenceEvaluator
from random_graphs import session

from pzkm._graph.document import Document, all_tensors
from pzkm._graph.opset import OpsetError, with_opset

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
NEWEST = onnx.defs.onnx_opset_version()


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def chosen_cases(turn):
    """Leave out the cases that are function bodies, which the others expand to anyway."""
    by_operator = defaultdict(list)
    for case in node_cases():
        if "_expanded" not in case.name:
            by_operator[case.model.graph.node[0].op_type].append(case)
    for cases in by_operator.values():
        yield from cases if os.environ.get("PZKM_ALL_NODE_CASES") else (cases * 2)[turn % len(cases) :][:2]


# Most cases have a new opset, so the way up is tried from an old one.
@pytest.mark.parametrize(("route", "least"), [((13,), 50), ((17,), 35), ((11, NEWEST), 35)], ids=str)
def test_right_or_refused(route, least):
    wrong, confirmed = [], 0
    for case in chosen_cases(route[0]):
        model = copy.deepcopy(case.model)
        feeds = node_feeds(case, model, constants=slice(1, None))
        doc = Document.from_proto(model)
        try:
            for version in route:
                doc = with_opset(doc, version)
        except OpsetError:
            continue
        for tensor in all_tensors(doc.proto):
            doc.materialize(tensor)
        if not is_valid(doc.proto) and is_valid(model):
            wrong.append(case.name)
        elif doc.proto.graph.node != model.graph.node:
            runtimes = (session, ReferenceEvaluator)
            if any(gives_expected(start, doc.proto, feeds, case) for start in runtimes):
                confirmed += 1
            elif any(gives_expected(start, model, feeds, case) for start in runtimes):
                wrong.append(case.name)
    assert not wrong
    assert confirmed > least
