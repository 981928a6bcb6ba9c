"""Everything that is wrong with a model file, from its bytes up to the sense of its graph."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator

import numpy as np

from pzkm._core import arrays, elements, progress
from pzkm._core.blobs import Span
from pzkm._core.errors import PzkmError, PzkmWarning, printable
from pzkm._core.source import ModelLike, Source, open_source
from pzkm._format import header, reader, segments, values
from pzkm._format.contents import Contents, constants, dims_of, main_graph, name_order, runtime_ids
from pzkm._format.generation2021 import NoLoweringError
from pzkm._graph.finding import Finding
from pzkm.converters.formats import ModelFile, open_any
from pzkm.converters.sniff import source_format
from pzkm.schema import records


def _layout_faults(source: Source, head: header.Header, model: records.PModel) -> Iterator[str]:
    """Check the parts of a sound PzkM file that no other reader depends on, so that no byte goes unchecked."""
    if list(model.name_index) not in ([], name_order(model.tensor_buffer)):
        yield "the name index is not in the order of the names"
    if (list(model.model_runtime_input_id), list(model.model_runtime_output_id)) != runtime_ids(main_graph(model)):
        yield "the lists of input and output ids disagree with the graph's declarations"
    if any(tensor.id != position for position, tensor in enumerate(model.tensor_buffer)):
        yield "the tensors' ids are not their positions"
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
    return f"{what} has {' and '.join(counts)} value{'s' * bool(nan + infinite > 1)}" if counts else None


def _weight_findings(contents: Contents, unreadable: set[int]) -> Iterator[Finding | PzkmError]:
    unused = set(range(len(contents.blobs))) - unreadable
    sound: set[Hashable] = set()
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
    for blob in {contents.blobs[index].identity: contents.blobs[index] for index in sorted(unused)}.values():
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


def _findings(source: Source) -> Iterator[Finding | PzkmError]:
    faults, unreadable = [], set()
    if source_format(source) == "pzkm":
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
        opened = open_any(source)
        contents = opened.contents(read_weights=False)
    with opened:
        yield from _weight_findings(contents, unreadable)
        if not faults:
            yield from _graph_findings(opened)


def verify(path: ModelLike, *, strict: bool = False) -> list[Finding]:
    """Check a model file's structure, checksums, weights and graph, and return all that is found.

    The file is sound if no finding is an error. With `strict`, so is whatever ONNX Runtime accepts against ONNX's
    specification. Only a file that cannot be opened raises.
    """
    found: list[Finding | PzkmError] = []
    source = open_source(path)
    try:
        found.extend(_findings(source))
    except PzkmError as error:
        found.append(Finding("note", str(error)) if isinstance(error, NoLoweringError) else error)
    finally:
        source.close()
    prefix = f"{printable(source.path or '')}: "
    findings = (item if isinstance(item, Finding) else Finding("error", str(item)) for item in found)
    # New objects, which hold on to no graph.
    results = (Finding("error" if strict and f.kind else f.severity, f.message.removeprefix(prefix)) for f in findings)
    return list(dict.fromkeys(results))
