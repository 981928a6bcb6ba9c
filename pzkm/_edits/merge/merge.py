"""`pzkm.merge`: from files to a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack

from pzkm._core.errors import PzkmError, StrPath, option, warn
from pzkm._core.guard import guarded
from pzkm._core.parallel import collector_paused
from pzkm._core.reports import MergeReport
from pzkm._core.source import ModelLike
from pzkm._edits.extract import names_of
from pzkm._edits.merge.check import check_merge
from pzkm._edits.merge.destination import check_not_a_stage
from pzkm._edits.merge.join import joined, order_inputs
from pzkm._edits.merge.plan import MergePlan
from pzkm._edits.merge.reconcile import in_one_opset
from pzkm._edits.split import MANIFEST, port_entry
from pzkm._graph.document import Document, load
from pzkm._graph.opset import check_version, opset_of
from pzkm._running.check import Check
from pzkm._running.feeds import Inputs
from pzkm.converters.formats import check_target
from pzkm.converters.json.text import load_json


def merge(
    sources: Sequence[ModelLike],
    dst: StrPath,
    connect: Mapping[str, str] | Iterable[tuple[str, str]] | None = None,
    *,
    outputs: Sequence[str] | None = None,
    opset: int | None = None,
    check: bool = False,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    compress: bool | None = None,
    external_data: bool = False,
    timeout: float | None = None,
    tokenizer: StrPath | None = None,
    force: bool = False,
) -> MergeReport:
    """Join models, and return the `opset`, `inputs`, `outputs`, `connections`, `shared` inputs and `differences`.

        pzkm.merge(["preprocess.onnx", "model.onnx"], "whole.onnx", {"pixels": "image"})

    `connect` gives pairs of an output and the input that it feeds. Other inputs take an output of their own name,
    and what is left of them is shared by name, except each model's own state. The outputs are those that feed nothing,
    unless `outputs` names them. The models are converted to `opset`, by default the newest among them.

    `check` compares the result in ONNX Runtime with the models run one after another, on made-up inputs or on
    `inputs`. `inputs` and `tolerance` each imply `check`. `dst` is left as it was if anything fails, and it takes
    `force` to replace one that looks like another model to merge.
    """
    check_target(dst, compress=bool(compress), external_data=external_data)
    if not isinstance(sources, list | tuple) or len(sources) < 2:
        raise PzkmError("give a list of at least two models to merge")
    pairs = _pairs(connect)
    checker = Check(check, inputs, tolerance, timeout, tokenizer)
    if opset is not None:
        check_version(opset)
    with guarded(dst, force), checker.time_limit(), ExitStack() as stack:
        docs = [stack.enter_context(load(source)) for source in sources]
        first_inputs, first_outputs = _ports_before_split(docs)
        with collector_paused():
            plan = MergePlan(in_one_opset(docs, opset), pairs, names_of(outputs) or first_outputs, first_inputs)
            merged, public = joined(plan)
        order_inputs(merged, first_inputs)
        check_not_a_stage(dst, merged, pairs)
        if not plan.feeds:
            warn(f"nothing joins the models, so they lie side by side; use {option('connect')} to chain them")
        report, differences = check_merge(checker, plan, merged, public, checker.given_sets(merged, sources[0]))
        merged.save(dst, compress=compress, external_data=external_data)
    return {
        "kind": "merge",
        "opset": opset_of(merged.proto),
        "inputs": list(map(port_entry, merged.proto.graph.input)),
        "outputs": list(map(port_entry, merged.proto.graph.output)),
        "connections": [
            {"from": source.part.label, "output": source.name, "to": port.part.label, "input": port.name}
            for port, source in plan.feeds.items()
            if not source.is_input
        ],
        "shared": [
            {"input": public[port], "models": [each.part.label for each in (port, *others)]}
            for port, others in plan.shared().items()
        ],
        "differences": differences,
        "check": report,
    }


def _pairs(connect: Mapping[str, str] | Iterable[tuple[str, str]] | None) -> list[tuple[str, str]]:
    pairs = list(connect.items() if isinstance(connect, Mapping) else connect or ())
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(name, str) for name in pair)):
            raise PzkmError('give `connect` as {"output": "input"}, or as a list of such pairs')
    return [(output, input) for output, input in pairs]


def _ports_before_split(docs: Sequence[Document]) -> tuple[list[str], list[str]]:
    """If the models are all the parts of a split, return the original's inputs and outputs.

    Only the manifest knows their order, and that an output which feeds a later part was the original's too.
    """
    folder = os.path.dirname(docs[0].path or "")
    try:
        manifest = load_json(os.path.join(folder, MANIFEST))
        parts = {os.path.abspath(os.path.join(folder, part["file"])) for part in manifest["parts"]}
        inputs, outputs = ([entry["name"] for entry in manifest[side]] for side in ("inputs", "outputs"))
        made = {info.name for doc in docs for info in doc.proto.graph.output}
        if parts == {os.path.abspath(doc.path or "") for doc in docs} and made.issuperset(outputs):
            return inputs, outputs
    except (PzkmError, KeyError, TypeError):  # there is none, or it is another program's
        pass
    return [], []
