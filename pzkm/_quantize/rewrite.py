"""From a plan to a quantized copy of the model."""

from __future__ import annotations

from typing import NamedTuple

from pzkm._core import progress
from pzkm._graph.document import Document
from pzkm._graph.index import Node
from pzkm._quantize.draft import Draft
from pzkm._quantize.dynamic import DynamicProducts
from pzkm._quantize.encodings import IntegerUses
from pzkm._quantize.placement import Placement
from pzkm._quantize.plan import UNTOUCHED, Candidates, Plan
from pzkm._quantize.qdq import StaticQuantizer
from pzkm._quantize.storage import Stored
from pzkm._quantize.weights import Weight


class Result(NamedTuple):
    doc: Document
    plan: Plan
    #: The source's nodes that now take quantized activations.
    integer_nodes: set[Node]
    placement: Placement

    @property
    def nodes(self) -> set[Node]:
        """The source's nodes that compute otherwise than they did."""
        changed = (weight for weight, precision in self.plan.items() if precision != UNTOUCHED)
        return {use.node for weight in changed for use in weight.uses} | self.integer_nodes


def rewrite(candidates: Candidates, plan: Plan) -> Result:
    draft, integer = Draft(candidates.doc, candidates.index), candidates.integer_uses(plan)
    placement, static = Placement(), None
    if candidates.calibration:
        placement = candidates.calibration.place(integer)
        integer = {node: pair for node, pair in integer.items() if node in placement.readers}
        static = StaticQuantizer(draft, placement, candidates.calibration)
        static.round_activations()
    integer_nodes = {*integer, *placement.readers}

    stored: dict[Weight, Stored] = {}
    changed = {weight: precision for weight, precision in plan.items() if precision != UNTOUCHED}
    # Fitted weights are rounded here. The others wait until they are read.
    work = {w: candidates.size(w, UNTOUCHED) for w in changed if candidates.originals[w].covariance}
    with progress.task("Rounding", sum(work.values())) as advance:
        for weight, precision in changed.items():
            encoding = candidates.encoding(weight, precision)
            uses = [use for use in weight.uses if use.node in integer]
            least = static.least_scales(weight, uses) if static else 0.0
            if codes := encoding.write(draft, IntegerUses(uses, least, are_dynamic=not static)):
                stored[weight] = codes
            if encoding.integer and encoding.quantizes_activations:
                integer_nodes.update(use.node for use in weight.uses)
            advance(work.get(weight, 0))

    products = static or DynamicProducts(draft)
    for weight, use in (integer[node] for node in draft.nodes if node in integer):
        products.rewrite(weight, use, stored[weight])
    return Result(draft.finish(), plan, integer_nodes, placement)
