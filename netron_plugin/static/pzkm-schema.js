// Generated from schema/pzkm.fbs by netron_plugin/templates/pzkm-schema.js.j2. Do not edit.

export const IDENTIFIER = 'PZKM';

export const HEADER = Object.freeze({
    magic: 'PZKH',
    major: 1,
    length: 64,
    maxLength: 4096,
});

/** The names that `required_features` may hold. */
export const FEATURES = Object.freeze(['packed_lists', 'integers_codec', 'transposed_segments', 'bundle']);

export const BUNDLE = Object.freeze({ feature: 'bundle', maxMembers: 100000 });

/** For each `Codec`: the highest filter that its chunks may name, or null if the bytes are stored as they are. */
export const CODECS = new Map([
    [0, { lastFilter: null }],
    [1, { lastFilter: 1 }],
    [2, { lastFilter: 3 }],
]);

export const Filter = Object.freeze({
    NONE: 0,
    ROTATE: 1,
    ZIGZAG: 2,
    DELTA: 3,
});

/** What a FlatBuffer of `length` bytes may ask of its reader: see schema/limits.py. */
export const LIMITS = Object.freeze({
    length: 2147483647,
    depth: 140,
    tableSize: 64,
    decoded: (length) => 65536 + 2 * length,
    expanded: (length) => 33554432 + 64 * length,
});

/** For each element type: its `DataType`, ONNX's number and the bits in an element. */
export const ELEMENTS = [
    { code: 9, onnx: 1, name: 'float32', bits: 32 },
    { code: 5, onnx: 2, name: 'uint8', bits: 8 },
    { code: 4, onnx: 3, name: 'int8', bits: 8 },
    { code: 7, onnx: 4, name: 'uint16', bits: 16 },
    { code: 6, onnx: 5, name: 'int16', bits: 16 },
    { code: 0, onnx: 6, name: 'int32', bits: 32 },
    { code: 17, onnx: 7, name: 'int64', bits: 64 },
    { code: 21, onnx: 8, name: 'string', bits: 0 },
    { code: 1, onnx: 9, name: 'bool', bits: 8 },
    { code: 8, onnx: 10, name: 'float16', bits: 16 },
    { code: 19, onnx: 11, name: 'float64', bits: 64 },
    { code: 14, onnx: 12, name: 'uint32', bits: 32 },
    { code: 18, onnx: 13, name: 'uint64', bits: 64 },
    { code: 22, onnx: 14, name: 'complex64', bits: 64 },
    { code: 23, onnx: 15, name: 'complex128', bits: 128 },
    { code: 20, onnx: 16, name: 'bfloat16', bits: 16 },
    { code: 24, onnx: 17, name: 'float8_e4m3fn', bits: 8 },
    { code: 25, onnx: 18, name: 'float8_e4m3fnuz', bits: 8 },
    { code: 26, onnx: 19, name: 'float8_e5m2', bits: 8 },
    { code: 27, onnx: 20, name: 'float8_e5m2fnuz', bits: 8 },
    { code: 3, onnx: 21, name: 'uint4', bits: 4 },
    { code: 2, onnx: 22, name: 'int4', bits: 4 },
    { code: 29, onnx: 23, name: 'float4_e2m1fn', bits: 4 },
    { code: 28, onnx: 24, name: 'float8_e8m0fnu', bits: 8 },
    { code: 30, onnx: 25, name: 'uint2', bits: 2 },
    { code: 31, onnx: 26, name: 'int2', bits: 2 },
    { code: 32, onnx: 27, name: 'float6_e2m3fn', bits: 6 },
    { code: 33, onnx: 28, name: 'float6_e3m2fn', bits: 6 },
    { code: 10, onnx: 22, name: 'int4', bits: 4 },
    { code: 11, onnx: 3, name: 'int8', bits: 8 },
    { code: 12, onnx: 21, name: 'uint4', bits: 4 },
    { code: 13, onnx: 2, name: 'uint8', bits: 8 },
    { code: 15, onnx: 3, name: 'int8', bits: 8 },
];

