"""A range of any kind of blob is that part of its bytes, and costs about that much reading."""

import numpy as np
import pytest
from models import model_of, saved, through, weights_only
from onnx import TensorProto, helper, numpy_helper

from pzkm._core.source import FileSource
from pzkm._edits.edit import edited
from pzkm._graph.document import load

VALUES = np.random.default_rng(0).integers(-8, 8, (1100, 1001)).astype(np.float32)


def from_npy(folder, array, dtype):
    np.save(folder / "w.npy", array)
    entry = {"op": "add_weight", "name": "w", "file": str(folder / "w.npy"), "dtype": dtype}
    return edited(load(model_of([helper.make_node("Relu", ["x"], ["y"])], [("x", [1])], [("y", [1])])), [entry])


def halved(folder):
    nodes, weights = [helper.make_node("MatMul", ["x", "w"], ["y"])], [numpy_helper.from_array(VALUES, "w")]
    source = saved(model_of(nodes, [("x", [1, 1100])], [("y", [1, 1001])], weights), folder / "m.onnx")
    return edited(load(source), [{"op": "run_pass", "name": "to_float16"}])


def varints(folder):
    tensor = TensorProto(
        name="w", data_type=TensorProto.INT16, dims=[400_000], int32_data=VALUES.astype(int).flat[:400_000]
    )
    return load(saved(model_of(initializers=[tensor]), folder / "m.onnx"))


KINDS = {
    "inline": lambda folder: load(saved(weights_only(w=VALUES), folder / "m.onnx")),
    "external": lambda folder: load(
        through(saved(weights_only(w=VALUES), folder / "m.onnx"), ".onnx", external_data=True)
    ),
    "varints": varints,
    "halved": halved,
    "npy as int4": lambda folder: from_npy(folder, VALUES, "int4"),
    "npy as float64": lambda folder: from_npy(folder, VALUES, "float64"),
    "npy in Fortran order": lambda folder: from_npy(folder, np.asfortranarray(VALUES), "float32"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_read_range(tmp_path, monkeypatch, kind):
    doc = KINDS[kind](tmp_path)
    blob = doc.reference(doc.proto.graph.initializer[0]).blob
    whole = bytes(blob.read())
    for offset, length in [(0, 1), (3, 0), (5, 300_001), (len(whole) - 7, 7), (len(whole) - 3, 100), (len(whole), 1)]:
        assert blob.read_range(offset, length) == whole[offset : offset + length]
    if "Fortran" not in kind:  # where a row is spread over all of the file
        lengths, read = [], FileSource.read
        monkeypatch.setattr(FileSource, "read", lambda self, at, size: lengths.append(size) or read(self, at, size))
        blob.read_range(len(whole) - 2000, 1000)
        assert 0 < sum(lengths) <= 2**18 + 10
