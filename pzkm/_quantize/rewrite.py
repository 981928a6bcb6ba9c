"""From a plan to a quantized copy of the model. No large weight is read until the copy is saved or run."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pzkm._graph.document import Document
from pzkm._graph.index import Node, Value
from pzkm._quantize.draft import Draft
from pzkm._quantize.encodings import ENCODINGS, IntegerUses
from pzkm._quantize.placement import Placement, place
from pzkm._quantize.plan import UNTOUCHED, Candidates, Plan
from pzkm._quantize.products import DynamicProducts
from pzkm._quantize.qdq import StaticQuantizer
from pzkm._quantize.storage import Stored
from pzkm._quantize.weights import Use, Weight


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


def _integer_uses(candidates: Candidates, plan: Plan) -> dict[Node, tuple[Weight, Use]]:
    """Return the nodes that the plan makes products of 8-bit integers. A product of two weights is none."""
    weights = {use.node for weight in candidates.weights for use in weight.uses if use.slot == 0}
    return {
        use.node: (weight, use)
        for weight, precision in plan.items()
        for use in weight.uses
        if precision.integer
        and not ENCODINGS[precision.storage].quantizes_activations
        and candidates.can_be_integer(weight, use)
        and use.node not in weights
    }


def placement_for(candidates: Candidates, plan: Plan, can_round: Callable[[Value], bool]) -> Placement:
    if candidates.activations != "static":
        return Placement()
    return place(candidates.index, _integer_uses(candidates, plan), candidates.excluded, candidates.pinned, can_round)


def rewrite(candidates: Candidates, plan: Plan) -> Result:
    draft = Draft(candidates.doc, candidates.index)
    placement = placement_for(candidates, plan, candidates.calibration.__contains__)
    static, is_static = StaticQuantizer(draft, placement, candidates.calibration), candidates.activations == "static"
    integer = _integer_uses(candidates, plan)
    if is_static:
        integer = {node: pair for node, pair in integer.items() if node in placement.readers}
    integer_nodes = {*integer, *placement.readers}
    static.round_activations()

    stored: dict[Weight, Stored] = {}
    for weight, precision in plan.items():
        if precision == UNTOUCHED:
            continue
        encoding = candidates.encoding(weight, precision)
        uses = [use for use in weight.uses if use.node in integer]
        least = static.least_scales(weight, uses) if is_static else 0.0
        if codes := encoding.write(draft, IntegerUses(uses, least)):
            stored[weight] = codes
        if encoding.integer and encoding.quantizes_activations:
            integer_nodes.update(use.node for use in weight.uses)

    products = static if is_static else DynamicProducts(draft)
    for weight, use in (integer[node] for node in draft.nodes if node in integer):
        products.rewrite(weight, use, stored[weight])
    return Result(draft.finish(), plan, integer_nodes, placement)
