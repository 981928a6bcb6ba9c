"""The JavaScript reader on files that are damaged, or malformed behind checksums that are right."""

import random
import struct
import zlib

import numpy as np
import pytest
from crafted import malformed_compact_files, packed, resealed
from models import model_of
from onnx import helper, numpy_helper

from pzkm.schema import records
from pzkm.schema.records import AttributeType, Codec, DataType

# Where the weights of a forged file start.
WEIGHTS_AT = 2**16


def forged(model, weights=b""):
    return packed(model, weights, WEIGHTS_AT if weights else 0)


def pmodel(tensors=(), layers=(), graph=None, **fields):
    graph = graph or records.Graph(initializer=range(len(tensors)))
    return records.PModel(tensor_buffer=tensors, layer_buffer=layers, graph=graph, format_version=1, **fields)


def weight(dims, name="w", **place):
    shape = records.TensorShape(dims=dims)
    return records.Tensor(name=name, data_type=DataType.UINT8, shape=shape, weights=records.Weights(**place))


def reader(tensor_id=0):
    return records.Layer(type="Identity", input_id=[records.Connect(tensor_id=tensor_id)])


def holder(**value):
    return records.Layer(type="Own", attrs=records.Attributes(buffer=[records.AttrMeta(key="a", **value)]))


def segment(offset=WEIGHTS_AT, stored=64, raw=None, codec=Codec.STORED, crc=0):
    return records.Segment(offset, stored, stored if raw is None else raw, codec, crc)


def nested(depth, width):
    graph = records.Graph()
    for _ in range(depth):
        graph = records.Graph(layer_buffer=[holder(type=AttributeType.GRAPH, g=graph)] * width)
    return pmodel(layers=graph.layer_buffer)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_version(data, major, minor):
    return resealed(data[:16] + struct.pack("<HH", major, minor) + data[20:])


