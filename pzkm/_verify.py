"""Everything that is wrong with a model file, from its bytes up to the sense of its graph."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from pzkm._core import arrays, elements, progress
from pzkm._core.blobs import Blob, Span
from pzkm._core.errors import PzkmError, PzkmWarning, printable
from pzkm._core.source import ModelLike, Source
from pzkm._format import header, reader, segments, values
from pzkm._format.bundle import BundleReader
from pzkm._format.contents import Contents, constants, dims_of, main_graph, name_order, runtime_ids
from pzkm._format.generation2021 import NoLoweringError
from pzkm._graph.finding import Finding
from pzkm.converters.bundles.member_file import Varints
from pzkm.converters.bundles.paths import MemberSource, as_bundle, open_file
from pzkm.converters.formats import ModelFile, read_source
from pzkm.converters.sniff import source_format
from pzkm.schema import records

#: The weights that have proved faultless: each one's identity, element type and count.
Sound = set[tuple[Hashable, int, int | None]]


def _layout_faults(source: Source, head: header.Header, model: records.PModel) -> Iterator[str]:
    """Check the parts of a sound PzkM file that no other reader depends on, so that no byte goes unchecked."""
    if list(model.name_index) not in ([], name_order(model.tensor_buffer)):
        yield "the name index is not in the order of the names"
    if (list(model.model_runtime_input_id), list(model.model_runtime_output_id)) != runtime_ids(main_graph(model)):
        yield "the lists of input and output ids disagree with the graph's declarations"
    if any(tensor.id != position for position, tensor in enumerate(model.tensor_buffer)):
        yield "the tensors' ids are not their positions"
    yield from _padding_faults(source, head, model)


def _padding_faults(source: Source, head: header.Header, model: records.PModel) -> Iterator[str]:
    at = head.flatbuffer_length
    for offset, length, *_ in (*sorted(set(model.segments)), (source.size, 0)):
        if any(chunk.strip(b"\0") for chunk in Span(source, at, max(offset - at, 0)).chunks()):
            yield f"the padding before byte {offset:,} is damaged: it is not zeros"
        at = max(at, offset + length)


def _check_weight(contents: Contents, what: str, tensor: records.Tensor, advance: progress.Advance) -> str | None:
    """Raise if the weight is damaged or misshapen; return a note if it is not finite."""
    assert tensor.weights is not None
    element, blob = elements.BY_PZKM.get(tensor.data_type), contents.blob(tensor.weights)
    if tensor.part is not None:  # its shape is that of the whole
        blob.verify()
        return None
    pieces = arrays.pieces(blob, element, dims_of(tensor.shape), what)
    if tensor.weights.encoding == records.Encoding.NONE:
        pieces = iter([values.array_of(tensor, values.reader_of(contents), what)])
    nan = infinite = 0
    for piece in pieces:
        if element and element.is_float and not np.isfinite(piece).all():
            nan, infinite = nan + np.isnan(piece).sum(), infinite + np.isinf(piece).sum()
        advance(piece.nbytes)
    counts = [f"{count:,} {kind}" for count, kind in ((nan, "NaN"), (infinite, "infinite")) if count]
    return f"{what} has {' and '.join(counts)} {'values' if nan + infinite > 1 else 'value'}" if counts else None


def _weight_findings(contents: Contents, unreadable: set[int], sound: Sound) -> Iterator[Finding | PzkmError]:
    unused = set(range(len(contents.blobs))) - unreadable
    with progress.task("Checking", sum(blob.size for blob in contents.blobs)) as advance:
        for what, tensor in constants(contents.model):
            key, index = None, tensor.weights.segment if tensor.weights else None
            if index is not None:
                if index in unreadable or index >= len(contents.blobs):
                    continue
                unused.discard(index)
                key = contents.blobs[index].identity, tensor.data_type, elements.count(dims_of(tensor.shape))
            try:
                if key not in sound and (note := _check_weight(contents, what, tensor, advance)):
                    yield Finding("note", note)
                elif key:
                    sound.add(key)
            except PzkmError as error:
                yield error
    yield from _damaged(contents.blobs[index] for index in sorted(unused))


def _damaged(blobs: Iterable[Blob]) -> Iterator[PzkmError]:
    for blob in {blob.identity: blob for blob in blobs}.values():
        try:
            blob.verify()
        except PzkmError as error:
            yield error


def _graph_findings(opened: ModelFile) -> Iterator[Finding]:
    from pzkm._graph.check.onnx_checker import check_fully
    from pzkm._graph.document import from_model_file

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PzkmWarning)
        document = from_model_file(opened)
    yield from (Finding("note", str(item.message)) for item in caught if item.category is PzkmWarning)
    yield from check_fully(document)


def _model_findings(source: Source, sound: Sound) -> Iterator[Finding | PzkmError]:
    faults, unreadable = [], set()
    has_graph = isinstance(source, MemberSource) and source.member.graph is not None
    if not has_graph and source_format(source) == "pzkm":
        head = reader.read_header(source)
        contents = reader.decode(source, head)
        opened, model = ModelFile(contents, "pzkm"), contents.model
        faults = list(reader.structure_faults(model, head, source.size))
        unreadable = {
            i for i, segment in enumerate(model.segments) if segments.bounds_fault(segment, head, source.size)
        }
        if not head.major:
            yield Finding("note", "a 2021 file has no checksums, so damaged weights cannot be noticed")
        yield from map(PzkmError, faults or (_layout_faults(source, head, model) if head.major else ()))
    else:
        opened = read_source(source)
        contents = opened.contents(read_weights=False)
    with opened:
        yield from _weight_findings(contents, unreadable, sound)
        if not faults:
            yield from _graph_findings(opened)


def _collected(found: Iterator[Finding | PzkmError]) -> Iterator[Finding]:
    """An error that ends the search is its last finding."""
    try:
        yield from (item if isinstance(item, Finding) else Finding("error", str(item)) for item in found)
    except PzkmError as error:
        yield Finding("note" if isinstance(error, NoLoweringError) else "error", str(error))


def _member_findings(source: MemberSource, sound: Sound) -> Iterator[Finding | PzkmError]:
    member = source.member
    if member.kind != records.MemberKind.FILE:
        yield from _collected(_model_findings(source, sound))
    # The weights are checked with their models, so what is left is what only unpacking reads.
    member.rest.verify()
    for piece in member.pieces:
        if piece.varint_type:
            Varints(piece, member.path).verify()


def _bundle_findings(bundle: BundleReader) -> Iterator[Finding | PzkmError]:
    yield from map(PzkmError, _padding_faults(bundle.source, bundle.head, bundle.root))
    sound: Sound = set()
    for path in bundle.records:
        source = MemberSource(bundle, path)
        for finding in _collected(_member_findings(source, sound)):
            message = finding.message.removeprefix(_prefix(source)).removeprefix(_prefix(bundle.source))
            yield replace(finding, message=f"{printable(path)}: {message}")
    yield from _damaged(bundle.spare_blobs())


def _findings(source: Source) -> Iterator[Finding | PzkmError]:
    bundle = as_bundle(source)
    yield from _bundle_findings(bundle) if bundle else _model_findings(source, set())


def _prefix(source: Source) -> str:
    return f"{printable(source.path)}: " if source.path else ""


def verify(path: ModelLike, *, strict: bool = False) -> list[Finding]:
    """Check the structure, checksums, weights and graph of a model file, or of all a bundle's members.

    Returns all that is found, and the file is sound if no finding is an error. With `strict`, so is whatever
    ONNX Runtime accepts against ONNX's specification. Only a file that cannot be opened raises.
    """
    with closing(open_file(path)) as source:
        # New objects, which hold on to no graph.
        findings = [
            Finding("error" if strict and item.kind else item.severity, item.message.removeprefix(_prefix(source)))
            for item in _collected(_findings(source))
        ]
    return list(dict.fromkeys(findings))
