"""The formats in which a weight can be stored: one class for each, from the smallest to the largest."""

from pzkm._quantize.encodings.base import Encoding, IntegerUses, Original, Storage
from pzkm._quantize.encodings.float16 import Float16
from pzkm._quantize.encodings.int4 import Int4
from pzkm._quantize.encodings.int8 import Int8

ENCODINGS: dict[Storage, type[Encoding]] = {kind.name: kind for kind in (Int4, Int8, Float16)}

__all__ = ["ENCODINGS", "Encoding", "IntegerUses", "Original", "Storage"]
