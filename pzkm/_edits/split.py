"""Cutting a model into parts that run one after another."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnx import ModelProto, ValueInfoProto

from pzkm._core.atomic import check_local, publish_set, writing
from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, option, warn
from pzkm._core.guard import guarded
from pzkm._core.locks import publishing, scratch_folder
from pzkm._core.parallel import collector_paused
from pzkm._core.source import ModelLike
from pzkm._edits.extract import Cutter, names_of
from pzkm._edits.split_plan import SplitPlan
from pzkm._graph.document import Document, all_tensors, load
from pzkm._graph.mutable import MutableGraph
from pzkm._graph.types import describe, element_name, shape_of
from pzkm.converters.json.text import load_json

MANIFEST = "manifest.json"


def port_entry(info: ValueInfoProto) -> dict[str, Any]:
    kind = info.type
    dtype = element_name(kind.tensor_type.elem_type) if kind.HasField("tensor_type") else describe(kind)
    return {"name": info.name, "dtype": dtype, "shape": shape_of(kind)}


def _manifest(doc: Document, models: dict[str, ModelProto]) -> dict[str, Any]:
    graph = doc.proto.graph
    makers: dict[str, str] = {}
    readers: dict[str, list[str]] = {}
    parts = []
    for file, model in models.items():
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [info for info in model.graph.input if info.name not in weights]
        for info in inputs:
            readers.setdefault(info.name, []).append(file)
        parts.append(
            {
                "file": file,
                "nodes": len(model.graph.node),
                "weight_bytes": sum(map(doc.nbytes, all_tensors(model))),
                "inputs": [port_entry(info) | {"from": makers.get(info.name)} for info in inputs],
                "outputs": [
                    port_entry(info) | {"to": readers.setdefault(info.name, [])} for info in model.graph.output
                ],
            }
        )
        makers |= {info.name: file for info in model.graph.output}
    return {
        "kind": "split",
        "source": os.path.basename(doc.path or ""),
        "inputs": [port_entry(info) for info in graph.input if readers.get(info.name)],
        "outputs": [port_entry(info) for info in graph.output],
        "parts": parts,
    }


def listed_parts(folder: str) -> set[str] | None:
    """Return the names of the parts in the folder's manifest, or None if it has no manifest of a split."""
    try:
        return {part["file"] for part in load_json(os.path.join(folder, MANIFEST))["parts"]}
    except (PzkmError, KeyError, TypeError):
        return None


def _earlier_parts(folder: str) -> set[str]:
    """Return the files that an earlier split left in the folder."""
    path = os.path.join(folder, MANIFEST)
    if not os.path.lexists(path):
        return set()
    if (files := listed_parts(folder)) is None:
        raise file_error(path, "refusing to replace it: it is not from `pzkm split`; choose another folder")
    return {name for name in os.listdir(folder) if name.startswith("part-") and name.removesuffix(".data") in files}


def _write(doc: Document, models: dict[str, ModelProto], manifest: dict[str, Any], folder: str) -> None:
    """Write everything aside first, so that a failure leaves the folder as it was."""
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise file_error(folder, "cannot write here: it is not a folder")
    check_local(folder)
    is_new = not os.path.isdir(folder)
    with writing(folder):
        os.makedirs(folder, exist_ok=True)
        try:
            with publishing(os.path.join(folder, MANIFEST)), scratch_folder(folder) as aside:
                earlier = _earlier_parts(folder)
                for name in (*earlier, *models, *(f"{name}.data" for name in models)):
                    if doc.is_read_from(path := os.path.join(folder, name)):
                        raise file_error(
                            path, "refusing to replace the source with a part of it; choose another folder"
                        )
                for name, model in models.items():
                    doc.with_proto(model).save(os.path.join(aside, name))
                written = sorted(os.listdir(aside), reverse=True)  # a data file before the model that uses it
                with open(os.path.join(aside, MANIFEST), "w", encoding="ascii") as file:
                    file.write(json.dumps(manifest, indent=2) + "\n")
                publish_set(aside, folder, [MANIFEST, *written], sorted(earlier))
        finally:
            if is_new:
                with suppress(OSError):  # it is empty only after a failure
                    os.rmdir(folder)


def split(
    src: ModelLike,
    folder: StrPath,
    *,
    at: Sequence[str] | None = None,
    parts: int | None = None,
    compress: bool | None = None,
    external_data: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Cut `src` at the tensors `at`, or into `parts` of about equal weight size, and return the manifest.

    `folder` gets part-1, part-2... in the source's format and in running order, and manifest.json, which
    says what flows between them. Only the parts of an earlier split are removed from it. `compress` makes
    the parts PzkM files, and `external_data` ONNX files.
    """
    if compress and external_data:
        raise PzkmError(f"give either {option('compress', True)} or {option('external_data', True)}")
    names = names_of(at)
    if bool(names) == (parts is not None):
        raise PzkmError("give either the tensors to cut at or the number of parts")
    if parts is not None and (not isinstance(parts, int) or parts < 1):
        raise PzkmError("the number of parts must be a whole number from 1")
    with guarded(folder, force), load(src) as doc, errors_in_file(src):
        with collector_paused():
            index = MutableGraph(doc.proto)
            plan, cutter = SplitPlan(doc, index), Cutter(doc, index, warn)
            pieces = plan.models(plan.evenly(parts, cutter) if parts else plan.at(names), cutter)
        digits = len(str(len(pieces)))
        format = "pzkm" if compress else "onnx" if external_data else doc.format
        doc.compressed, doc.external_data = (
            doc.compressed if compress is None else compress,
            doc.external_data or external_data,
        )
        models = {f"part-{number:0{digits}}.{format}": model for number, model in enumerate(pieces, 1)}
        manifest = _manifest(doc, models)
        _write(doc, models, manifest, os.fspath(folder))
    return manifest
