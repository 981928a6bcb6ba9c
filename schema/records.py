# Generated from schema/pzkm.fbs by `make generate`. Do not edit.
"""The schema's tables as plain objects, which compare by identity.

Floats are held as their bytes, so that every NaN survives. Strings are decoded with `surrogateescape`.
Fields that only count others are left out: the packer computes them, and readers trust the vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


class Field(NamedTuple):
    name: str
    slot: int
    type: str  # of the element, in a vector: a scalar type such as "uint", "string", "table" or "struct"
    code: str  # the `struct` module's letter for a scalar type
    vector: bool
    target: str  # the name of the table, struct or enum
    default: Any
    onnx: int  # the number of the ONNX field that it mirrors, or 0
    derived: bool
    counts: str


class AttributeType:
    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


class Codec:
    STORED = 0
    PLANES = 1
    INTEGERS = 2


class DataLayout:
    NCHW = 0
    NHWC = 1
    ND = 2
    NCD = 3


class DataLocation:
    DEFAULT = 0
    EXTERNAL = 1


class DataType:
    INT32 = 0
    BOOL = 1
    INT4 = 2
    UINT4 = 3
    INT8 = 4
    UINT8 = 5
    INT16 = 6
    UINT16 = 7
    FP16 = 8
    FP32 = 9
    QSYMMEINT4 = 10
    QSYMMEINT8 = 11
    QASYMMEUINT4 = 12
    QASYMMEUINT8 = 13
    UINT32 = 14
    CHAR = 15
    UNDEFINED = 16
    INT64 = 17
    UINT64 = 18
    FP64 = 19
    BF16 = 20
    STRING = 21
    COMPLEX64 = 22
    COMPLEX128 = 23
    FP8E4M3FN = 24
    FP8E4M3FNUZ = 25
    FP8E5M2 = 26
    FP8E5M2FNUZ = 27
    FP8E8M0 = 28
    FP4E2M1 = 29
    UINT2 = 30
    INT2 = 31
    FP6E2M3 = 32
    FP6E3M2 = 33


class Encoding:
    RAW_DATA = 0
    TYPED = 1
    EXTERNAL = 2
    NONE = 3


class MemberKind:
    FILE = 0
    ONNX = 1
    PZKM = 2


class TensorType:
    CONST = 0
    DYNAMIC = 1


class Piece(NamedTuple):
    offset: int
    length: int
    segment: int
    varint_type: int


PIECE_FORMAT = "<QQII"


class Segment(NamedTuple):
    offset: int
    stored_length: int
    raw_length: int
    codec: int
    crc32: int


SEGMENT_FORMAT = "<QQQII"


class Transpose(NamedTuple):
    rows: int
    columns: int
    width: int
    segment: int


TRANSPOSE_FORMAT = "<QQII"


class AttrMeta:
    __slots__ = ("key", "require", "buffer_data", "buffer_ele_num", "buffer", "type", "f", "i", "s", "t", "g", "sparse_tensor", "tp", "floats", "ints", "strings", "tensors", "graphs", "sparse_tensors", "type_protos", "ref_attr_name", "doc_string", "unknown", "packed", )

    def __init__(
        self,
        key: str | None = None,
        require: bool = False,
        buffer_data: int = 0,
        buffer_ele_num: int = 0,
        buffer: bytes = b"",
        type: int | None = None,
        f: bytes | None = None,
        i: int | None = None,
        s: str | None = None,
        t: Tensor | None = None,
        g: Graph | None = None,
        sparse_tensor: SparseTensor | None = None,
        tp: Type | None = None,
        floats: bytes = b"",
        ints: Sequence[int] = (),
        strings: Sequence[str] = (),
        tensors: Sequence[Tensor] = (),
        graphs: Sequence[Graph] = (),
        sparse_tensors: Sequence[SparseTensor] = (),
        type_protos: Sequence[Type] = (),
        ref_attr_name: str | None = None,
        doc_string: str | None = None,
        unknown: bytes = b"",
        packed: Packed | None = None,
    ) -> None:
        self.key = key
        self.require = require
        self.buffer_data = buffer_data
        self.buffer_ele_num = buffer_ele_num
        self.buffer = buffer
        self.type = type
        self.f = f
        self.i = i
        self.s = s
        self.t = t
        self.g = g
        self.sparse_tensor = sparse_tensor
        self.tp = tp
        self.floats = floats
        self.ints = ints
        self.strings = strings
        self.tensors = tensors
        self.graphs = graphs
        self.sparse_tensors = sparse_tensors
        self.type_protos = type_protos
        self.ref_attr_name = ref_attr_name
        self.doc_string = doc_string
        self.unknown = unknown
        self.packed = packed


class Attributes:
    __slots__ = ("type", "meta_require_num", "buffer", )

    def __init__(
        self,
        type: str | None = None,
        meta_require_num: int = 0,
        buffer: Sequence[AttrMeta] = (),
    ) -> None:
        self.type = type
        self.meta_require_num = meta_require_num
        self.buffer = buffer


class Connect:
    __slots__ = ("name", "necessary", "tensor_id", )

    def __init__(
        self,
        name: str | None = None,
        necessary: bool = False,
        tensor_id: int = 0,
    ) -> None:
        self.name = name
        self.necessary = necessary
        self.tensor_id = tensor_id


class ContainerOf:
    __slots__ = ("elem_type", "unknown", )

    def __init__(
        self,
        elem_type: Type | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.elem_type = elem_type
        self.unknown = unknown


class DeviceConfiguration:
    __slots__ = ("name", "num_devices", "device", "unknown", )

    def __init__(
        self,
        name: str | None = None,
        num_devices: int | None = None,
        device: Sequence[str] = (),
        unknown: bytes = b"",
    ) -> None:
        self.name = name
        self.num_devices = num_devices
        self.device = device
        self.unknown = unknown


class DeviceGroup:
    __slots__ = ("key", "value", "unknown", )

    def __init__(
        self,
        key: int | None = None,
        value: Sequence[int] = (),
        unknown: bytes = b"",
    ) -> None:
        self.key = key
        self.value = value
        self.unknown = unknown


class Dimension:
    __slots__ = ("dim_value", "dim_param", "denotation", "unknown", )

    def __init__(
        self,
        dim_value: int | None = None,
        dim_param: str | None = None,
        denotation: str | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.dim_value = dim_value
        self.dim_param = dim_param
        self.denotation = denotation
        self.unknown = unknown


class Entry:
    __slots__ = ("key", "value", "unknown", )

    def __init__(
        self,
        key: str | None = None,
        value: str | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.key = key
        self.value = value
        self.unknown = unknown


class Function:
    __slots__ = ("name", "domain", "overload", "body", "attribute", "attribute_proto", "opset_import", "doc_string", "metadata_props", "unknown", )

    def __init__(
        self,
        name: str | None = None,
        domain: str | None = None,
        overload: str | None = None,
        body: Graph | None = None,
        attribute: Sequence[str] = (),
        attribute_proto: Sequence[AttrMeta] = (),
        opset_import: Sequence[OperatorSet] = (),
        doc_string: str | None = None,
        metadata_props: Sequence[Entry] = (),
        unknown: bytes = b"",
    ) -> None:
        self.name = name
        self.domain = domain
        self.overload = overload
        self.body = body
        self.attribute = attribute
        self.attribute_proto = attribute_proto
        self.opset_import = opset_import
        self.doc_string = doc_string
        self.metadata_props = metadata_props
        self.unknown = unknown


class Graph:
    __slots__ = ("name", "tensor_buffer", "layer_buffer", "input", "output", "value_info", "initializer", "sparse_initializer", "quantization_annotation", "doc_string", "metadata_props", "unknown", )

    def __init__(
        self,
        name: str | None = None,
        tensor_buffer: Sequence[Tensor] = (),
        layer_buffer: Sequence[Layer] = (),
        input: Sequence[ValueInfo] = (),
        output: Sequence[ValueInfo] = (),
        value_info: Sequence[ValueInfo] = (),
        initializer: Sequence[int] = (),
        sparse_initializer: Sequence[int] = (),
        quantization_annotation: Sequence[Quantization] = (),
        doc_string: str | None = None,
        metadata_props: Sequence[Entry] = (),
        unknown: bytes = b"",
    ) -> None:
        self.name = name
        self.tensor_buffer = tensor_buffer
        self.layer_buffer = layer_buffer
        self.input = input
        self.output = output
        self.value_info = value_info
        self.initializer = initializer
        self.sparse_initializer = sparse_initializer
        self.quantization_annotation = quantization_annotation
        self.doc_string = doc_string
        self.metadata_props = metadata_props
        self.unknown = unknown


class Layer:
    __slots__ = ("id", "name", "type", "input_id", "output_id", "attrs", "domain", "overload", "doc_string", "metadata_props", "device_configurations", "unknown", )

    def __init__(
        self,
        id: int = 0,
        name: str | None = None,
        type: str | None = None,
        input_id: Sequence[Connect] = (),
        output_id: Sequence[Connect] = (),
        attrs: Attributes | None = None,
        domain: str | None = None,
        overload: str | None = None,
        doc_string: str | None = None,
        metadata_props: Sequence[Entry] = (),
        device_configurations: Sequence[LayerDevices] = (),
        unknown: bytes = b"",
    ) -> None:
        self.id = id
        self.name = name
        self.type = type
        self.input_id = input_id
        self.output_id = output_id
        self.attrs = attrs
        self.domain = domain
        self.overload = overload
        self.doc_string = doc_string
        self.metadata_props = metadata_props
        self.device_configurations = device_configurations
        self.unknown = unknown


class LayerDevices:
    __slots__ = ("configuration_id", "sharding_spec", "pipeline_stage", "unknown", )

    def __init__(
        self,
        configuration_id: str | None = None,
        sharding_spec: Sequence[ShardingSpec] = (),
        pipeline_stage: int | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.configuration_id = configuration_id
        self.sharding_spec = sharding_spec
        self.pipeline_stage = pipeline_stage
        self.unknown = unknown


class MapOf:
    __slots__ = ("key_type", "value_type", "unknown", )

    def __init__(
        self,
        key_type: int | None = None,
        value_type: Type | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.key_type = key_type
        self.value_type = value_type
        self.unknown = unknown


class Member:
    __slots__ = ("path", "length", "rest", "pieces", "executable", "kind", "graph", "weights", "data_files", )

    def __init__(
        self,
        path: str | None = None,
        length: int = 0,
        rest: int = 0,
        pieces: Sequence[Piece] = (),
        executable: bool = False,
        kind: int = 0,
        graph: int | None = None,
        weights: Sequence[int] = (),
        data_files: Sequence[int] = (),
    ) -> None:
        self.path = path
        self.length = length
        self.rest = rest
        self.pieces = pieces
        self.executable = executable
        self.kind = kind
        self.graph = graph
        self.weights = weights
        self.data_files = data_files


class Opaque:
    __slots__ = ("domain", "name", "unknown", )

    def __init__(
        self,
        domain: str | None = None,
        name: str | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.domain = domain
        self.name = name
        self.unknown = unknown


class OperatorSet:
    __slots__ = ("domain", "version", "unknown", )

    def __init__(
        self,
        domain: str | None = None,
        version: int | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.domain = domain
        self.version = version
        self.unknown = unknown


class PModel:
    __slots__ = ("author", "create_time", "version", "model_name", "model_runtime_input_id", "model_runtime_output_id", "tensor_buffer", "layer_buffer", "format_version", "required_features", "segments", "name_index", "graph", "ir_version", "opset_import", "producer_name", "producer_version", "domain", "model_version", "doc_string", "metadata_props", "training_info", "functions", "configuration", "unknown", "transposes", "members", )

    def __init__(
        self,
        author: str | None = None,
        create_time: time | None = None,
        version: str | None = None,
        model_name: str | None = None,
        model_runtime_input_id: Sequence[int] = (),
        model_runtime_output_id: Sequence[int] = (),
        tensor_buffer: Sequence[Tensor] = (),
        layer_buffer: Sequence[Layer] = (),
        format_version: int = 0,
        required_features: Sequence[str] = (),
        segments: Sequence[Segment] = (),
        name_index: Sequence[int] = (),
        graph: Graph | None = None,
        ir_version: int | None = None,
        opset_import: Sequence[OperatorSet] = (),
        producer_name: str | None = None,
        producer_version: str | None = None,
        domain: str | None = None,
        model_version: int | None = None,
        doc_string: str | None = None,
        metadata_props: Sequence[Entry] = (),
        training_info: Sequence[TrainingInfo] = (),
        functions: Sequence[Function] = (),
        configuration: Sequence[DeviceConfiguration] = (),
        unknown: bytes = b"",
        transposes: Sequence[Transpose] = (),
        members: Sequence[Member] = (),
    ) -> None:
        self.author = author
        self.create_time = create_time
        self.version = version
        self.model_name = model_name
        self.model_runtime_input_id = model_runtime_input_id
        self.model_runtime_output_id = model_runtime_output_id
        self.tensor_buffer = tensor_buffer
        self.layer_buffer = layer_buffer
        self.format_version = format_version
        self.required_features = required_features
        self.segments = segments
        self.name_index = name_index
        self.graph = graph
        self.ir_version = ir_version
        self.opset_import = opset_import
        self.producer_name = producer_name
        self.producer_version = producer_version
        self.domain = domain
        self.model_version = model_version
        self.doc_string = doc_string
        self.metadata_props = metadata_props
        self.training_info = training_info
        self.functions = functions
        self.configuration = configuration
        self.unknown = unknown
        self.transposes = transposes
        self.members = members


class Packed:
    __slots__ = ("values", "lengths", "indices", )

    def __init__(
        self,
        values: bytes = b"",
        lengths: bytes = b"",
        indices: bytes = b"",
    ) -> None:
        self.values = values
        self.lengths = lengths
        self.indices = indices


class Quantization:
    __slots__ = ("tensor_name", "quant_parameter_tensor_names", "unknown", )

    def __init__(
        self,
        tensor_name: str | None = None,
        quant_parameter_tensor_names: Sequence[Entry] = (),
        unknown: bytes = b"",
    ) -> None:
        self.tensor_name = tensor_name
        self.quant_parameter_tensor_names = quant_parameter_tensor_names
        self.unknown = unknown


class ShardedDim:
    __slots__ = ("axis", "simple_sharding", "unknown", )

    def __init__(
        self,
        axis: int | None = None,
        simple_sharding: Sequence[SimpleShardedDim] = (),
        unknown: bytes = b"",
    ) -> None:
        self.axis = axis
        self.simple_sharding = simple_sharding
        self.unknown = unknown


class ShardingSpec:
    __slots__ = ("tensor_name", "device", "index_to_device_group_map", "sharded_dim", "unknown", )

    def __init__(
        self,
        tensor_name: str | None = None,
        device: Sequence[int] = (),
        index_to_device_group_map: Sequence[DeviceGroup] = (),
        sharded_dim: Sequence[ShardedDim] = (),
        unknown: bytes = b"",
    ) -> None:
        self.tensor_name = tensor_name
        self.device = device
        self.index_to_device_group_map = index_to_device_group_map
        self.sharded_dim = sharded_dim
        self.unknown = unknown


class SimpleShardedDim:
    __slots__ = ("dim_value", "dim_param", "num_shards", "unknown", )

    def __init__(
        self,
        dim_value: int | None = None,
        dim_param: str | None = None,
        num_shards: int | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.dim_value = dim_value
        self.dim_param = dim_param
        self.num_shards = num_shards
        self.unknown = unknown


class SparseTensor:
    __slots__ = ("values", "indices", "dims", "unknown", )

    def __init__(
        self,
        values: Tensor | None = None,
        indices: Tensor | None = None,
        dims: Sequence[int] = (),
        unknown: bytes = b"",
    ) -> None:
        self.values = values
        self.indices = indices
        self.dims = dims
        self.unknown = unknown


class Tensor:
    __slots__ = ("id", "name", "tesor_type", "data_type", "data_layout", "shape", "weights", "onnx_data_type", "sparse", "part", "doc_string", "metadata_props", "unknown", )

    def __init__(
        self,
        id: int = 0,
        name: str | None = None,
        tesor_type: int = 0,
        data_type: int = 0,
        data_layout: int = 0,
        shape: TensorShape | None = None,
        weights: Weights | None = None,
        onnx_data_type: int | None = None,
        sparse: SparseTensor | None = None,
        part: TensorPart | None = None,
        doc_string: str | None = None,
        metadata_props: Sequence[Entry] = (),
        unknown: bytes = b"",
    ) -> None:
        self.id = id
        self.name = name
        self.tesor_type = tesor_type
        self.data_type = data_type
        self.data_layout = data_layout
        self.shape = shape
        self.weights = weights
        self.onnx_data_type = onnx_data_type
        self.sparse = sparse
        self.part = part
        self.doc_string = doc_string
        self.metadata_props = metadata_props
        self.unknown = unknown


class TensorOf:
    __slots__ = ("elem_type", "shape", "unknown", )

    def __init__(
        self,
        elem_type: int | None = None,
        shape: TensorShape | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.elem_type = elem_type
        self.shape = shape
        self.unknown = unknown


class TensorPart:
    __slots__ = ("begin", "end", "unknown", )

    def __init__(
        self,
        begin: int | None = None,
        end: int | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.begin = begin
        self.end = end
        self.unknown = unknown


class TensorShape:
    __slots__ = ("dims", "dim", "unknown", )

    def __init__(
        self,
        dims: Sequence[int] = (),
        dim: Sequence[Dimension] = (),
        unknown: bytes = b"",
    ) -> None:
        self.dims = dims
        self.dim = dim
        self.unknown = unknown


class TrainingInfo:
    __slots__ = ("initialization", "algorithm", "initialization_binding", "update_binding", "unknown", )

    def __init__(
        self,
        initialization: Graph | None = None,
        algorithm: Graph | None = None,
        initialization_binding: Sequence[Entry] = (),
        update_binding: Sequence[Entry] = (),
        unknown: bytes = b"",
    ) -> None:
        self.initialization = initialization
        self.algorithm = algorithm
        self.initialization_binding = initialization_binding
        self.update_binding = update_binding
        self.unknown = unknown


class Type:
    __slots__ = ("tensor_type", "sequence_type", "map_type", "denotation", "opaque_type", "sparse_tensor_type", "optional_type", "unknown", )

    def __init__(
        self,
        tensor_type: TensorOf | None = None,
        sequence_type: ContainerOf | None = None,
        map_type: MapOf | None = None,
        denotation: str | None = None,
        opaque_type: Opaque | None = None,
        sparse_tensor_type: TensorOf | None = None,
        optional_type: ContainerOf | None = None,
        unknown: bytes = b"",
    ) -> None:
        self.tensor_type = tensor_type
        self.sequence_type = sequence_type
        self.map_type = map_type
        self.denotation = denotation
        self.opaque_type = opaque_type
        self.sparse_tensor_type = sparse_tensor_type
        self.optional_type = optional_type
        self.unknown = unknown


class ValueInfo:
    __slots__ = ("tensor_id", "type", "untyped", "doc_string", "metadata_props", "unknown", )

    def __init__(
        self,
        tensor_id: int = 0,
        type: Type | None = None,
        untyped: bool = False,
        doc_string: str | None = None,
        metadata_props: Sequence[Entry] = (),
        unknown: bytes = b"",
    ) -> None:
        self.tensor_id = tensor_id
        self.type = type
        self.untyped = untyped
        self.doc_string = doc_string
        self.metadata_props = metadata_props
        self.unknown = unknown


class Weights:
    __slots__ = ("ele_bytes", "ele_num", "buffer", "segment", "encoding", "data_location", "external_data", "string_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data", "packed", )

    def __init__(
        self,
        ele_bytes: int = 0,
        ele_num: int = 0,
        buffer: bytes = b"",
        segment: int | None = None,
        encoding: int = 0,
        data_location: int | None = None,
        external_data: Sequence[Entry] = (),
        string_data: Sequence[str] = (),
        float_data: bytes = b"",
        int32_data: bytes = b"",
        int64_data: bytes = b"",
        double_data: bytes = b"",
        uint64_data: bytes = b"",
        packed: Packed | None = None,
    ) -> None:
        self.ele_bytes = ele_bytes
        self.ele_num = ele_num
        self.buffer = buffer
        self.segment = segment
        self.encoding = encoding
        self.data_location = data_location
        self.external_data = external_data
        self.string_data = string_data
        self.float_data = float_data
        self.int32_data = int32_data
        self.int64_data = int64_data
        self.double_data = double_data
        self.uint64_data = uint64_data
        self.packed = packed


class time:
    __slots__ = ("year", "month", "day", "hour", "min", "sec", )

    def __init__(
        self,
        year: int = 1998,
        month: int = 10,
        day: int = 11,
        hour: int = 6,
        min: int = 6,
        sec: int = 6,
    ) -> None:
        self.year = year
        self.month = month
        self.day = day
        self.hour = hour
        self.min = min
        self.sec = sec


ENUMS: dict[str, tuple[str, ...]] = {
    "AttributeType": ("UNDEFINED", "FLOAT", "INT", "STRING", "TENSOR", "GRAPH", "FLOATS", "INTS", "STRINGS", "TENSORS", "GRAPHS", "SPARSE_TENSOR", "SPARSE_TENSORS", "TYPE_PROTO", "TYPE_PROTOS", ),
    "Codec": ("STORED", "PLANES", "INTEGERS", ),
    "DataLayout": ("NCHW", "NHWC", "ND", "NCD", ),
    "DataLocation": ("DEFAULT", "EXTERNAL", ),
    "DataType": ("INT32", "BOOL", "INT4", "UINT4", "INT8", "UINT8", "INT16", "UINT16", "FP16", "FP32", "QSYMMEINT4", "QSYMMEINT8", "QASYMMEUINT4", "QASYMMEUINT8", "UINT32", "CHAR", "UNDEFINED", "INT64", "UINT64", "FP64", "BF16", "STRING", "COMPLEX64", "COMPLEX128", "FP8E4M3FN", "FP8E4M3FNUZ", "FP8E5M2", "FP8E5M2FNUZ", "FP8E8M0", "FP4E2M1", "UINT2", "INT2", "FP6E2M3", "FP6E3M2", ),
    "Encoding": ("RAW_DATA", "TYPED", "EXTERNAL", "NONE", ),
    "MemberKind": ("FILE", "ONNX", "PZKM", ),
    "TensorType": ("CONST", "DYNAMIC", ),
}

STRUCTS: dict[str, tuple[type[Any], str]] = {
    "Piece": (Piece, PIECE_FORMAT),
    "Segment": (Segment, SEGMENT_FORMAT),
    "Transpose": (Transpose, TRANSPOSE_FORMAT),
}

TABLES: dict[str, type[Any]] = {
    "AttrMeta": AttrMeta,
    "Attributes": Attributes,
    "Connect": Connect,
    "ContainerOf": ContainerOf,
    "DeviceConfiguration": DeviceConfiguration,
    "DeviceGroup": DeviceGroup,
    "Dimension": Dimension,
    "Entry": Entry,
    "Function": Function,
    "Graph": Graph,
    "Layer": Layer,
    "LayerDevices": LayerDevices,
    "MapOf": MapOf,
    "Member": Member,
    "Opaque": Opaque,
    "OperatorSet": OperatorSet,
    "PModel": PModel,
    "Packed": Packed,
    "Quantization": Quantization,
    "ShardedDim": ShardedDim,
    "ShardingSpec": ShardingSpec,
    "SimpleShardedDim": SimpleShardedDim,
    "SparseTensor": SparseTensor,
    "Tensor": Tensor,
    "TensorOf": TensorOf,
    "TensorPart": TensorPart,
    "TensorShape": TensorShape,
    "TrainingInfo": TrainingInfo,
    "Type": Type,
    "ValueInfo": ValueInfo,
    "Weights": Weights,
    "time": time,
}

FIELDS: dict[type[Any], tuple[Field, ...]] = {
    AttrMeta: (
        Field("key", 0, "string", "", False, "", None, 1, False, ""),
        Field("require", 1, "bool", "?", False, "", False, 0, False, ""),
        Field("buffer_data", 2, "byte", "b", False, "DataType", 0, 0, False, ""),
        Field("buffer_ele_num", 3, "uint", "I", False, "", 0, 0, False, ""),
        Field("buffer", 4, "ubyte", "B", True, "", b"", 0, False, ""),
        Field("type", 5, "byte", "b", False, "AttributeType", None, 20, False, ""),
        Field("f", 6, "float", "f", False, "", None, 2, False, ""),
        Field("i", 7, "long", "q", False, "", None, 3, False, ""),
        Field("s", 8, "string", "", False, "", None, 4, False, ""),
        Field("t", 9, "table", "", False, "Tensor", None, 5, False, ""),
        Field("g", 10, "table", "", False, "Graph", None, 6, False, ""),
        Field("sparse_tensor", 11, "table", "", False, "SparseTensor", None, 22, False, ""),
        Field("tp", 12, "table", "", False, "Type", None, 14, False, ""),
        Field("floats", 13, "float", "f", True, "", b"", 7, False, ""),
        Field("ints", 14, "long", "q", True, "", (), 8, False, ""),
        Field("strings", 15, "string", "", True, "", (), 9, False, ""),
        Field("tensors", 16, "table", "", True, "Tensor", (), 10, False, ""),
        Field("graphs", 17, "table", "", True, "Graph", (), 11, False, ""),
        Field("sparse_tensors", 18, "table", "", True, "SparseTensor", (), 23, False, ""),
        Field("type_protos", 19, "table", "", True, "Type", (), 15, False, ""),
        Field("ref_attr_name", 20, "string", "", False, "", None, 21, False, ""),
        Field("doc_string", 21, "string", "", False, "", None, 13, False, ""),
        Field("unknown", 22, "ubyte", "B", True, "", b"", 0, False, ""),
        Field("packed", 23, "table", "", False, "Packed", None, 0, False, ""),
    ),
    Attributes: (
        Field("type", 0, "string", "", False, "", None, 0, False, ""),
        Field("meta_num", 1, "uint", "I", False, "", 0, 0, True, "buffer"),
        Field("meta_require_num", 2, "uint", "I", False, "", 0, 0, False, ""),
        Field("buffer", 3, "table", "", True, "AttrMeta", (), 0, False, ""),
    ),
    Connect: (
        Field("name", 0, "string", "", False, "", None, 0, False, ""),
        Field("necessary", 1, "bool", "?", False, "", False, 0, False, ""),
        Field("tensor_id", 2, "uint", "I", False, "", 0, 0, False, ""),
    ),
    ContainerOf: (
        Field("elem_type", 0, "table", "", False, "Type", None, 1, False, ""),
        Field("unknown", 1, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    DeviceConfiguration: (
        Field("name", 0, "string", "", False, "", None, 1, False, ""),
        Field("num_devices", 1, "int", "i", False, "", None, 2, False, ""),
        Field("device", 2, "string", "", True, "", (), 3, False, ""),
        Field("unknown", 3, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    DeviceGroup: (
        Field("key", 0, "long", "q", False, "", None, 1, False, ""),
        Field("value", 1, "long", "q", True, "", (), 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Dimension: (
        Field("dim_value", 0, "long", "q", False, "", None, 1, False, ""),
        Field("dim_param", 1, "string", "", False, "", None, 2, False, ""),
        Field("denotation", 2, "string", "", False, "", None, 3, False, ""),
        Field("unknown", 3, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Entry: (
        Field("key", 0, "string", "", False, "", None, 1, False, ""),
        Field("value", 1, "string", "", False, "", None, 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Function: (
        Field("name", 0, "string", "", False, "", None, 1, False, ""),
        Field("domain", 1, "string", "", False, "", None, 10, False, ""),
        Field("overload", 2, "string", "", False, "", None, 13, False, ""),
        Field("body", 3, "table", "", False, "Graph", None, 0, False, ""),
        Field("attribute", 4, "string", "", True, "", (), 6, False, ""),
        Field("attribute_proto", 5, "table", "", True, "AttrMeta", (), 11, False, ""),
        Field("opset_import", 6, "table", "", True, "OperatorSet", (), 9, False, ""),
        Field("doc_string", 7, "string", "", False, "", None, 8, False, ""),
        Field("metadata_props", 8, "table", "", True, "Entry", (), 14, False, ""),
        Field("unknown", 9, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Graph: (
        Field("name", 0, "string", "", False, "", None, 2, False, ""),
        Field("tensor_buffer", 1, "table", "", True, "Tensor", (), 0, False, ""),
        Field("layer_buffer", 2, "table", "", True, "Layer", (), 0, False, ""),
        Field("input", 3, "table", "", True, "ValueInfo", (), 11, False, ""),
        Field("output", 4, "table", "", True, "ValueInfo", (), 12, False, ""),
        Field("value_info", 5, "table", "", True, "ValueInfo", (), 13, False, ""),
        Field("initializer", 6, "uint", "I", True, "", (), 0, False, ""),
        Field("sparse_initializer", 7, "uint", "I", True, "", (), 0, False, ""),
        Field("quantization_annotation", 8, "table", "", True, "Quantization", (), 14, False, ""),
        Field("doc_string", 9, "string", "", False, "", None, 10, False, ""),
        Field("metadata_props", 10, "table", "", True, "Entry", (), 16, False, ""),
        Field("unknown", 11, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Layer: (
        Field("id", 0, "uint", "I", False, "", 0, 0, False, ""),
        Field("name", 1, "string", "", False, "", None, 3, False, ""),
        Field("type", 2, "string", "", False, "", None, 4, False, ""),
        Field("input_num", 3, "ubyte", "B", False, "", 0, 0, True, "input_id"),
        Field("output_num", 4, "ubyte", "B", False, "", 0, 0, True, "output_id"),
        Field("input_id", 5, "table", "", True, "Connect", (), 0, False, ""),
        Field("output_id", 6, "table", "", True, "Connect", (), 0, False, ""),
        Field("require_attrs", 7, "bool", "?", False, "", False, 0, True, "attrs"),
        Field("attrs", 8, "table", "", False, "Attributes", None, 0, False, ""),
        Field("domain", 9, "string", "", False, "", None, 7, False, ""),
        Field("overload", 10, "string", "", False, "", None, 8, False, ""),
        Field("doc_string", 11, "string", "", False, "", None, 6, False, ""),
        Field("metadata_props", 12, "table", "", True, "Entry", (), 9, False, ""),
        Field("device_configurations", 13, "table", "", True, "LayerDevices", (), 10, False, ""),
        Field("unknown", 14, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    LayerDevices: (
        Field("configuration_id", 0, "string", "", False, "", None, 1, False, ""),
        Field("sharding_spec", 1, "table", "", True, "ShardingSpec", (), 2, False, ""),
        Field("pipeline_stage", 2, "int", "i", False, "", None, 3, False, ""),
        Field("unknown", 3, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    MapOf: (
        Field("key_type", 0, "int", "i", False, "", None, 1, False, ""),
        Field("value_type", 1, "table", "", False, "Type", None, 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Member: (
        Field("path", 0, "string", "", False, "", None, 0, False, ""),
        Field("length", 1, "ulong", "Q", False, "", 0, 0, False, ""),
        Field("rest", 2, "uint", "I", False, "", 0, 0, False, ""),
        Field("pieces", 3, "struct", "", True, "Piece", (), 0, False, ""),
        Field("executable", 4, "bool", "?", False, "", False, 0, False, ""),
        Field("kind", 5, "byte", "b", False, "MemberKind", 0, 0, False, ""),
        Field("graph", 6, "uint", "I", False, "", None, 0, False, ""),
        Field("weights", 7, "uint", "I", True, "", (), 0, False, ""),
        Field("data_files", 8, "uint", "I", True, "", (), 0, False, ""),
    ),
    Opaque: (
        Field("domain", 0, "string", "", False, "", None, 1, False, ""),
        Field("name", 1, "string", "", False, "", None, 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    OperatorSet: (
        Field("domain", 0, "string", "", False, "", None, 1, False, ""),
        Field("version", 1, "long", "q", False, "", None, 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    PModel: (
        Field("author", 0, "string", "", False, "", None, 0, False, ""),
        Field("create_time", 1, "table", "", False, "time", None, 0, False, ""),
        Field("version", 2, "string", "", False, "", None, 0, False, ""),
        Field("model_name", 3, "string", "", False, "", None, 0, False, ""),
        Field("model_runtime_input_num", 4, "uint", "I", False, "", 0, 0, True, "model_runtime_input_id"),
        Field("model_runtime_output_num", 5, "uint", "I", False, "", 0, 0, True, "model_runtime_output_id"),
        Field("model_runtime_input_id", 6, "uint", "I", True, "", (), 0, False, ""),
        Field("model_runtime_output_id", 7, "uint", "I", True, "", (), 0, False, ""),
        Field("all_tensor_num", 8, "uint", "I", False, "", 0, 0, True, "tensor_buffer"),
        Field("tensor_buffer", 9, "table", "", True, "Tensor", (), 0, False, ""),
        Field("layer_num", 10, "uint", "I", False, "", 0, 0, True, "layer_buffer"),
        Field("layer_buffer", 11, "table", "", True, "Layer", (), 0, False, ""),
        Field("format_version", 12, "ushort", "H", False, "", 0, 0, False, ""),
        Field("required_features", 13, "string", "", True, "", (), 0, False, ""),
        Field("segments", 14, "struct", "", True, "Segment", (), 0, False, ""),
        Field("name_index", 15, "uint", "I", True, "", (), 0, True, ""),
        Field("graph", 16, "table", "", False, "Graph", None, 7, False, ""),
        Field("ir_version", 17, "long", "q", False, "", None, 1, False, ""),
        Field("opset_import", 18, "table", "", True, "OperatorSet", (), 8, False, ""),
        Field("producer_name", 19, "string", "", False, "", None, 2, False, ""),
        Field("producer_version", 20, "string", "", False, "", None, 3, False, ""),
        Field("domain", 21, "string", "", False, "", None, 4, False, ""),
        Field("model_version", 22, "long", "q", False, "", None, 5, False, ""),
        Field("doc_string", 23, "string", "", False, "", None, 6, False, ""),
        Field("metadata_props", 24, "table", "", True, "Entry", (), 14, False, ""),
        Field("training_info", 25, "table", "", True, "TrainingInfo", (), 20, False, ""),
        Field("functions", 26, "table", "", True, "Function", (), 25, False, ""),
        Field("configuration", 27, "table", "", True, "DeviceConfiguration", (), 26, False, ""),
        Field("unknown", 28, "ubyte", "B", True, "", b"", 0, False, ""),
        Field("transposes", 29, "struct", "", True, "Transpose", (), 0, False, ""),
        Field("members", 30, "table", "", True, "Member", (), 0, False, ""),
    ),
    Packed: (
        Field("values", 0, "ubyte", "B", True, "", b"", 0, False, ""),
        Field("lengths", 1, "ubyte", "B", True, "", b"", 0, False, ""),
        Field("indices", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Quantization: (
        Field("tensor_name", 0, "string", "", False, "", None, 1, False, ""),
        Field("quant_parameter_tensor_names", 1, "table", "", True, "Entry", (), 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    ShardedDim: (
        Field("axis", 0, "long", "q", False, "", None, 1, False, ""),
        Field("simple_sharding", 1, "table", "", True, "SimpleShardedDim", (), 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    ShardingSpec: (
        Field("tensor_name", 0, "string", "", False, "", None, 1, False, ""),
        Field("device", 1, "long", "q", True, "", (), 2, False, ""),
        Field("index_to_device_group_map", 2, "table", "", True, "DeviceGroup", (), 3, False, ""),
        Field("sharded_dim", 3, "table", "", True, "ShardedDim", (), 4, False, ""),
        Field("unknown", 4, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    SimpleShardedDim: (
        Field("dim_value", 0, "long", "q", False, "", None, 1, False, ""),
        Field("dim_param", 1, "string", "", False, "", None, 2, False, ""),
        Field("num_shards", 2, "long", "q", False, "", None, 3, False, ""),
        Field("unknown", 3, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    SparseTensor: (
        Field("values", 0, "table", "", False, "Tensor", None, 1, False, ""),
        Field("indices", 1, "table", "", False, "Tensor", None, 2, False, ""),
        Field("dims", 2, "long", "q", True, "", (), 3, False, ""),
        Field("unknown", 3, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Tensor: (
        Field("id", 0, "uint", "I", False, "", 0, 0, False, ""),
        Field("name", 1, "string", "", False, "", None, 8, False, ""),
        Field("tesor_type", 2, "byte", "b", False, "TensorType", 0, 0, False, ""),
        Field("data_type", 3, "byte", "b", False, "DataType", 0, 0, False, ""),
        Field("data_layout", 4, "byte", "b", False, "DataLayout", 0, 0, False, ""),
        Field("shape", 5, "table", "", False, "TensorShape", None, 0, False, ""),
        Field("weights", 6, "table", "", False, "Weights", None, 0, False, ""),
        Field("onnx_data_type", 7, "int", "i", False, "", None, 2, False, ""),
        Field("sparse", 8, "table", "", False, "SparseTensor", None, 0, False, ""),
        Field("part", 9, "table", "", False, "TensorPart", None, 3, False, ""),
        Field("doc_string", 10, "string", "", False, "", None, 12, False, ""),
        Field("metadata_props", 11, "table", "", True, "Entry", (), 16, False, ""),
        Field("unknown", 12, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    TensorOf: (
        Field("elem_type", 0, "int", "i", False, "", None, 1, False, ""),
        Field("shape", 1, "table", "", False, "TensorShape", None, 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    TensorPart: (
        Field("begin", 0, "long", "q", False, "", None, 1, False, ""),
        Field("end", 1, "long", "q", False, "", None, 2, False, ""),
        Field("unknown", 2, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    TensorShape: (
        Field("dimsize", 0, "ubyte", "B", False, "", 0, 0, True, "dims"),
        Field("dims", 1, "uint", "I", True, "", (), 0, False, ""),
        Field("dim", 2, "table", "", True, "Dimension", (), 1, False, ""),
        Field("unknown", 3, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    TrainingInfo: (
        Field("initialization", 0, "table", "", False, "Graph", None, 1, False, ""),
        Field("algorithm", 1, "table", "", False, "Graph", None, 2, False, ""),
        Field("initialization_binding", 2, "table", "", True, "Entry", (), 3, False, ""),
        Field("update_binding", 3, "table", "", True, "Entry", (), 4, False, ""),
        Field("unknown", 4, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Type: (
        Field("tensor_type", 0, "table", "", False, "TensorOf", None, 1, False, ""),
        Field("sequence_type", 1, "table", "", False, "ContainerOf", None, 4, False, ""),
        Field("map_type", 2, "table", "", False, "MapOf", None, 5, False, ""),
        Field("denotation", 3, "string", "", False, "", None, 6, False, ""),
        Field("opaque_type", 4, "table", "", False, "Opaque", None, 7, False, ""),
        Field("sparse_tensor_type", 5, "table", "", False, "TensorOf", None, 8, False, ""),
        Field("optional_type", 6, "table", "", False, "ContainerOf", None, 9, False, ""),
        Field("unknown", 7, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    ValueInfo: (
        Field("tensor_id", 0, "uint", "I", False, "", 0, 0, False, ""),
        Field("type", 1, "table", "", False, "Type", None, 2, False, ""),
        Field("untyped", 2, "bool", "?", False, "", False, 0, False, ""),
        Field("doc_string", 3, "string", "", False, "", None, 3, False, ""),
        Field("metadata_props", 4, "table", "", True, "Entry", (), 4, False, ""),
        Field("unknown", 5, "ubyte", "B", True, "", b"", 0, False, ""),
    ),
    Weights: (
        Field("ele_bytes", 0, "ubyte", "B", False, "", 0, 0, True, ""),
        Field("ele_num", 1, "ulong", "Q", False, "", 0, 0, True, ""),
        Field("buffer", 2, "ubyte", "B", True, "", b"", 0, False, ""),
        Field("segment", 3, "uint", "I", False, "", None, 0, False, ""),
        Field("encoding", 4, "byte", "b", False, "Encoding", 0, 0, False, ""),
        Field("data_location", 5, "byte", "b", False, "DataLocation", None, 14, False, ""),
        Field("external_data", 6, "table", "", True, "Entry", (), 13, False, ""),
        Field("string_data", 7, "string", "", True, "", (), 6, False, ""),
        Field("float_data", 8, "float", "f", True, "", b"", 4, False, ""),
        Field("int32_data", 9, "int", "i", True, "", b"", 5, False, ""),
        Field("int64_data", 10, "long", "q", True, "", b"", 7, False, ""),
        Field("double_data", 11, "double", "d", True, "", b"", 10, False, ""),
        Field("uint64_data", 12, "ulong", "Q", True, "", b"", 11, False, ""),
        Field("packed", 13, "table", "", False, "Packed", None, 0, False, ""),
    ),
    time: (
        Field("year", 0, "uint", "I", False, "", 1998, 0, False, ""),
        Field("month", 1, "ubyte", "B", False, "", 10, 0, False, ""),
        Field("day", 2, "ubyte", "B", False, "", 11, 0, False, ""),
        Field("hour", 3, "ubyte", "B", False, "", 6, 0, False, ""),
        Field("min", 4, "ubyte", "B", False, "", 6, 0, False, ""),
        Field("sec", 5, "ubyte", "B", False, "", 6, 0, False, ""),
    ),
}
