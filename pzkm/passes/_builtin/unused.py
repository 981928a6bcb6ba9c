"""Removing what does not contribute to the outputs: dead nodes, unused weights and unused functions."""

from __future__ import annotations

from pzkm.passes._engine.sweep import Rewrite, RewriteContext


def _remove_dead(work: RewriteContext) -> None:
    values = [value for scope in work.main.inward() for value in scope.values.values()]
    for value in values:
        if not value.defined and not value.used:
            work.undeclare(value)
    work.remove_unused(values)


def _remove_functions(work: RewriteContext) -> None:
    model = work.model
    # The index does not look into a graph that is an attribute's default, and it could call anything.
    if model.training_info or any(entry.HasField("g") for body in model.functions for entry in body.attribute_proto):
        return
    work.remove_functions(set(work.functions.values()) - work.called(work.main.nodes))


REMOVE_UNUSED = Rewrite(
    "Remove dead nodes, unused weights and unused functions.",
    before=_remove_dead,
    after=_remove_functions,
    needs_shapes=False,
)
