"""What `--compress` does to a model: which lists are packed, which weights stored once, and how each is encoded."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cache
from typing import NamedTuple, TypeVar

from pzkm._core import elements
from pzkm._core.blobs import SMALL, Blob
from pzkm._format import header, packed, planes
from pzkm._format.codecs import CODECS, Filter, Method, codec_for
from pzkm._format.contents import all_attributes, constants, dims_of
from pzkm._format.transposed import Matrix, find_transposes
from pzkm.schema import records
from pzkm.schema.records import AttributeType

Holder = TypeVar("Holder", records.AttrMeta, records.Weights)

# Shorter lists do not pay for the headers of their chunks.
_LEAST_BYTES = 256
# Format 1.0 is kept, for the sake of its readers, unless 1.1 saves this share of the raw size.
_LEAST_SAVING = 0.002


class PackedList(NamedTuple):
    record: records.AttrMeta | records.Weights  # a copy of the holder, with `packed` in place of the list
    expanded: int
    saving: int


def _packed(holder: Holder, field: str, plain_size: int, result: tuple[records.Packed, int]) -> PackedList:
    record = copy(holder)
    setattr(record, field, ())
    record.packed, expanded = result
    return PackedList(record, expanded, plain_size - packed.stored_size(record.packed) - 32)


def _strings_size(texts: Sequence[str]) -> int:
    return 4 * len(texts) + sum(len(text) + 6 for text in set(texts))


def _integer_width(tensor: records.Tensor) -> int:
    """Return the bytes per element of a tensor of whole-byte integers or booleans, and 0 for any other."""
    element = elements.BY_PZKM.get(tensor.data_type)
    return element.bits // 8 if element and not element.is_float else 0


def _lists(model: records.PModel) -> Iterator[tuple[object, PackedList]]:
    """Yield each attribute or `Weights` that holds a long list, and its packed form."""
    pack_numbers, pack_buffer = cache(packed.pack_numbers), cache(packed.pack_buffer)
    for item in all_attributes(model):
        if item.type == AttributeType.INTS and 8 * len(item.ints) >= _LEAST_BYTES:
            data = array("q", item.ints).tobytes()
            yield item, _packed(item, "ints", len(data), pack_numbers(data, 8, is_float=False))
        elif item.type == AttributeType.FLOATS and len(item.floats) >= _LEAST_BYTES:
            yield item, _packed(item, "floats", len(item.floats), pack_numbers(item.floats, 4, is_float=True))
        elif item.type == AttributeType.STRINGS and (size := _strings_size(item.strings)) >= _LEAST_BYTES:
            yield item, _packed(item, "strings", size, packed.pack_strings(item.strings))
    for _, tensor in constants(model):
        weights, width = tensor.weights, _integer_width(tensor)
        assert weights is not None
        if width and _LEAST_BYTES <= len(weights.buffer) < SMALL:
            yield weights, _packed(weights, "buffer", len(weights.buffer), pack_buffer(weights.buffer, width))
        elif weights.string_data and (size := _strings_size(weights.string_data)) >= _LEAST_BYTES:
            yield weights, _packed(weights, "string_data", size, packed.pack_strings(weights.string_data))


def _matrix(tensor: records.Tensor, size: int) -> Matrix | None:
    """Return the shape of a tensor of `size` bytes, if it has two axes longer than 1 and whole-byte elements."""
    element = elements.BY_PZKM.get(tensor.data_type)
    dims = [dim for dim in dims_of(tensor.shape) if dim != 1]
    if element is None or element.bits < 8 or len(dims) != 2 or element.nbytes(elements.count(dims) or 0) != size:
        return None
    return Matrix(int(dims[0] or 0), int(dims[1] or 0), element.bits // 8) if size else None


class Compression:
    """The plan for one file. `first` gives, for each blob, the index of the first with the same bytes.

    `tensors` are the constants, each after the index of its blob, and `model` has the lists that may be packed.
    """

    def __init__(
        self,
        blobs: Sequence[Blob],
        first: Sequence[int],
        tensors: Iterable[tuple[int, records.Tensor]],
        model: records.PModel | None = None,
    ) -> None:
        #: By the index of a blob.
        self.methods: dict[int, Method] = {}
        matrices: dict[int, Matrix] = {}
        saving = 0.0
        for segment, tensor in tensors:
            if (index := first[segment]) in self.methods:
                continue
            element, width = elements.BY_PZKM.get(tensor.data_type), _integer_width(tensor)
            if width > 1 and blobs[index].size:
                start = blobs[index].read_range(0, min(blobs[index].size, planes.FILTER_TRIAL))
                self.methods[index], share = planes.best_for_integers(start, width)
                saving += share * blobs[index].size
            elif element and element.is_float and element.bits > 8:
                width = element.bits // (16 if "complex" in element.name else 8)
                self.methods[index] = Method(width, Filter.ROTATE)
            else:
                self.methods[index] = Method(repeats=width == 1)
            if matrix := _matrix(tensor, blobs[index].size):
                matrices[index] = matrix

        #: By the holder of each list.
        self.lists = {holder: result for holder, result in _lists(model) if result.saving > 0} if model else {}
        originals = find_transposes({index: (blobs[index], matrices[index]) for index in sorted(matrices)})
        saving += sum(result.saving for result in self.lists.values()) + sum(blobs[i].size for i in originals)
        if saving < max(_LEAST_SAVING * sum(blobs[index].size for index in set(first)), _LEAST_BYTES):
            self.lists, originals = {}, {}
            for index, method in self.methods.items():
                if CODECS[codec_for(method.filter)].feature:
                    self.methods[index] = method._replace(filter=Filter.NONE)

        #: For each blob, the index of the one that is stored for it.
        self.stored = [originals.get(index, index) for index in first]
        self.transposes = [
            records.Transpose(*matrices[originals[index]], segment)
            for segment, index in enumerate(first)
            if index in originals
        ]

    def method(self, index: int) -> Method:
        return self.methods.get(index, Method())

    def features(self) -> list[str]:
        used = {CODECS[codec_for(self.method(index).filter)].feature for index in self.stored}
        used |= {header.PACKED_LISTS} if self.lists else set()
        used |= {header.TRANSPOSED_SEGMENTS} if self.transposes else set()
        return [feature for feature in header.FEATURES if feature in used]
