"""Each limit of docs/limits.md, with files whose checksums are right, in a process with little memory."""

import json
import struct
import subprocess
import sys
import zlib

import pytest
from crafted import altered, malformed_compact_files, packed
from legacy import Legacy
from models import model_of, weights_only
from onnx import TensorProto, helper

import pzkm
from pzkm._format import header
from pzkm.converters.onnx.protobuf import varint
from pzkm.schema import records as r
from pzkm.schema.packer import Packer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

CAPPED = """
import json, os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import pzkm, onnx, pzkm._graph.check.onnx_checker

def everything(path):
    with pzkm.open(path) as model:
        [(dict(layer.attributes), layer.inputs) for layer in model.layers]
        [tensor.consumers for tensor in model.tensors]
        dict(model.weights)

def verify(path):
    for finding in pzkm.verify(path):
        if finding.severity == "error":
            raise pzkm.PzkmError(finding.message)

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
uses = {
    "open": everything,
    "verify": verify,
    "info": pzkm.info,
    "dump": lambda path: pzkm.dump(path, path + ".dump"),
    "convert": lambda path: pzkm.convert(path, path + (".pzkm" if path.endswith(".onnx") else ".onnx")),
}
for path in sys.argv[1:]:
    errors = {}
    for name, use in uses.items():
        try:
            use(path)
        except pzkm.PzkmError as error:
            errors[name] = str(error)
    print(json.dumps(errors), flush=True)
"""


def model(**fields):
    return packed(r.PModel(format_version=header.MAJOR, graph=fields.pop("graph", r.Graph()), **fields))


def nested(levels, copies):
    layer = r.Layer()
    for _ in range(levels):
        graph, attribute = r.Graph(layer_buffer=[layer]), r.AttrMeta("body", type=r.AttributeType.GRAPHS)
        attribute.graphs = [graph]
        layer = r.Layer(attrs=r.Attributes(buffer=[attribute] * copies))
    return [layer]


def segment(position=0, **changes):
    def change(records):
        records.segments[position] = records.segments[position]._replace(**changes)

    return lambda cnn: altered(cnn, change).read_bytes()


def changed(change):
    return lambda cnn: altered(cnn, change).read_bytes()


def compressed(raw_length, chunk):
    weights, shape = r.Weights(segment=0), r.TensorShape([raw_length])
    tensor = r.Tensor(0, "w", data_type=r.DataType.UINT8, shape=shape, weights=weights)
    place = r.Segment(4096, len(chunk), raw_length, r.Codec.PLANES, zlib.crc32(chunk))
    records = r.PModel(format_version=1, graph=r.Graph(initializer=[0]), tensor_buffer=[tensor], segments=[place])
    return packed(records, chunk, 4096)


def bomb(claimed):
    plane = zlib.compress(bytes(2**26), 9, -15)
    return compressed(claimed, struct.pack("<IBBHI", claimed, 1, 0, 0, len(plane)) + plane)


