"""The element types, and what each is called in PzkM, ONNX and numpy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

MAX_ELEMENTS = 2**63 - 1


class Element(NamedTuple):
    name: str  # numpy's or ml_dtypes', but for "string"
    pzkm: int  # its DataType in pzkm.fbs
    onnx: int  # its TensorProto.DataType
    bits: int  # 0 for strings
    field: str  # ONNX's typed field for it
    code: str  # the `struct` letter for what one entry of that field stands for

    @property
    def is_float(self) -> bool:
        return "float" in self.name or "complex" in self.name

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def in_numpy(self) -> bool:
        """Whether numpy has the type itself. The others need an import of ml_dtypes."""
        return self.bits >= 8 and not self.name.startswith(("bfloat", "float8"))

    def dtype(self) -> np.dtype[Any]:
        import numpy as np

        if self.in_numpy or not self.bits:
            return np.dtype(self.name if self.bits else object)
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, self.name)
        return np.dtype(scalar)

    def nbytes(self, count: int) -> int:
        return (count * self.bits + 7) // 8


ALL = (
    Element("float32", 9, 1, 32, "float_data", "f"),
    Element("uint8", 5, 2, 8, "int32_data", "B"),
    Element("int8", 4, 3, 8, "int32_data", "b"),
    Element("uint16", 7, 4, 16, "int32_data", "H"),
    Element("int16", 6, 5, 16, "int32_data", "h"),
    Element("int32", 0, 6, 32, "int32_data", "i"),
    Element("int64", 17, 7, 64, "int64_data", "q"),
    Element("string", 21, 8, 0, "string_data", ""),
    Element("bool", 1, 9, 8, "int32_data", "B"),
    Element("float16", 8, 10, 16, "int32_data", "H"),
    Element("float64", 19, 11, 64, "double_data", "d"),
    Element("uint32", 14, 12, 32, "uint64_data", "I"),
    Element("uint64", 18, 13, 64, "uint64_data", "Q"),
    Element("complex64", 22, 14, 64, "float_data", "f"),
    Element("complex128", 23, 15, 128, "double_data", "d"),
    Element("bfloat16", 20, 16, 16, "int32_data", "H"),
    Element("float8_e4m3fn", 24, 17, 8, "int32_data", "B"),
    Element("float8_e4m3fnuz", 25, 18, 8, "int32_data", "B"),
    Element("float8_e5m2", 26, 19, 8, "int32_data", "B"),
    Element("float8_e5m2fnuz", 27, 20, 8, "int32_data", "B"),
    Element("uint4", 3, 21, 4, "int32_data", "B"),
    Element("int4", 2, 22, 4, "int32_data", "B"),
    Element("float4_e2m1fn", 29, 23, 4, "int32_data", "B"),
    Element("float8_e8m0fnu", 28, 24, 8, "int32_data", "B"),
    Element("uint2", 30, 25, 2, "int32_data", "B"),
    Element("int2", 31, 26, 2, "int32_data", "B"),
    Element("float6_e2m3fn", 32, 27, 6, "int32_data", "B"),
    Element("float6_e3m2fn", 33, 28, 6, "int32_data", "B"),
)
BY_NAME = {element.name: element for element in ALL}
BY_ONNX = {element.onnx: element for element in ALL}
BY_PZKM = {element.pzkm: element for element in ALL} | {
    # The 2021 schema has no place for a scale, so its quantized types are plain integers.
    10: BY_NAME["int4"],  # QSYMMEINT4
    11: BY_NAME["int8"],  # QSYMMEINT8
    12: BY_NAME["uint4"],  # QASYMMEUINT4
    13: BY_NAME["uint8"],  # QASYMMEUINT8
    15: BY_NAME["int8"],  # CHAR
}


def count(dims: Iterable[object]) -> int | None:
    """Return the number of elements in a shape, or None if an axis is no size or the product overflows."""
    total = 1
    for dim in dims:
        if not isinstance(dim, int) or dim < 0:
            return None
        total = min(total * dim, MAX_ELEMENTS + 1)
    return total if total <= MAX_ELEMENTS else None
