"""A Loop with no bound is not run on made-up inputs, where it could fill the memory."""

import pytest
from rewriting import parse

import pzkm
from pzkm._graph.document import Document
from pzkm._running.inputs import candidates

BODY = "<body = g (int64 i, bool go, float a) => (bool more, float b) { b = Add(a, a) more = Less(b, a) }>"


def test_no_inputs_are_made_up_for_a_loop_without_bounds():
    model = parse(f'(float x) => (float y) {{ y = Loop {BODY} ("", "", x) }}')
    with pytest.raises(pzkm.PzkmError, match="Loop node of 'y' has neither a trip count nor a condition"):
        pzkm.run(model)


@pytest.mark.parametrize("bounds", ['n, ""', '"", c'])
def test_either_bound_is_enough(bounds):
    model = parse(f"(float x, int64 n, bool c) => (float y) {{ y = Loop {BODY} ({bounds}, x) }}")
    assert set(next(candidates(Document.from_proto(model)))) == {"x", "n", "c"}
