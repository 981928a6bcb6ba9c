"""Running passes for a chosen opset. The model is converted first, so that they use what that opset has."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pzkm._core.errors import errors_in_file
from pzkm._graph.document import Document
from pzkm._graph.input_shapes import InputShapes
from pzkm._graph.opset import OpsetError, opset_of, with_opset
from pzkm.passes._pipeline import run_steps
from pzkm.passes._step import Outcome, Step, simple_step


def run_in_opset(doc: Document, steps: Sequence[Step], input_shapes: InputShapes | None, version: int) -> Outcome:
    """Return what `run_steps` does, for the model in that opset."""
    convert = simple_step("set_opset", "", partial(with_opset, version=version))
    # Simplifying may remove a node that the opset lacks, or turn an input that it needs fixed into a constant.
    simplifying = [step for step in steps[:1] if step.rewrites]
    with errors_in_file(doc.path):
        doc, prepared = run_steps(doc, simplifying, input_shapes) if input_shapes else (doc, [])
        try:
            doc, converted = convert.run(doc)
        except OpsetError:
            if prepared or not simplifying:
                raise
            doc, prepared = run_steps(doc, simplifying)
            doc, converted = convert.run(doc)
        doc, done = run_steps(doc, steps)
        # A user's pass may have chosen an opset of its own.
        doc, restored = convert.run(doc) if opset_of(doc.proto) != version else (doc, [])
    return doc, [*prepared, *converted, *done, *restored]
