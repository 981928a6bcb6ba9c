"""An output layer that is a transposed copy of the embedding."""

import numpy as np
import pytest
from rewriting import operators, parse, rewritten, simplified

import pzkm
from pzkm._graph.document import Document
from pzkm._graph.tied import with_tied_weights

TABLE = np.random.default_rng(0).normal(size=(100, 32)).astype(np.float32)


def language_model(head):
    text = "(int64[b,s] ids) => (float[b,s,100] y) {x = Gather(table, ids) y = MatMul(x, head)}"
    return parse(text, table=TABLE, head=np.ascontiguousarray(head))


def test_the_copy_goes():
    result = simplified(language_model(TABLE.T))
    assert [weight.name for weight in result.graph.initializer] == ["table"]
    assert operators(result) == "Transpose Gather MatMul"


@pytest.mark.parametrize("head", [TABLE.reshape(32, 100), np.where(np.arange(100) == 99, 0, TABLE.T)])
def test_a_weight_that_differs_stays(head):
    assert len(rewritten(language_model(head)).graph.initializer) == 2


def test_folding_everything_keeps_the_copy_and_otherwise_no_note_advises_it(tmp_path):
    source, path = language_model(TABLE.T), tmp_path / "out.onnx"
    assert not pzkm.optimize(source, path).total.notes
    assert pzkm.optimize(path, path, fold_all=True).total.nodes_after == 2


def test_the_source_stays_as_it_is():
    with Document.from_proto(language_model(TABLE.T)) as doc:
        tied = with_tied_weights(doc)
        assert (len(doc.proto.graph.initializer), len(tied.proto.graph.initializer)) == (2, 1)
        assert with_tied_weights(tied) is tied
