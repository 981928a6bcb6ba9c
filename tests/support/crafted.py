"""Malformed PzkM files whose checksums are right."""

import struct
import zlib

from pzkm._core.source import FileSource
from pzkm._format import header, reader
from pzkm.schema.packer import Packer


def resealed(data):
    """Return the file with its length, the graph's checksum and the header's made right."""
    data = bytearray(data)
    if len(data) >= 64 and data[8:12] == header.MAGIC:
        (end,) = struct.unpack_from("<Q", data, 24)
        struct.pack_into("<QI", data, 32, len(data), zlib.crc32(data[64:end]))
        struct.pack_into("<I", data, 20, 0)
        struct.pack_into("<I", data, 20, zlib.crc32(data[:64]))
    return bytes(data)


def packed(model, weights=b"", start=0):
    """Return a file of exactly these records, with `weights` at the offset `start`."""
    packer = Packer()
    root = packer.PModel(model)
    graph = packer.finish()
    tail = weights.rjust(start - 64 - len(graph) + len(weights), b"\0")
    return header.pack(64 + len(graph) - root, graph, 64 + len(graph) + len(tail)) + graph + tail


def records_of(path):
    with reader.read(FileSource(path)) as contents:
        return contents.model


def altered(path, change):
    """Rewrite a file after `change` has altered its records. Its segments move by 4096 bytes first."""
    data, model = path.read_bytes(), records_of(path)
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
    model = records_of(path)
    return model.segments[next(tensor for tensor in model.tensor_buffer if tensor.name == name).weights.segment]