export const AttributeType = Object.freeze({
    UNDEFINED: 0,
    FLOAT: 1,
    INT: 2,
    STRING: 3,
    TENSOR: 4,
    GRAPH: 5,
    FLOATS: 6,
    INTS: 7,
    STRINGS: 8,
    TENSORS: 9,
    GRAPHS: 10,
    SPARSE_TENSOR: 11,
    SPARSE_TENSORS: 12,
    TYPE_PROTO: 13,
    TYPE_PROTOS: 14,
});

export const Codec = Object.freeze({
    STORED: 0,
    PLANES: 1,
    INTEGERS: 2,
});

export const DataLayout = Object.freeze({
    NCHW: 0,
    NHWC: 1,
    ND: 2,
    NCD: 3,
});

export const DataLocation = Object.freeze({
    DEFAULT: 0,
    EXTERNAL: 1,
});

export const DataType = Object.freeze({
    INT32: 0,
    BOOL: 1,
    INT4: 2,
    UINT4: 3,
    INT8: 4,
    UINT8: 5,
    INT16: 6,
    UINT16: 7,
    FP16: 8,
    FP32: 9,
    QSYMMEINT4: 10,
    QSYMMEINT8: 11,
    QASYMMEUINT4: 12,
    QASYMMEUINT8: 13,
    UINT32: 14,
    CHAR: 15,
    UNDEFINED: 16,
    INT64: 17,
    UINT64: 18,
    FP64: 19,
    BF16: 20,
    STRING: 21,
    COMPLEX64: 22,
    COMPLEX128: 23,
    FP8E4M3FN: 24,
    FP8E4M3FNUZ: 25,
    FP8E5M2: 26,
    FP8E5M2FNUZ: 27,
    FP8E8M0: 28,
    FP4E2M1: 29,
    UINT2: 30,
    INT2: 31,
    FP6E2M3: 32,
    FP6E3M2: 33,
});

export const Encoding = Object.freeze({
    RAW_DATA: 0,
    TYPED: 1,
    EXTERNAL: 2,
    NONE: 3,
});

export const MemberKind = Object.freeze({
    FILE: 0,
    ONNX: 1,
    PZKM: 2,
});

export const TensorType = Object.freeze({
    CONST: 0,
    DYNAMIC: 1,
});

const Piece = {
    size: 24,
    read: (reader, at) => ({
        offset: reader.ulong(at + 0),
        length: reader.ulong(at + 8),
        segment: reader.uint(at + 16),
        varint_type: reader.uint(at + 20),
    }),
};

const Segment = {
    size: 32,
    read: (reader, at) => ({
        offset: reader.ulong(at + 0),
        stored_length: reader.ulong(at + 8),
        raw_length: reader.ulong(at + 16),
        codec: reader.uint(at + 24),
        crc32: reader.uint(at + 28),
    }),
};

const Transpose = {
    size: 24,
    read: (reader, at) => ({
        rows: reader.ulong(at + 0),
        columns: reader.ulong(at + 8),
        width: reader.uint(at + 16),
        segment: reader.uint(at + 20),
    }),
};

export const AttrMeta = {
    shared: true,
    read: (reader, at) => ({
        key: reader.string(at, 0),
        require: reader.scalar(at, 1, 'bool', false),
        buffer_data: reader.scalar(at, 2, 'byte', 0),
        buffer_ele_num: reader.scalar(at, 3, 'uint', 0),
        buffer: reader.bytes(at, 4),
        type: reader.scalar(at, 5, 'byte', null),
        f: reader.scalar(at, 6, 'float', null),
        i: reader.scalar(at, 7, 'long', null),
        s: reader.string(at, 8),
        t: reader.table(at, 9, Tensor),
        g: reader.table(at, 10, Graph),
        sparse_tensor: reader.table(at, 11, SparseTensor),
        tp: reader.table(at, 12, Type),
        floats: reader.numbers(at, 13, 'float'),
        ints: reader.numbers(at, 14, 'long'),
        strings: reader.strings(at, 15),
        tensors: reader.tables(at, 16, Tensor),
        graphs: reader.tables(at, 17, Graph),
        sparse_tensors: reader.tables(at, 18, SparseTensor),
        type_protos: reader.tables(at, 19, Type),
        ref_attr_name: reader.string(at, 20),
        doc_string: reader.string(at, 21),
        packed: reader.table(at, 23, Packed),
    }),
};

