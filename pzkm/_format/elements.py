"""The element types, and what each is called in PzkM, ONNX and numpy."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from pzkm.schema.records import DataType

if TYPE_CHECKING:
    import numpy as np

MAX_ELEMENTS = 2**63 - 1


class Element(NamedTuple):
    name: str  # numpy's or ml_dtypes', but for "string"
    pzkm: int
    onnx: int
    bits: int  # 0 for strings
    field: str  # ONNX's typed field for it
    code: str  # the `struct` letter for what one entry of that field stands for

    @property
    def is_float(self) -> bool:
        return "float" in self.name or "complex" in self.name

    @property
    def in_numpy(self) -> bool:
        """Whether numpy has the type itself. Importing ml_dtypes for the others takes half a second."""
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
    Element("float32", DataType.FP32, 1, 32, "float_data", "f"),
    Element("uint8", DataType.UINT8, 2, 8, "int32_data", "B"),
    Element("int8", DataType.INT8, 3, 8, "int32_data", "b"),
    Element("uint16", DataType.UINT16, 4, 16, "int32_data", "H"),
    Element("int16", DataType.INT16, 5, 16, "int32_data", "h"),
    Element("int32", DataType.INT32, 6, 32, "int32_data", "i"),
    Element("int64", DataType.INT64, 7, 64, "int64_data", "q"),
    Element("string", DataType.STRING, 8, 0, "string_data", ""),
    Element("bool", DataType.BOOL, 9, 8, "int32_data", "B"),
    Element("float16", DataType.FP16, 10, 16, "int32_data", "H"),
    Element("float64", DataType.FP64, 11, 64, "double_data", "d"),
    Element("uint32", DataType.UINT32, 12, 32, "uint64_data", "I"),
    Element("uint64", DataType.UINT64, 13, 64, "uint64_data", "Q"),
    Element("complex64", DataType.COMPLEX64, 14, 64, "float_data", "f"),
    Element("complex128", DataType.COMPLEX128, 15, 128, "double_data", "d"),
    Element("bfloat16", DataType.BF16, 16, 16, "int32_data", "H"),
    Element("float8_e4m3fn", DataType.FP8E4M3FN, 17, 8, "int32_data", "B"),
    Element("float8_e4m3fnuz", DataType.FP8E4M3FNUZ, 18, 8, "int32_data", "B"),
    Element("float8_e5m2", DataType.FP8E5M2, 19, 8, "int32_data", "B"),
    Element("float8_e5m2fnuz", DataType.FP8E5M2FNUZ, 20, 8, "int32_data", "B"),
    Element("uint4", DataType.UINT4, 21, 4, "int32_data", "B"),
    Element("int4", DataType.INT4, 22, 4, "int32_data", "B"),
    Element("float4_e2m1fn", DataType.FP4E2M1, 23, 4, "int32_data", "B"),
    Element("float8_e8m0fnu", DataType.FP8E8M0, 24, 8, "int32_data", "B"),
    Element("uint2", DataType.UINT2, 25, 2, "int32_data", "B"),
    Element("int2", DataType.INT2, 26, 2, "int32_data", "B"),
    Element("float6_e2m3fn", DataType.FP6E2M3, 27, 6, "int32_data", "B"),
    Element("float6_e3m2fn", DataType.FP6E3M2, 28, 6, "int32_data", "B"),
)
BY_NAME = {element.name: element for element in ALL}
BY_ONNX = {element.onnx: element for element in ALL}
BY_PZKM = {element.pzkm: element for element in ALL} | {
    # The 2021 schema has no place for a scale, so its quantized types are plain integers.
    DataType.QSYMMEINT4: BY_NAME["int4"],
    DataType.QSYMMEINT8: BY_NAME["int8"],
    DataType.QASYMMEUINT4: BY_NAME["uint4"],
    DataType.QASYMMEUINT8: BY_NAME["uint8"],
    DataType.CHAR: BY_NAME["int8"],
}


def count(dims: Iterable[object]) -> int | None:
    """Return the number of elements in a shape, or None if an axis is no size or the product overflows."""
    total = 1
    for dim in dims:
        if not isinstance(dim, int) or dim < 0:
            return None
        total = min(total * dim, MAX_ELEMENTS + 1)
    return total if total <= MAX_ELEMENTS else None
