"""Malformed PzkM files whose checksums are right."""

import struct
import zlib

from pzkm._format import header, planes
from pzkm.schema import records as r
from pzkm.schema.packer import Packer
from pzkm.schema.unpacker import Unpacker


def resealed(data):
    """Return the file with its length, the graph's checksum and the header's made right."""
    data = bytearray(data)
    if len(data) >= 64 and data[8:12] == header.MAGIC:
        (end,) = struct.unpack_from("<Q", data, 24)
        struct.pack_into("<QI", data, 32, len(data), zlib.crc32(data[64:end]))
        struct.pack_into("<I", data, 20, 0)
        struct.pack_into("<I", data, 20, zlib.crc32(data[:64]))
    return bytes(data)


def packed(model, weights=b"", start=0, packer=None):
    """Return a file of exactly these records, with `weights` at the offset `start`."""
    packer = packer or Packer()
    root = packer.PModel(model)
    graph = packer.finish()
    tail = weights.rjust(start - 64 - len(graph) + len(weights), b"\0")
    features = [header.BUNDLE] if model.members else []
    return header.pack(64 + len(graph) - root, graph, 64 + len(graph) + len(tail), features) + graph + tail


def stored_records(path):
    """Return the records as the file has them, with its features listed and its lists still packed."""
    data = path.read_bytes()
    return Unpacker(data).PModel(int.from_bytes(data[:4], "little"), 0)


def altered(path, change):
    """Rewrite a file after `change` has altered its records. Its segments move by 4096 bytes first."""
    data, model = path.read_bytes(), stored_records(path)
    (end,) = struct.unpack_from("<Q", data, 24)
    model.segments = [segment._replace(offset=segment.offset + 4096) for segment in model.segments]
    change(model)
    path.write_bytes(packed(model, data[end:], end + 4096))
    return path


def flipped(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)
    return path


def segment_of(path, name):
    model = stored_records(path)
    return model.segments[next(tensor for tensor in model.tensor_buffer if tensor.name == name).weights.segment]


def malformed_compact_files():
    """Return files that misuse format 1.1, by name, each with the words that Python and the viewer refuse it in."""

    def chunk(data):
        return planes.encode(data, planes.Method())

    def file(**fields):
        features = [name for name, minor in header.FEATURES.items() if minor == 1]
        return packed(
            r.PModel(format_version=1, graph=r.Graph(), required_features=features, **fields), bytes(64), 2**17
        )

    def attribute(kind, ints=(), **fields):
        item = r.AttrMeta("a", type=getattr(r.AttributeType, kind), ints=ints, packed=r.Packed(**fields))
        return file(layer_buffer=[r.Layer(attrs=r.Attributes(buffer=[item]))])

    def transposes(*entries):
        segment = r.Segment(2**17, 64, 64, r.Codec.STORED, zlib.crc32(bytes(64)))
        return file(segments=[segment], transposes=[r.Transpose(*entry) for entry in entries])

    zeros, one = chunk(bytes(2**20)), chunk(struct.pack("<I", 1))
    weights = r.Weights(packed=r.Packed(one, indices=one))
    return {
        "packed bomb": (attribute("INTS", values=zeros * 90), "expand"),
        "string bomb": (attribute("STRINGS", values=zeros, lengths=chunk(b"\0\0\x10\0"), indices=zeros), "expand"),
        "many empty strings": (attribute("STRINGS", lengths=zeros * 8), "expand"),
        "packed index": (attribute("FLOATS", values=one, indices=one), "index is out of range"),
        "packed half a number": (attribute("INTS", values=one), "middle of a number"),
        "packed lengths": (attribute("STRINGS", values=one, lengths=one), "do not add up"),
        "packed cut short": (attribute("INTS", values=zeros[:-1]), "cut short"),
        "packed filter": (attribute("FLOATS", values=one[:5] + b"\4" + one[6:]), "invalid header"),
        "packed strings as numbers": (attribute("FLOATS", values=one, lengths=one), "strings where numbers"),
        "packed scalar": (attribute("INT", values=zeros), "other fields"),
        "packed and plain": (attribute("INTS", ints=[1], values=zeros), "other fields"),
        "packed buffer with indices": (file(tensor_buffer=[r.Tensor(weights=weights)]), "other fields"),
        "transpose of nothing": (transposes((8, 8, 1, 1)), "does not exist"),
        "transposed twice": (transposes((8, 8, 1, 0), (8, 8, 1, 0)), "twice"),
        "transpose claim": (transposes((2**61 + 8, 8, 1, 0)), "does not fit"),
        "transpose width": (transposes((1, 2, 32, 0)), "does not fit"),
    }