def field(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def deep_onnx():
    graph = b""
    for _ in range(3000):
        graph = field(1, field(5, field(6, graph)))
    return b"\x08\x08" + field(7, graph)


def onnx_tensor(**fields):
    return model_of(initializers=[TensorProto(name="w", data_type=1, **fields)]).SerializeToString()


def huge_sparse():
    values, indices = weights_only(w=[1.0], i=[0]).graph.initializer
    return model_of(sparse_initializer=[helper.make_sparse_tensor(values, indices, [2**40])]).SerializeToString()


def legacy(cnn, shape=(1, 2), wrong=0):
    old = Legacy()
    old.layer("FloorLayer", [old.input(shape) + wrong], shape)
    return old.save(cnn.with_name("old.pzkm")).read_bytes()


def deep_json(levels):
    kind = '{"sequence_type": {"elem_type": ' * levels + "{}" + "}}" * levels
    return b'{"tensor_buffer": [{"id": 0}], "graph": {"input": [{"tensor_id": 0, "type": %s}]}}' % kind.encode()


def one_layer_everywhere():
    """A long vector of layers whose offsets all lead to the same table."""
    layer = r.Layer(1, "name", "Neg", [r.Connect()], [r.Connect()])
    packer = Packer()
    position = packer.Layer(layer)
    packer.Layer = lambda layer: position
    return packed(r.PModel(format_version=1, graph=r.Graph(), layer_buffer=[layer] * 10**5), packer=packer)


def one_name_everywhere():
    layer = r.Layer(input_id=[r.Connect()] * 20_000)
    return model(tensor_buffer=[r.Tensor(0, "n" * 2**20)], layer_buffer=[layer])


ALL, VALUES = "open verify info dump convert", "open verify convert"
# The file, what the error says, and which uses must raise it. The others may succeed.
CASES = {
    "segment past the end.pzkm": (segment(offset=2**63), "outside the file", ALL),
    "segment inside the graph.pzkm": (segment(offset=64), "outside the file", ALL),
    "segment length claim.pzkm": (segment(raw_length=2**50), "impossible length", ALL),
    "unknown codec.pzkm": (segment(codec=9), "codec 9", ALL),
    "overlap.pzkm": (
        changed(lambda m: m.segments.append(m.segments[1]._replace(offset=m.segments[1].offset - 64))),
        "overlaps",
        "verify info dump convert",
    ),
    "no such segment.pzkm": (changed(lambda m: setattr(m.tensor_buffer[1].weights, "segment", 99)), "not exist", ALL),
    "dangling id.pzkm": (changed(lambda m: setattr(m.layer_buffer[0].input_id[0], "tensor_id", 99)), "id 99", ALL),
    "overflowing shape.pzkm": (
        changed(lambda m: setattr(m.tensor_buffer[1].shape, "dims", [2**32 - 1] * 3)),
        "overflows",
        "open verify",
    ),
    "exponential.pzkm": (lambda cnn: model(layer_buffer=nested(30, 8)), "expand", ALL),
    "deep.pzkm": (lambda cnn: model(layer_buffer=nested(40, 1)), "nested", ALL),
    "one layer everywhere.pzkm": (lambda cnn: one_layer_everywhere(), "overlap", "verify info dump convert"),
    "one name everywhere.pzkm": (lambda cnn: one_name_everywhere(), "far too large", "verify convert"),
    "chunk inflates too far.pzkm": (lambda cnn: bomb(2**20), "stated size", VALUES),
    "chunk claims too much.pzkm": (lambda cnn: bomb(2**26), "impossible length", VALUES),
    "2021 truncated.pzkm": (lambda cnn: legacy(cnn)[:-40], "truncated", ALL),
    "2021 dangling id.pzkm": (lambda cnn: legacy(cnn, wrong=50), "id 50", ALL),
    "2021 overflowing shape.pzkm": (lambda cnn: legacy(cnn, [2**32 - 1] * 4), "impossible shape", "verify convert"),
    "deep.onnx": (lambda cnn: deep_onnx(), "nested", ALL),
    "length claim.onnx": (lambda cnn: b"\x08\x08\x3a" + varint(2**60), "truncated", ALL),
    "shape claim.onnx": (lambda cnn: onnx_tensor(dims=[2**40], raw_data=bytes(4)), "call for", "open verify"),
    "external claim.onnx": (
        lambda cnn: onnx_tensor(
            dims=[2**40], data_location=1, external_data=[{"key": "location", "value": "deep.onnx"}]
        ),
        "truncated",
        VALUES,
    ),
    "sparse claim.onnx": (lambda cnn: huge_sparse(), "1 GiB", "open"),
    "brackets.json": (lambda cnn: b"[" * 100_000, "nested", ALL),
    "deep.json": (lambda cnn: deep_json(80), "nested", ALL),
    "long number.json": (lambda cnn: b'{"format_version": %s}' % (b"9" * 100_000), "digits", ALL),
}
CASES |= {
    f"{name}.pzkm": (lambda cnn, data=data: data, cause, ALL)
    for name, (data, cause) in malformed_compact_files().items()
}


def test_malformed_files_fail_quickly_and_in_little_memory(cnn_pzkm):
    sound, paths = cnn_pzkm.read_bytes(), [cnn_pzkm.with_name(name) for name in CASES]
    for path, (make, _, _) in zip(paths, CASES.values(), strict=True):
        cnn_pzkm.write_bytes(sound)
        path.write_bytes(make(cnn_pzkm))
    result = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
    lines = result.stdout.splitlines()
    assert result.returncode == 0, (paths[len(lines)].name, result.stderr)
    wrong = {
        (name, use): errors.get(use)
        for (name, (_, cause, uses)), errors in zip(CASES.items(), map(json.loads, lines), strict=True)
        for use in uses.split()
        if cause not in errors.get(use, "").split(f"{name}: ")[-1]
    }
    assert wrong == {}


def test_the_deepest_model_that_protobuf_reads_is_within_the_limits(tmp_path):
    graph = b""
    for _ in range(33):
        graph = field(1, field(5, field(6, graph)))
    (tmp_path / "m.onnx").write_bytes(data := b"\x08\x08" + field(7, graph))
    for source, target in (("m.onnx", "m.json"), ("m.json", "m.pzkm"), ("m.pzkm", "back.onnx")):
        pzkm.convert(tmp_path / source, tmp_path / target)
    assert (tmp_path / "back.onnx").read_bytes() == data


@pytest.mark.slow
def test_a_million_nodes(tmp_path):
    attribute = field(5, helper.make_attribute("alpha", 0.5).SerializeToString())
    node = b"\x0a\x06%06x\x12\x06%06x" + field(4, b"Elu") + attribute.replace(b"%", b"%%")
    node = b"\x0a" + varint(len(node % (0, 0))) + node
    (tmp_path / "m.onnx").write_bytes(b"\x08\x08" + field(7, b"".join([node % (n, n + 1) for n in range(10**6)])))
    pzkm.convert(tmp_path / "m.onnx", tmp_path / "m.pzkm")
    assert pzkm.open(tmp_path / "m.pzkm").layers[-1].outputs[0].name == f"{10**6:06x}"
    pzkm.convert(tmp_path / "m.pzkm", tmp_path / "back.onnx")
    assert (tmp_path / "back.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()
