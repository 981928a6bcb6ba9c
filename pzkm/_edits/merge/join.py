"""One model of several that have been made to fit."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from pzkm._core.errors import PzkmError
from pzkm._edits.merge import reconcile
from pzkm._edits.merge.plan import MergePlan, PartPort
from pzkm._graph.check import check
from pzkm._graph.document import Document
from pzkm._graph.finding import new_findings, summed_up
from pzkm._graph.index import Value
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.names import Names
from pzkm._graph.protos import keep_only
from pzkm.passes._pipeline import run_passes

_CONTENTS = ("node", "initializer", "sparse_initializer", "input", "value_info", "quantization_annotation")


def joined(plan: MergePlan) -> tuple[Document, dict[PartPort, str]]:
    """Return the merged model, checked, and the names that its inputs and outputs have."""
    reconcile.fit_ports(plan)
    public = reconcile.separate_tensors(plan)
    reconcile.separate_nodes(plan.order)
    doc = _side_by_side(plan)
    graph = MutableGraph(doc.proto)
    _wire(graph, plan, public)
    graph.sort_nodes([graph.main])
    graph.commit()
    found = [each for each in check(doc) if each.severity == "error" or each.kind == "attribute"]
    for part in plan.parts:
        found = found and new_findings(check(part.original), found, part.renamed)
    if found:
        raise PzkmError(f"the models do not work together: {summed_up(found)}")
    return run_passes(doc, ["merge_equal_weights"]), public


def _side_by_side(plan: MergePlan) -> Document:
    """Return all the graphs in one, as yet unconnected and without outputs."""
    versions = reconcile.imports(plan.order)
    functions = reconcile.gather_functions(plan.order)
    first, *others = (part.graph.model for part in plan.order)
    model = copy.deepcopy(first)
    for other in others:
        for field in _CONTENTS:
            getattr(model.graph, field).extend(getattr(other.graph, field))
        model.training_info.extend(other.training_info)
        model.configuration.extend(entry for entry in other.configuration if entry not in model.configuration)
        model.ir_version = max(model.ir_version, other.ir_version)
        _add_notes(model, other)
        _add_notes(model.graph, other.graph)
    del model.graph.output[:], model.functions[:], model.opset_import[:]
    model.functions.extend(functions)
    model.opset_import.extend(helper.make_opsetid(*item) for item in versions.items())
    doc = plan.order[0].doc.with_proto(model)
    for part in plan.order[1:]:
        doc.share_weights(part.doc)
    doc.path, doc.compressed = None, all(part.doc.compressed for part in plan.parts)
    doc.external_data = any(part.doc.external_data for part in plan.parts)
    return doc


def _add_notes(holder: ModelProto | GraphProto, other: ModelProto | GraphProto) -> None:
    """Where two models give one key different values, the later one's gets a number."""
    if other.doc_string not in holder.doc_string:
        holder.doc_string = f"{holder.doc_string}\n{other.doc_string}".lstrip("\n")
    present = {entry.key: entry.value for entry in holder.metadata_props}
    keys = Names(lambda key: key in present or any(entry.key == key for entry in other.metadata_props))
    for entry in other.metadata_props:
        if present.get(entry.key) != entry.value:
            key = keys.fresh(entry.key) if entry.key in present else entry.key
            holder.metadata_props.add(key=key, value=entry.value)


def _wire(graph: MutableGraph, plan: MergePlan, public: Mapping[PartPort, str]) -> None:
    main = graph.main

    def merged(port: PartPort) -> Value:
        return main.values[plan.origin(port).value.name]

    for port in plan.outputs:
        if (value := merged(port)).name != public[port]:  # it hands on an input that was connected
            graph.add_node(main, helper.make_node("Identity", [value.name], [public[port]]))
        if (value := main.values[public[port]]) not in main.outputs:
            graph.add_output(main, _declaration(port, value.name))
    for port, source in plan.feeds.items():
        old, new = main.values[port.value.name], merged(port)
        if not new.infos and not source.is_input:
            graph.declare(main, _declaration(source, new.name))
        for annotation in () if new.annotations else old.annotations[:1]:
            keys = [entry.key for entry in annotation.proto.quant_parameter_tensor_names]
            graph.annotate(new, dict(zip(keys, annotation.parameters, strict=True)))
        graph.redirect(old, new)
        graph.remove_weight(old)
        graph.remove_input(old)
    # What only the outputs that were not asked for need goes.
    ends = [port for part in plan.parts for port in (PartPort(part, name, False) for name in part.outputs)]
    graph.remove_unused([merged(port) for port in ends])


def _declaration(port: PartPort, name: str) -> ValueInfoProto:
    info = copy.deepcopy(next(each.proto for each in port.value.declarations if each.field == "output"))
    info.name = name
    return info


def order_inputs(doc: Document, names: list[str]) -> None:
    inputs, places = doc.proto.graph.input, {name: place for place, name in enumerate(names)}
    keep_only(inputs, sorted(inputs, key=lambda info: places.get(info.name, len(places))))
