"""From ONNX bytes to a skeleton, without reading a weight."""

from __future__ import annotations

from pzkm._core import elements
from pzkm._core.blobs import Blob, Span
from pzkm._core.errors import PzkmError, errors_in_file, printable, quoted, warn
from pzkm._core.links import LINK_KEY
from pzkm._core.source import Source
from pzkm.converters.onnx import varints
from pzkm.converters.onnx.data_files import DataFiles, data_files_beside
from pzkm.converters.onnx.external import External
from pzkm.converters.onnx.messages import ENTRY, MESSAGES, TENSOR, to_text
from pzkm.converters.onnx.protobuf import FIXED_WIDTHS, MAX_MESSAGE, Part, Values, damaged, signed, size_of, varint
from pzkm.converters.onnx.skeleton import PREFIX, Skeleton, Store
from pzkm.converters.onnx.walk import Piece, inline, rewrite_tensors
from pzkm.schema import records
from pzkm.schema.records import DataLocation, Encoding

_PAYLOADS = {rule.number: rule.name for rule in TENSOR.rules.values() if rule.packed or rule.name == "raw_data"}
# Takes a large field's place, length first, while the rest of its tensor is parsed.
_STAND_IN = b"\x08#values#"


class _Lifter:
    """Replaces a tensor's values by a reference to where they lie."""

    def __init__(self, store: Store, files: DataFiles) -> None:
        self._store, self._files = store, files
        self.rearranged = False

    def __call__(self, pieces: list[Piece], loadable: bool) -> list[Part]:
        large: list[tuple[str, Span]] = []
        rest = []
        for piece in pieces:
            if isinstance(piece, tuple) and piece[0] >> 3 in _PAYLOADS:
                large.append((_PAYLOADS[piece[0] >> 3], piece[1]))
                piece = varint(piece[0]) + _STAND_IN
            rest.append(inline(piece))
        data = b"".join(rest)
        if large or (b"location" in data and PREFIX not in data):
            tensor = TENSOR.read(data)
            self.rearranged |= "rearranged" in tensor
            if self._lift(tensor, large):
                return TENSOR.parts(tensor)
        return [inline(piece) for piece in pieces]

    def _lift(self, tensor: Values, large: list[tuple[str, Span]]) -> bool:
        what = f"tensor {quoted(tensor.get('name'))}"
        element = elements.BY_ONNX.get(tensor.get("onnx_data_type", 0))
        count = elements.count(map(signed, tensor.get("dims", ())))
        expected = element.nbytes(count) if element and element.bits and count is not None else None
        blob: Blob
        if not large:
            entries = [ENTRY.read(entry) for entry in tensor.get("external_data", ())]
            keys = {to_text(entry.get("key", b"")): to_text(entry.get("value", b"")) for entry in entries}
            if tensor.get("data_location") != DataLocation.EXTERNAL or "location" not in keys:
                return False
            field, blob, encoding = "raw_data", External(self._files, keys, expected, what), Encoding.EXTERNAL
        else:
            (field, blob), encoding = large[0], Encoding.RAW_DATA
            if field != "raw_data":
                encoding = Encoding.TYPED
                if "raw_data" in tensor or not element or field != element.field or element.bits == 6:
                    return False
                if field in varints.FIELD_CODES:
                    if expected is None or expected > 8 * blob.size:
                        return False
                    blob = varints.Decoded(blob, element, expected, what)
                elif blob.size % FIXED_WIDTHS[TENSOR.rules[field].wire]:
                    raise damaged("a list of numbers is cut off")
        # Values that come in several runs, or that a later field overrides, stay where they are.
        if tensor.get(field, b"") != (_STAND_IN[1:] if large else b"") or len(large) > 1:
            return False
        tensor.pop(field, None)
        self._store.refer(tensor, blob, encoding)
        return True


def scan(source: Source, store: Store, files: DataFiles) -> Skeleton:
    """Return the skeleton of a serialized model whose external data, if any, is in `files`."""
    lifter = _Lifter(store, files)
    parts = rewrite_tensors(source, lifter)
    if files.locations:
        store.files.append(files)
        files.pin()
    if size_of(parts) > MAX_MESSAGE:
        raise PzkmError("the graph is larger than 2 GiB even without its weights")
    return Skeleton(b"".join(parts), store, None, lifter.rearranged)  # type: ignore[arg-type]


def read(source: Source, binary: Source | None = None) -> Skeleton:
    """Return the skeleton of an ONNX file. If that is text, `binary` is what it was parsed into."""
    with errors_in_file(source):
        store, files = Store(), data_files_beside(source)
        store.files.append(source)
        skeleton = scan(binary or source, store, files)._replace(path=source.path)
        fields = MESSAGES[records.PModel].read(skeleton.data)
        if "graph" not in fields:
            raise damaged("it has no graph, so it is truncated or another kind of file")
        # Protobuf does not mark its end, and the operator sets come just after the graph.
        if "opset_import" not in fields and fields.get("ir_version", 0) >= 3:
            warn(f"{printable(source.path or 'the model')} names no operator set, so it may be truncated")
        if files.locations and any(LINK_KEY in item for item in fields.get("metadata_props", ())):
            from pzkm.converters.onnx import link

            return skeleton._replace(data=link.follow(fields, files) or skeleton.data)
        return skeleton