export const Attributes = {
    shared: true,
    read: (reader, at) => ({
        type: reader.string(at, 0),
        meta_require_num: reader.scalar(at, 2, 'uint', 0),
        buffer: reader.tables(at, 3, AttrMeta),
    }),
};

export const Connect = {
    shared: true,
    read: (reader, at) => ({
        name: reader.string(at, 0),
        necessary: reader.scalar(at, 1, 'bool', false),
        tensor_id: reader.scalar(at, 2, 'uint', 0),
    }),
};

export const ContainerOf = {
    shared: true,
    read: (reader, at) => ({
        elem_type: reader.table(at, 0, Type),
    }),
};

export const DeviceConfiguration = {
    shared: false,
    read: (reader, at) => ({
        name: reader.string(at, 0),
        num_devices: reader.scalar(at, 1, 'int', null),
        device: reader.strings(at, 2),
    }),
};

export const DeviceGroup = {
    shared: false,
    read: (reader, at) => ({
        key: reader.scalar(at, 0, 'long', null),
        value: reader.numbers(at, 1, 'long'),
    }),
};

export const Dimension = {
    shared: true,
    read: (reader, at) => ({
        dim_value: reader.scalar(at, 0, 'long', null),
        dim_param: reader.string(at, 1),
        denotation: reader.string(at, 2),
    }),
};

export const Entry = {
    shared: true,
    read: (reader, at) => ({
        key: reader.string(at, 0),
        value: reader.string(at, 1),
    }),
};

export const Function = {
    shared: false,
    read: (reader, at) => ({
        name: reader.string(at, 0),
        domain: reader.string(at, 1),
        overload: reader.string(at, 2),
        body: reader.table(at, 3, Graph),
        attribute: reader.strings(at, 4),
        attribute_proto: reader.tables(at, 5, AttrMeta),
        opset_import: reader.tables(at, 6, OperatorSet),
        doc_string: reader.string(at, 7),
        metadata_props: reader.tables(at, 8, Entry),
    }),
};

export const Graph = {
    shared: false,
    read: (reader, at) => ({
        name: reader.string(at, 0),
        tensor_buffer: reader.tables(at, 1, Tensor),
        layer_buffer: reader.tables(at, 2, Layer),
        input: reader.tables(at, 3, ValueInfo),
        output: reader.tables(at, 4, ValueInfo),
        value_info: reader.tables(at, 5, ValueInfo),
        initializer: reader.numbers(at, 6, 'uint'),
        sparse_initializer: reader.numbers(at, 7, 'uint'),
        quantization_annotation: reader.tables(at, 8, Quantization),
        doc_string: reader.string(at, 9),
        metadata_props: reader.tables(at, 10, Entry),
    }),
};

export const Layer = {
    shared: false,
    read: (reader, at) => ({
        id: reader.scalar(at, 0, 'uint', 0),
        name: reader.string(at, 1),
        type: reader.string(at, 2),
        input_id: reader.tables(at, 5, Connect),
        output_id: reader.tables(at, 6, Connect),
        attrs: reader.table(at, 8, Attributes),
        domain: reader.string(at, 9),
        overload: reader.string(at, 10),
        doc_string: reader.string(at, 11),
        metadata_props: reader.tables(at, 12, Entry),
        device_configurations: reader.tables(at, 13, LayerDevices),
    }),
};

export const LayerDevices = {
    shared: false,
    read: (reader, at) => ({
        configuration_id: reader.string(at, 0),
        sharding_spec: reader.tables(at, 1, ShardingSpec),
        pipeline_stage: reader.scalar(at, 2, 'int', null),
    }),
};

export const MapOf = {
    shared: true,
    read: (reader, at) => ({
        key_type: reader.scalar(at, 0, 'int', null),
        value_type: reader.table(at, 1, Type),
    }),
};

export const Member = {
    shared: false,
    read: (reader, at) => ({
        path: reader.string(at, 0),
        length: reader.scalar(at, 1, 'ulong', 0n),
        rest: reader.scalar(at, 2, 'uint', 0),
        pieces: reader.structs(at, 3, Piece),
        executable: reader.scalar(at, 4, 'bool', false),
        kind: reader.scalar(at, 5, 'byte', 0),
        graph: reader.scalar(at, 6, 'uint', null),
        weights: reader.numbers(at, 7, 'uint'),
        data_files: reader.numbers(at, 8, 'uint'),
    }),
};

