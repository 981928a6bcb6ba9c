"""A pass as the pipeline sees it, whether it is built in or a user's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter

from pzkm._graph.document import Document
from pzkm._graph.size import count_nodes, model_bytes
from pzkm._running.feeds import Inputs
from pzkm.passes._engine.sweep import Rewrite, run_rewrites
from pzkm.passes._report import PassReport

Outcome = tuple[Document, list[PassReport]]


@dataclass(frozen=True)
class Step:
    name: str
    description: str
    #: May change the document that it is given.
    run: Callable[[Document], Outcome]
    #: For a user's pass, where it is written: "my_pass.py:12".
    place: str | None = None
    #: For a pass that measures the model, the same pass on the user's inputs.
    with_inputs: Callable[[Inputs], Step] | None = None
    #: For built-in rewrites, which run together, each by its name.
    rewrites: Mapping[str, Rewrite] | None = None


@dataclass(frozen=True)
class Group:
    """A name for steps that run in turn."""

    name: str
    description: str
    steps: tuple[Step, ...]


def rewriting_step(name: str, description: str, rewrites: Mapping[str, Rewrite]) -> Step:
    return Step(name, description, lambda doc: (doc, run_rewrites(doc, rewrites)), rewrites=rewrites)


def simple_step(name: str, description: str, change: Callable[[Document], Document]) -> Step:
    """Return a step that calls `change`, and measures the model before and after."""

    def run(doc: Document) -> Outcome:
        nodes, size, start = count_nodes(doc.proto), model_bytes(doc), perf_counter()
        doc = change(doc)
        seconds = perf_counter() - start
        return doc, [PassReport(name, nodes, count_nodes(doc.proto), size, model_bytes(doc), seconds)]

    return Step(name, description, run)
