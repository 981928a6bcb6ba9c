# Generated from schema/pzkm.fbs by `make generate`. Do not edit.
"""FlatBuffer bytes to records. Each method reads the table at a position, `depth` tables deep."""

from struct import Struct

from pzkm.schema import records
from pzkm.schema.unpacking import Unpacking, shared

_bool = Struct("<?").unpack_from
_byte = Struct("<b").unpack_from
_float = Struct("<4s").unpack_from
_int = Struct("<i").unpack_from
_long = Struct("<q").unpack_from
_ubyte = Struct("<B").unpack_from
_uint = Struct("<I").unpack_from
_ulong = Struct("<Q").unpack_from
_ushort = Struct("<H").unpack_from


class Unpacker(Unpacking):
    @shared
    def AttrMeta(self, at: int, depth: int) -> records.AttrMeta:
        b = self.buffer
        o = self.enter(at, depth)
        return records.AttrMeta(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            _bool(b, at + o[1])[0] if o[1] else False,
            _byte(b, at + o[2])[0] if o[2] else 0,
            _uint(b, at + o[3])[0] if o[3] else 0,
            self.bytes(at + o[4] + _uint(b, at + o[4])[0], 1) if o[4] else b"",
            _byte(b, at + o[5])[0] if o[5] else None,
            _float(b, at + o[6])[0] if o[6] else None,
            _long(b, at + o[7])[0] if o[7] else None,
            self.string(at + o[8] + _uint(b, at + o[8])[0]) if o[8] else None,
            self.Tensor(at + o[9] + _uint(b, at + o[9])[0], depth + 1) if o[9] else None,
            self.Graph(at + o[10] + _uint(b, at + o[10])[0], depth + 1) if o[10] else None,
            self.SparseTensor(at + o[11] + _uint(b, at + o[11])[0], depth + 1) if o[11] else None,
            self.Type(at + o[12] + _uint(b, at + o[12])[0], depth + 1) if o[12] else None,
            self.bytes(at + o[13] + _uint(b, at + o[13])[0], 4) if o[13] else b"",
            self.numbers(at + o[14] + _uint(b, at + o[14])[0], "q") if o[14] else (),
            self.strings(at + o[15] + _uint(b, at + o[15])[0]) if o[15] else (),
            self.tables(at + o[16] + _uint(b, at + o[16])[0], self.Tensor, depth + 1) if o[16] else (),
            self.tables(at + o[17] + _uint(b, at + o[17])[0], self.Graph, depth + 1) if o[17] else (),
            self.tables(at + o[18] + _uint(b, at + o[18])[0], self.SparseTensor, depth + 1) if o[18] else (),
            self.tables(at + o[19] + _uint(b, at + o[19])[0], self.Type, depth + 1) if o[19] else (),
            self.string(at + o[20] + _uint(b, at + o[20])[0]) if o[20] else None,
            self.string(at + o[21] + _uint(b, at + o[21])[0]) if o[21] else None,
            self.bytes(at + o[22] + _uint(b, at + o[22])[0], 1) if o[22] else b"",
            self.Packed(at + o[23] + _uint(b, at + o[23])[0], depth + 1) if o[23] else None,
        )

    @shared
    def Attributes(self, at: int, depth: int) -> records.Attributes:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Attributes(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            _uint(b, at + o[2])[0] if o[2] else 0,
            self.tables(at + o[3] + _uint(b, at + o[3])[0], self.AttrMeta, depth + 1) if o[3] else (),
        )

    @shared
    def Connect(self, at: int, depth: int) -> records.Connect:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Connect(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            _bool(b, at + o[1])[0] if o[1] else False,
            _uint(b, at + o[2])[0] if o[2] else 0,
        )

    @shared
    def ContainerOf(self, at: int, depth: int) -> records.ContainerOf:
        b = self.buffer
        o = self.enter(at, depth)
        return records.ContainerOf(
            self.Type(at + o[0] + _uint(b, at + o[0])[0], depth + 1) if o[0] else None,
            self.bytes(at + o[1] + _uint(b, at + o[1])[0], 1) if o[1] else b"",
        )

    def DeviceConfiguration(self, at: int, depth: int) -> records.DeviceConfiguration:
        b = self.buffer
        o = self.enter(at, depth)
        return records.DeviceConfiguration(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            _int(b, at + o[1])[0] if o[1] else None,
            self.strings(at + o[2] + _uint(b, at + o[2])[0]) if o[2] else (),
            self.bytes(at + o[3] + _uint(b, at + o[3])[0], 1) if o[3] else b"",
        )

    def DeviceGroup(self, at: int, depth: int) -> records.DeviceGroup:
        b = self.buffer
        o = self.enter(at, depth)
        return records.DeviceGroup(
            _long(b, at + o[0])[0] if o[0] else None,
            self.numbers(at + o[1] + _uint(b, at + o[1])[0], "q") if o[1] else (),
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    @shared
    def Dimension(self, at: int, depth: int) -> records.Dimension:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Dimension(
            _long(b, at + o[0])[0] if o[0] else None,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            self.string(at + o[2] + _uint(b, at + o[2])[0]) if o[2] else None,
            self.bytes(at + o[3] + _uint(b, at + o[3])[0], 1) if o[3] else b"",
        )

    @shared
    def Entry(self, at: int, depth: int) -> records.Entry:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Entry(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def Function(self, at: int, depth: int) -> records.Function:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Function(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            self.string(at + o[2] + _uint(b, at + o[2])[0]) if o[2] else None,
            self.Graph(at + o[3] + _uint(b, at + o[3])[0], depth + 1) if o[3] else None,
            self.strings(at + o[4] + _uint(b, at + o[4])[0]) if o[4] else (),
            self.tables(at + o[5] + _uint(b, at + o[5])[0], self.AttrMeta, depth + 1) if o[5] else (),
            self.tables(at + o[6] + _uint(b, at + o[6])[0], self.OperatorSet, depth + 1) if o[6] else (),
            self.string(at + o[7] + _uint(b, at + o[7])[0]) if o[7] else None,
            self.tables(at + o[8] + _uint(b, at + o[8])[0], self.Entry, depth + 1) if o[8] else (),
            self.bytes(at + o[9] + _uint(b, at + o[9])[0], 1) if o[9] else b"",
        )

    def Graph(self, at: int, depth: int) -> records.Graph:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Graph(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.tables(at + o[1] + _uint(b, at + o[1])[0], self.Tensor, depth + 1) if o[1] else (),
            self.tables(at + o[2] + _uint(b, at + o[2])[0], self.Layer, depth + 1) if o[2] else (),
            self.tables(at + o[3] + _uint(b, at + o[3])[0], self.ValueInfo, depth + 1) if o[3] else (),
            self.tables(at + o[4] + _uint(b, at + o[4])[0], self.ValueInfo, depth + 1) if o[4] else (),
            self.tables(at + o[5] + _uint(b, at + o[5])[0], self.ValueInfo, depth + 1) if o[5] else (),
            self.numbers(at + o[6] + _uint(b, at + o[6])[0], "I") if o[6] else (),
            self.numbers(at + o[7] + _uint(b, at + o[7])[0], "I") if o[7] else (),
            self.tables(at + o[8] + _uint(b, at + o[8])[0], self.Quantization, depth + 1) if o[8] else (),
            self.string(at + o[9] + _uint(b, at + o[9])[0]) if o[9] else None,
            self.tables(at + o[10] + _uint(b, at + o[10])[0], self.Entry, depth + 1) if o[10] else (),
            self.bytes(at + o[11] + _uint(b, at + o[11])[0], 1) if o[11] else b"",
        )

    def Layer(self, at: int, depth: int) -> records.Layer:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Layer(
            _uint(b, at + o[0])[0] if o[0] else 0,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            self.string(at + o[2] + _uint(b, at + o[2])[0]) if o[2] else None,
            self.tables(at + o[5] + _uint(b, at + o[5])[0], self.Connect, depth + 1) if o[5] else (),
            self.tables(at + o[6] + _uint(b, at + o[6])[0], self.Connect, depth + 1) if o[6] else (),
            self.Attributes(at + o[8] + _uint(b, at + o[8])[0], depth + 1) if o[8] else None,
            self.string(at + o[9] + _uint(b, at + o[9])[0]) if o[9] else None,
            self.string(at + o[10] + _uint(b, at + o[10])[0]) if o[10] else None,
            self.string(at + o[11] + _uint(b, at + o[11])[0]) if o[11] else None,
            self.tables(at + o[12] + _uint(b, at + o[12])[0], self.Entry, depth + 1) if o[12] else (),
            self.tables(at + o[13] + _uint(b, at + o[13])[0], self.LayerDevices, depth + 1) if o[13] else (),
            self.bytes(at + o[14] + _uint(b, at + o[14])[0], 1) if o[14] else b"",
        )

    def LayerDevices(self, at: int, depth: int) -> records.LayerDevices:
        b = self.buffer
        o = self.enter(at, depth)
        return records.LayerDevices(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.tables(at + o[1] + _uint(b, at + o[1])[0], self.ShardingSpec, depth + 1) if o[1] else (),
            _int(b, at + o[2])[0] if o[2] else None,
            self.bytes(at + o[3] + _uint(b, at + o[3])[0], 1) if o[3] else b"",
        )

    @shared
    def MapOf(self, at: int, depth: int) -> records.MapOf:
        b = self.buffer
        o = self.enter(at, depth)
        return records.MapOf(
            _int(b, at + o[0])[0] if o[0] else None,
            self.Type(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def Member(self, at: int, depth: int) -> records.Member:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Member(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            _ulong(b, at + o[1])[0] if o[1] else 0,
            _uint(b, at + o[2])[0] if o[2] else 0,
            self.structs(at + o[3] + _uint(b, at + o[3])[0], records.Piece, records.PIECE_FORMAT) if o[3] else (),
            _bool(b, at + o[4])[0] if o[4] else False,
            _byte(b, at + o[5])[0] if o[5] else 0,
            _uint(b, at + o[6])[0] if o[6] else None,
            self.numbers(at + o[7] + _uint(b, at + o[7])[0], "I") if o[7] else (),
            self.numbers(at + o[8] + _uint(b, at + o[8])[0], "I") if o[8] else (),
        )

    @shared
    def Opaque(self, at: int, depth: int) -> records.Opaque:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Opaque(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    @shared
    def OperatorSet(self, at: int, depth: int) -> records.OperatorSet:
        b = self.buffer
        o = self.enter(at, depth)
        return records.OperatorSet(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            _long(b, at + o[1])[0] if o[1] else None,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def PModel(self, at: int, depth: int) -> records.PModel:
        b = self.buffer
        o = self.enter(at, depth)
        return records.PModel(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.time(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            self.string(at + o[2] + _uint(b, at + o[2])[0]) if o[2] else None,
            self.string(at + o[3] + _uint(b, at + o[3])[0]) if o[3] else None,
            self.numbers(at + o[6] + _uint(b, at + o[6])[0], "I") if o[6] else (),
            self.numbers(at + o[7] + _uint(b, at + o[7])[0], "I") if o[7] else (),
            self.tables(at + o[9] + _uint(b, at + o[9])[0], self.Tensor, depth + 1) if o[9] else (),
            self.tables(at + o[11] + _uint(b, at + o[11])[0], self.Layer, depth + 1) if o[11] else (),
            _ushort(b, at + o[12])[0] if o[12] else 0,
            self.strings(at + o[13] + _uint(b, at + o[13])[0]) if o[13] else (),
            self.structs(at + o[14] + _uint(b, at + o[14])[0], records.Segment, records.SEGMENT_FORMAT) if o[14] else (),
            self.numbers(at + o[15] + _uint(b, at + o[15])[0], "I") if o[15] else (),
            self.Graph(at + o[16] + _uint(b, at + o[16])[0], depth + 1) if o[16] else None,
            _long(b, at + o[17])[0] if o[17] else None,
            self.tables(at + o[18] + _uint(b, at + o[18])[0], self.OperatorSet, depth + 1) if o[18] else (),
            self.string(at + o[19] + _uint(b, at + o[19])[0]) if o[19] else None,
            self.string(at + o[20] + _uint(b, at + o[20])[0]) if o[20] else None,
            self.string(at + o[21] + _uint(b, at + o[21])[0]) if o[21] else None,
            _long(b, at + o[22])[0] if o[22] else None,
            self.string(at + o[23] + _uint(b, at + o[23])[0]) if o[23] else None,
            self.tables(at + o[24] + _uint(b, at + o[24])[0], self.Entry, depth + 1) if o[24] else (),
            self.tables(at + o[25] + _uint(b, at + o[25])[0], self.TrainingInfo, depth + 1) if o[25] else (),
            self.tables(at + o[26] + _uint(b, at + o[26])[0], self.Function, depth + 1) if o[26] else (),
            self.tables(at + o[27] + _uint(b, at + o[27])[0], self.DeviceConfiguration, depth + 1) if o[27] else (),
            self.bytes(at + o[28] + _uint(b, at + o[28])[0], 1) if o[28] else b"",
            self.structs(at + o[29] + _uint(b, at + o[29])[0], records.Transpose, records.TRANSPOSE_FORMAT) if o[29] else (),
            self.tables(at + o[30] + _uint(b, at + o[30])[0], self.Member, depth + 1) if o[30] else (),
        )

    def Packed(self, at: int, depth: int) -> records.Packed:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Packed(
            self.bytes(at + o[0] + _uint(b, at + o[0])[0], 1) if o[0] else b"",
            self.bytes(at + o[1] + _uint(b, at + o[1])[0], 1) if o[1] else b"",
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def Quantization(self, at: int, depth: int) -> records.Quantization:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Quantization(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.tables(at + o[1] + _uint(b, at + o[1])[0], self.Entry, depth + 1) if o[1] else (),
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def ShardedDim(self, at: int, depth: int) -> records.ShardedDim:
        b = self.buffer
        o = self.enter(at, depth)
        return records.ShardedDim(
            _long(b, at + o[0])[0] if o[0] else None,
            self.tables(at + o[1] + _uint(b, at + o[1])[0], self.SimpleShardedDim, depth + 1) if o[1] else (),
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def ShardingSpec(self, at: int, depth: int) -> records.ShardingSpec:
        b = self.buffer
        o = self.enter(at, depth)
        return records.ShardingSpec(
            self.string(at + o[0] + _uint(b, at + o[0])[0]) if o[0] else None,
            self.numbers(at + o[1] + _uint(b, at + o[1])[0], "q") if o[1] else (),
            self.tables(at + o[2] + _uint(b, at + o[2])[0], self.DeviceGroup, depth + 1) if o[2] else (),
            self.tables(at + o[3] + _uint(b, at + o[3])[0], self.ShardedDim, depth + 1) if o[3] else (),
            self.bytes(at + o[4] + _uint(b, at + o[4])[0], 1) if o[4] else b"",
        )

    def SimpleShardedDim(self, at: int, depth: int) -> records.SimpleShardedDim:
        b = self.buffer
        o = self.enter(at, depth)
        return records.SimpleShardedDim(
            _long(b, at + o[0])[0] if o[0] else None,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            _long(b, at + o[2])[0] if o[2] else None,
            self.bytes(at + o[3] + _uint(b, at + o[3])[0], 1) if o[3] else b"",
        )

    def SparseTensor(self, at: int, depth: int) -> records.SparseTensor:
        b = self.buffer
        o = self.enter(at, depth)
        return records.SparseTensor(
            self.Tensor(at + o[0] + _uint(b, at + o[0])[0], depth + 1) if o[0] else None,
            self.Tensor(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            self.numbers(at + o[2] + _uint(b, at + o[2])[0], "q") if o[2] else (),
            self.bytes(at + o[3] + _uint(b, at + o[3])[0], 1) if o[3] else b"",
        )

    def Tensor(self, at: int, depth: int) -> records.Tensor:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Tensor(
            _uint(b, at + o[0])[0] if o[0] else 0,
            self.string(at + o[1] + _uint(b, at + o[1])[0]) if o[1] else None,
            _byte(b, at + o[2])[0] if o[2] else 0,
            _byte(b, at + o[3])[0] if o[3] else 0,
            _byte(b, at + o[4])[0] if o[4] else 0,
            self.TensorShape(at + o[5] + _uint(b, at + o[5])[0], depth + 1) if o[5] else None,
            self.Weights(at + o[6] + _uint(b, at + o[6])[0], depth + 1) if o[6] else None,
            _int(b, at + o[7])[0] if o[7] else None,
            self.SparseTensor(at + o[8] + _uint(b, at + o[8])[0], depth + 1) if o[8] else None,
            self.TensorPart(at + o[9] + _uint(b, at + o[9])[0], depth + 1) if o[9] else None,
            self.string(at + o[10] + _uint(b, at + o[10])[0]) if o[10] else None,
            self.tables(at + o[11] + _uint(b, at + o[11])[0], self.Entry, depth + 1) if o[11] else (),
            self.bytes(at + o[12] + _uint(b, at + o[12])[0], 1) if o[12] else b"",
        )

    @shared
    def TensorOf(self, at: int, depth: int) -> records.TensorOf:
        b = self.buffer
        o = self.enter(at, depth)
        return records.TensorOf(
            _int(b, at + o[0])[0] if o[0] else None,
            self.TensorShape(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    def TensorPart(self, at: int, depth: int) -> records.TensorPart:
        b = self.buffer
        o = self.enter(at, depth)
        return records.TensorPart(
            _long(b, at + o[0])[0] if o[0] else None,
            _long(b, at + o[1])[0] if o[1] else None,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
        )

    @shared
    def TensorShape(self, at: int, depth: int) -> records.TensorShape:
        b = self.buffer
        o = self.enter(at, depth)
        return records.TensorShape(
            self.numbers(at + o[1] + _uint(b, at + o[1])[0], "I") if o[1] else (),
            self.tables(at + o[2] + _uint(b, at + o[2])[0], self.Dimension, depth + 1) if o[2] else (),
            self.bytes(at + o[3] + _uint(b, at + o[3])[0], 1) if o[3] else b"",
        )

    def TrainingInfo(self, at: int, depth: int) -> records.TrainingInfo:
        b = self.buffer
        o = self.enter(at, depth)
        return records.TrainingInfo(
            self.Graph(at + o[0] + _uint(b, at + o[0])[0], depth + 1) if o[0] else None,
            self.Graph(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            self.tables(at + o[2] + _uint(b, at + o[2])[0], self.Entry, depth + 1) if o[2] else (),
            self.tables(at + o[3] + _uint(b, at + o[3])[0], self.Entry, depth + 1) if o[3] else (),
            self.bytes(at + o[4] + _uint(b, at + o[4])[0], 1) if o[4] else b"",
        )

    @shared
    def Type(self, at: int, depth: int) -> records.Type:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Type(
            self.TensorOf(at + o[0] + _uint(b, at + o[0])[0], depth + 1) if o[0] else None,
            self.ContainerOf(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            self.MapOf(at + o[2] + _uint(b, at + o[2])[0], depth + 1) if o[2] else None,
            self.string(at + o[3] + _uint(b, at + o[3])[0]) if o[3] else None,
            self.Opaque(at + o[4] + _uint(b, at + o[4])[0], depth + 1) if o[4] else None,
            self.TensorOf(at + o[5] + _uint(b, at + o[5])[0], depth + 1) if o[5] else None,
            self.ContainerOf(at + o[6] + _uint(b, at + o[6])[0], depth + 1) if o[6] else None,
            self.bytes(at + o[7] + _uint(b, at + o[7])[0], 1) if o[7] else b"",
        )

    def ValueInfo(self, at: int, depth: int) -> records.ValueInfo:
        b = self.buffer
        o = self.enter(at, depth)
        return records.ValueInfo(
            _uint(b, at + o[0])[0] if o[0] else 0,
            self.Type(at + o[1] + _uint(b, at + o[1])[0], depth + 1) if o[1] else None,
            _bool(b, at + o[2])[0] if o[2] else False,
            self.string(at + o[3] + _uint(b, at + o[3])[0]) if o[3] else None,
            self.tables(at + o[4] + _uint(b, at + o[4])[0], self.Entry, depth + 1) if o[4] else (),
            self.bytes(at + o[5] + _uint(b, at + o[5])[0], 1) if o[5] else b"",
        )

    @shared
    def Weights(self, at: int, depth: int) -> records.Weights:
        b = self.buffer
        o = self.enter(at, depth)
        return records.Weights(
            _ubyte(b, at + o[0])[0] if o[0] else 0,
            _ulong(b, at + o[1])[0] if o[1] else 0,
            self.bytes(at + o[2] + _uint(b, at + o[2])[0], 1) if o[2] else b"",
            _uint(b, at + o[3])[0] if o[3] else None,
            _byte(b, at + o[4])[0] if o[4] else 0,
            _byte(b, at + o[5])[0] if o[5] else None,
            self.tables(at + o[6] + _uint(b, at + o[6])[0], self.Entry, depth + 1) if o[6] else (),
            self.strings(at + o[7] + _uint(b, at + o[7])[0]) if o[7] else (),
            self.bytes(at + o[8] + _uint(b, at + o[8])[0], 4) if o[8] else b"",
            self.bytes(at + o[9] + _uint(b, at + o[9])[0], 4) if o[9] else b"",
            self.bytes(at + o[10] + _uint(b, at + o[10])[0], 8) if o[10] else b"",
            self.bytes(at + o[11] + _uint(b, at + o[11])[0], 8) if o[11] else b"",
            self.bytes(at + o[12] + _uint(b, at + o[12])[0], 8) if o[12] else b"",
            self.Packed(at + o[13] + _uint(b, at + o[13])[0], depth + 1) if o[13] else None,
        )

    def time(self, at: int, depth: int) -> records.time:
        b = self.buffer
        o = self.enter(at, depth)
        return records.time(
            _uint(b, at + o[0])[0] if o[0] else 1998,
            _ubyte(b, at + o[1])[0] if o[1] else 10,
            _ubyte(b, at + o[2])[0] if o[2] else 11,
            _ubyte(b, at + o[3])[0] if o[3] else 6,
            _ubyte(b, at + o[4])[0] if o[4] else 6,
            _ubyte(b, at + o[5])[0] if o[5] else 6,
        )