export const Opaque = {
    shared: true,
    read: (reader, at) => ({
        domain: reader.string(at, 0),
        name: reader.string(at, 1),
    }),
};

export const OperatorSet = {
    shared: true,
    read: (reader, at) => ({
        domain: reader.string(at, 0),
        version: reader.scalar(at, 1, 'long', null),
    }),
};

export const PModel = {
    shared: false,
    read: (reader, at) => ({
        author: reader.string(at, 0),
        create_time: reader.table(at, 1, time),
        version: reader.string(at, 2),
        model_name: reader.string(at, 3),
        model_runtime_input_id: reader.numbers(at, 6, 'uint'),
        model_runtime_output_id: reader.numbers(at, 7, 'uint'),
        tensor_buffer: reader.tables(at, 9, Tensor),
        layer_buffer: reader.tables(at, 11, Layer),
        format_version: reader.scalar(at, 12, 'ushort', 0),
        required_features: reader.strings(at, 13),
        segments: reader.structs(at, 14, Segment),
        graph: reader.table(at, 16, Graph),
        ir_version: reader.scalar(at, 17, 'long', null),
        opset_import: reader.tables(at, 18, OperatorSet),
        producer_name: reader.string(at, 19),
        producer_version: reader.string(at, 20),
        domain: reader.string(at, 21),
        model_version: reader.scalar(at, 22, 'long', null),
        doc_string: reader.string(at, 23),
        metadata_props: reader.tables(at, 24, Entry),
        training_info: reader.tables(at, 25, TrainingInfo),
        functions: reader.tables(at, 26, Function),
        configuration: reader.tables(at, 27, DeviceConfiguration),
        transposes: reader.structs(at, 29, Transpose),
        members: reader.tables(at, 30, Member),
    }),
};

export const Packed = {
    shared: false,
    read: (reader, at) => ({
        values: reader.bytes(at, 0),
        lengths: reader.bytes(at, 1),
        indices: reader.bytes(at, 2),
    }),
};

export const Quantization = {
    shared: false,
    read: (reader, at) => ({
        tensor_name: reader.string(at, 0),
        quant_parameter_tensor_names: reader.tables(at, 1, Entry),
    }),
};

export const ShardedDim = {
    shared: false,
    read: (reader, at) => ({
        axis: reader.scalar(at, 0, 'long', null),
        simple_sharding: reader.tables(at, 1, SimpleShardedDim),
    }),
};

export const ShardingSpec = {
    shared: false,
    read: (reader, at) => ({
        tensor_name: reader.string(at, 0),
        device: reader.numbers(at, 1, 'long'),
        index_to_device_group_map: reader.tables(at, 2, DeviceGroup),
        sharded_dim: reader.tables(at, 3, ShardedDim),
    }),
};

export const SimpleShardedDim = {
    shared: false,
    read: (reader, at) => ({
        dim_value: reader.scalar(at, 0, 'long', null),
        dim_param: reader.string(at, 1),
        num_shards: reader.scalar(at, 2, 'long', null),
    }),
};

export const SparseTensor = {
    shared: false,
    read: (reader, at) => ({
        values: reader.table(at, 0, Tensor),
        indices: reader.table(at, 1, Tensor),
        dims: reader.numbers(at, 2, 'long'),
    }),
};

export const Tensor = {
    shared: false,
    read: (reader, at) => ({
        id: reader.scalar(at, 0, 'uint', 0),
        name: reader.string(at, 1),
        tesor_type: reader.scalar(at, 2, 'byte', 0),
        data_type: reader.scalar(at, 3, 'byte', 0),
        data_layout: reader.scalar(at, 4, 'byte', 0),
        shape: reader.table(at, 5, TensorShape),
        weights: reader.table(at, 6, Weights),
        onnx_data_type: reader.scalar(at, 7, 'int', null),
        sparse: reader.table(at, 8, SparseTensor),
        part: reader.table(at, 9, TensorPart),
        doc_string: reader.string(at, 10),
        metadata_props: reader.tables(at, 11, Entry),
    }),
};

