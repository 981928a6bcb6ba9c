"""Long attribute lists are read in bulk, and must mean what they mean to protobuf."""

import random
import warnings

import onnx
import pytest
from models import through

import pzkm
from pzkm.converters.onnx import walk
from pzkm.converters.onnx.protobuf import varint

NUMBERS = [0, 1, 64, 127, 128, 2**14, 2**35, 2**63 - 1, -1, -(2**63)]
ITEMS = {
    "ints": (7, lambda chance: b"\x40" + varint(chance.choice(NUMBERS))),
    "small ints": (7, lambda chance: b"\x40" + varint(chance.choice([0, 64]))),
    "floats": (6, lambda chance: b"\x3d" + chance.choice([b"====", bytes(4), b"\1\2\3\4"])),
    "strings": (8, lambda chance: field(9, chance.choice([b"", b"LEAF", b"BRANCH_LEQ", b"\xff"]))),
}
# What may interrupt a list.
INTRUDERS = [
    b"",
    b"\x40\x81\x00",
    b"\x42\x02\x01\x02",
    b"\x18\x40",
    b"\x4a\x03aJb",
    b"\x4a\x4a" + bytes(74),
    b"\x3d@@@@",
]


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def model_with(items, kind):
    attribute = field(1, b"a") + b"".join(items) + b"\xa0\x01" + bytes([kind])
    return b"\x08\x02" + field(7, field(1, field(5, attribute)))


@pytest.mark.parametrize("intruder", INTRUDERS, ids=lambda data: data[:4].hex())
@pytest.mark.parametrize("name", ITEMS)
def test_a_long_list_returns_as_protobuf_would_write_it(tmp_path, name, intruder):
    chance, (kind, item) = random.Random(name), ITEMS[name]
    items = [item(chance) for _ in range(20_000)]
    items.insert(random.Random(intruder).choice([1, 9000, 19_999]), intruder)
    (source := tmp_path / "m.onnx").write_bytes(data := model_with(items, kind))
    canonical = onnx.ModelProto.FromString(data).SerializeToString()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert through(source, ".pzkm", ".onnx").read_bytes() == canonical
    assert bool(caught) == (canonical != data)


def test_a_number_of_eleven_bytes_is_refused(tmp_path):
    (source := tmp_path / "m.onnx").write_bytes(model_with([b"\x40\1"] * 20_000 + [b"\x40" + b"\x81" * 10 + b"\1"], 7))
    with pytest.raises(pzkm.PzkmError, match="longer than ten bytes"):
        through(source, ".pzkm")


def test_a_list_is_not_searched_for_tensors(tmp_path, monkeypatch):
    searched, pieces = [], walk._pieces
    monkeypatch.setattr(walk, "_pieces", lambda span, *rest, **top: searched.append(span) or pieces(span, *rest, **top))
    (source := tmp_path / "m.onnx").write_bytes(model_with([b"\x40\1"] * 20_000, 7))
    through(source, ".pzkm")
    assert len(searched) == len(["model", "graph", "node"])