@pytest.fixture
def show(describe, tmp_path):
    def show(*contents):
        paths = [tmp_path / f"{index}.pzkm" for index in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        return describe(*paths)

    return show


def test_a_file_that_cannot_be_opened_is_named_with_the_cause(show, cnn_pzkm):
    good = cnn_pzkm.read_bytes()
    name = struct.pack("<I", 4) + b"name"
    cases = [
        (good[:40], "truncated inside its header"),
        (good[:-1], f"truncated: it has {len(good) - 1} of {len(good)} bytes"),
        (good + b"\0", "1 bytes after its end"),
        (flipped(good, 9), "header is not valid"),
        (flipped(good, 25), "checksum of its header"),
        (flipped(good, 200), "checksum of its graph"),
        (with_version(good, 2, 0), "format version 2.0"),
        (b"some text that is long enough", "not a PzkM file"),
        (forged(pmodel(required_features=["holograms"])), "the feature 'holograms'"),
        (forged(pmodel(layers=[reader(7)])), "tensor 7, which does not exist"),
        (forged(pmodel([weight([1], segment=3)])), "segment 3, which does not exist"),
        (forged(pmodel(segments=[segment(offset=0)]), bytes(64)), "lies outside"),
        (forged(pmodel(segments=[segment(stored=2**63)]), bytes(64)), "lies outside"),
        (forged(pmodel(segments=[segment(stored=128), segment(WEIGHTS_AT + 64)]), bytes(128)), "overlap"),
        (resealed(forged(pmodel(author="name")).replace(name, b"\xff" * 4 + b"name")), "runs past the end"),
        (resealed(forged(pmodel())[:64].ljust(len(forged(pmodel())), b"\x7f")), "points outside"),
        (forged(nested(depth=60, width=1)), "nested more than 140 deep"),
        (forged(nested(depth=30, width=4)), "expand to far more"),
        (forged(pmodel(layers=[holder(buffer=bytes(2**20))] * 500)), "expand to far more"),
        *malformed_compact_files().values(),
    ]
    for index, ((_, cause), shown) in enumerate(zip(cases, show(*[data for data, _ in cases]), strict=True)):
        assert shown["error"].startswith(f"{index}.pzkm: ") and cause in shown["error"]


def test_a_newer_minor_version_opens(show, cnn_pzkm):
    assert show(with_version(cnn_pzkm.read_bytes(), 1, 7))[0]["format"] == "PzkM v1.7"


def deflated(data):
    return zlib.compress(data, wbits=-15)


def compressed(plane, length=2048, raw=2048, width=1):
    stored = struct.pack("<IBBxxI", length, width, 0, len(plane)) + plane
    table = [segment(stored=len(stored), raw=raw, codec=Codec.PLANES, crc=zlib.crc32(stored))]
    return forged(pmodel([weight([raw], segment=0)], [reader()], segments=table), stored)


def test_of_a_huge_compressed_weight_only_the_start_is_inflated(show):
    data = compressed(deflated(b"\7" * 2**20), length=2**20, raw=2**31)
    shown = show(data)[0]["graphs"][0]["nodes"][0]["inputs"][0]["value"][0]["initializer"]
    assert "The first 1000 values" in shown["values"] and shown["values"].count("7") == 1000


def sparse(dims, indices):
    tensor = records.Tensor(name="w", sparse=records.SparseTensor(weight([1], buffer=b"a"), indices, dims))
    return forged(pmodel([tensor], [reader()], records.Graph(sparse_initializer=[0])))


def test_a_weight_that_cannot_be_shown_is_named_and_the_graph_still_opens(show):
    def stored(**fields):
        return forged(pmodel([weight([64], segment=0)], [reader()], segments=[segment(**fields)]), bytes(64))

    cases = [
        (stored(crc=1), "its checksum does not match"),
        (stored(raw=2**20), "its stored length does not fit"),
        (stored(codec=9, crc=zlib.crc32(bytes(64))), "codec 9"),
        (forged(pmodel([weight([2**32 - 1] * 9, buffer=b"ab")], [reader()])), "2 bytes, which do not fit"),
        (forged(pmodel([weight([2**31, 0], buffer=b"ab")], [reader()])), "2 bytes, which do not fit"),
        (compressed(deflated(bytes(2**20))), "inflates past its stated size"),
        (compressed(deflated(bytes(2000))), "inflates to less"),
        (compressed(b"\xff" * 20), "not valid deflate"),
        (compressed(deflated(bytes(2048)), width=3), "invalid header"),
        (compressed(deflated(bytes(2048)), raw=2**29), "cut short"),
        (compressed(deflated(bytes(2048)), raw=1024), "does not fit the length"),
        (compressed(b"a", length=2**20, raw=2**20), "impossible size"),
        (sparse([2**40], weight([1], buffer=b"\0")), "too large"),
        (sparse([4], weight([2**31, 0])), "no indices"),
    ]
    for (_, cause), shown in zip(cases, show(*[data for data, _ in cases]), strict=True):
        values = shown["graphs"][0]["nodes"][0]["inputs"][0]["value"][0]["initializer"]["values"]
        assert values.startswith("error: Cannot show tensor 'w': ") and cause in values


def test_a_mutated_graph_opens_or_is_refused_by_a_check(show, convert):
    body = model_of([helper.make_node("Neg", ["w"], ["z"])], outputs=[("z", ["n"])]).graph
    nodes = [helper.make_node("If", ["x"], ["y"], then_branch=body, else_branch=body, pads=[1, 2], mode="a")]
    model = model_of(nodes, [("x", [1])], [("y", [1])], [numpy_helper.from_array(np.float32([1, 2]), "w")])
    good = convert(model).read_bytes()
    rng = random.Random(0)

    def mutated():
        data = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(64, len(data))] = rng.choice([0, 1, 4, 8, 127, 255, rng.randrange(256)])
        return resealed(data)

    shown = show(*[mutated() for _ in range(1500)])
    refused = [one for one in shown if "error" in one]
    assert 100 < len(refused) < 1400
    assert [one for one in refused if one.get("unexpected") or ".pzkm: " not in one["error"]] == []