export const TensorOf = {
    shared: true,
    read: (reader, at) => ({
        elem_type: reader.scalar(at, 0, 'int', null),
        shape: reader.table(at, 1, TensorShape),
    }),
};

export const TensorPart = {
    shared: false,
    read: (reader, at) => ({
        begin: reader.scalar(at, 0, 'long', null),
        end: reader.scalar(at, 1, 'long', null),
    }),
};

export const TensorShape = {
    shared: true,
    read: (reader, at) => ({
        dims: reader.numbers(at, 1, 'uint'),
        dim: reader.tables(at, 2, Dimension),
    }),
};

export const TrainingInfo = {
    shared: false,
    read: (reader, at) => ({
        initialization: reader.table(at, 0, Graph),
        algorithm: reader.table(at, 1, Graph),
        initialization_binding: reader.tables(at, 2, Entry),
        update_binding: reader.tables(at, 3, Entry),
    }),
};

export const Type = {
    shared: true,
    read: (reader, at) => ({
        tensor_type: reader.table(at, 0, TensorOf),
        sequence_type: reader.table(at, 1, ContainerOf),
        map_type: reader.table(at, 2, MapOf),
        denotation: reader.string(at, 3),
        opaque_type: reader.table(at, 4, Opaque),
        sparse_tensor_type: reader.table(at, 5, TensorOf),
        optional_type: reader.table(at, 6, ContainerOf),
    }),
};

export const ValueInfo = {
    shared: false,
    read: (reader, at) => ({
        tensor_id: reader.scalar(at, 0, 'uint', 0),
        type: reader.table(at, 1, Type),
        untyped: reader.scalar(at, 2, 'bool', false),
        doc_string: reader.string(at, 3),
        metadata_props: reader.tables(at, 4, Entry),
    }),
};

export const Weights = {
    shared: true,
    read: (reader, at) => ({
        buffer: reader.bytes(at, 2),
        segment: reader.scalar(at, 3, 'uint', null),
        encoding: reader.scalar(at, 4, 'byte', 0),
        data_location: reader.scalar(at, 5, 'byte', null),
        external_data: reader.tables(at, 6, Entry),
        string_data: reader.strings(at, 7),
        float_data: reader.numbers(at, 8, 'float'),
        int32_data: reader.numbers(at, 9, 'int'),
        int64_data: reader.numbers(at, 10, 'long'),
        double_data: reader.numbers(at, 11, 'double'),
        uint64_data: reader.numbers(at, 12, 'ulong'),
        packed: reader.table(at, 13, Packed),
    }),
};

export const time = {
    shared: false,
    read: (reader, at) => ({
        year: reader.scalar(at, 0, 'uint', 1998),
        month: reader.scalar(at, 1, 'ubyte', 10),
        day: reader.scalar(at, 2, 'ubyte', 11),
        hour: reader.scalar(at, 3, 'ubyte', 6),
        min: reader.scalar(at, 4, 'ubyte', 6),
        sec: reader.scalar(at, 5, 'ubyte', 6),
    }),
};

/** The number of slots in the root table before format 1.0. */
export const FIRST_GENERATION_SLOTS = 12;

/** What the names of 2021 attributes say of their values. */
export const ATTRIBUTES_2021 = Object.freeze({
    enums: new Map([
        ['activationFunction', [
            'Sigmoid', 'TanH', 'Linear', 'ReLu', 'BoundedReLu', 'SoftReLu', 'LeakyReLu', 'Abs', 'Sqrt',
            'Square', 'Elu', 'HardSwish', 'Gelu',
        ]],
        ['method', [
            'NearestNeighbor', 'Bilinear',
        ]],
        ['normChannelType', [
            'Across', 'Within',
        ]],
        ['normMethodType', [
            'LocalBrightness', 'LocalContrast',
        ]],
        ['outputShapeRounding', [
            'Floor', 'Ceiling',
        ]],
        ['paddingMethod', [
            'IgnoreValue', 'Exclude',
        ]],
        ['poolType', [
            'Max', 'Average', 'L2',
        ]],
    ]),
    booleans: [
        'keepDims', 'transposeWeightsMatrix', 'useRegularNms',
    ],
    lists: [
        'axis', 'begin', 'blockShape', 'crops', 'dimMappings', 'end', 'inputShape', 'padList', 'stride',
        'targetShape',
    ],
});
