# Generated from schema/pzkm.fbs by `make generate`. Do not edit.
"""Records to FlatBuffer bytes. Each method writes one table and returns its distance from the end."""

from pzkm.schema import records
from pzkm.schema.packing import Layouts, Packing

_AttrMeta = Layouts((0, ""), (4, ""), (8, ""), (9, ""), (10, ""), (11, ""), (12, ""), (13, ""), (14, ""), (15, ""), (16, ""), (17, ""), (18, ""), (19, ""), (20, ""), (21, ""), (22, ""), (23, ""), (7, "q"), (3, "I"), (6, "4s"), (1, "?"), (2, "b"), (5, "b"), )
_Attributes = Layouts((0, ""), (3, ""), (1, "I"), (2, "I"), )
_Connect = Layouts((0, ""), (2, "I"), (1, "?"), )
_ContainerOf = Layouts((0, ""), (1, ""), )
_DeviceConfiguration = Layouts((0, ""), (2, ""), (3, ""), (1, "i"), )
_DeviceGroup = Layouts((1, ""), (2, ""), (0, "q"), )
_Dimension = Layouts((1, ""), (2, ""), (3, ""), (0, "q"), )
_Entry = Layouts((0, ""), (1, ""), (2, ""), )
_Function = Layouts((0, ""), (1, ""), (2, ""), (3, ""), (4, ""), (5, ""), (6, ""), (7, ""), (8, ""), (9, ""), )
_Graph = Layouts((0, ""), (1, ""), (2, ""), (3, ""), (4, ""), (5, ""), (6, ""), (7, ""), (8, ""), (9, ""), (10, ""), (11, ""), )
_Layer = Layouts((1, ""), (2, ""), (5, ""), (6, ""), (8, ""), (9, ""), (10, ""), (11, ""), (12, ""), (13, ""), (14, ""), (0, "I"), (3, "B"), (4, "B"), (7, "?"), )
_LayerDevices = Layouts((0, ""), (1, ""), (3, ""), (2, "i"), )
_MapOf = Layouts((1, ""), (2, ""), (0, "i"), )
_Opaque = Layouts((0, ""), (1, ""), (2, ""), )
_OperatorSet = Layouts((0, ""), (2, ""), (1, "q"), )
_PModel = Layouts((14, ""), (29, ""), (0, ""), (1, ""), (2, ""), (3, ""), (6, ""), (7, ""), (9, ""), (11, ""), (13, ""), (15, ""), (16, ""), (18, ""), (19, ""), (20, ""), (21, ""), (23, ""), (24, ""), (25, ""), (26, ""), (27, ""), (28, ""), (17, "q"), (22, "q"), (4, "I"), (5, "I"), (8, "I"), (10, "I"), (12, "H"), )
_Packed = Layouts((0, ""), (1, ""), (2, ""), )
_Quantization = Layouts((0, ""), (1, ""), (2, ""), )
_ShardedDim = Layouts((1, ""), (2, ""), (0, "q"), )
_ShardingSpec = Layouts((0, ""), (1, ""), (2, ""), (3, ""), (4, ""), )
_SimpleShardedDim = Layouts((1, ""), (3, ""), (0, "q"), (2, "q"), )
_SparseTensor = Layouts((0, ""), (1, ""), (2, ""), (3, ""), )
_Tensor = Layouts((1, ""), (5, ""), (6, ""), (8, ""), (9, ""), (10, ""), (11, ""), (12, ""), (0, "I"), (7, "i"), (2, "b"), (3, "b"), (4, "b"), )
_TensorOf = Layouts((1, ""), (2, ""), (0, "i"), )
_TensorPart = Layouts((2, ""), (0, "q"), (1, "q"), )
_TensorShape = Layouts((1, ""), (2, ""), (3, ""), (0, "B"), )
_TrainingInfo = Layouts((0, ""), (1, ""), (2, ""), (3, ""), (4, ""), )
_Type = Layouts((0, ""), (1, ""), (2, ""), (3, ""), (4, ""), (5, ""), (6, ""), (7, ""), )
_ValueInfo = Layouts((1, ""), (3, ""), (4, ""), (5, ""), (0, "I"), (2, "?"), )
_Weights = Layouts((2, ""), (6, ""), (7, ""), (8, ""), (9, ""), (10, ""), (11, ""), (12, ""), (13, ""), (1, "Q"), (3, "I"), (0, "B"), (4, "b"), (5, "b"), )
_time = Layouts((0, "I"), (1, "B"), (2, "B"), (3, "B"), (4, "B"), (5, "B"), )


class Packer(Packing):
    def AttrMeta(self, r: records.AttrMeta) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.key is not None:
            mask |= 1
            children.append(self.string(r.key))
        if r.buffer:
            mask |= 2
            children.append(self.bytes(r.buffer, 1))
        if r.s is not None:
            mask |= 4
            children.append(self.string(r.s))
        if r.t is not None:
            mask |= 8
            children.append(self.Tensor(r.t))
        if r.g is not None:
            mask |= 16
            children.append(self.Graph(r.g))
        if r.sparse_tensor is not None:
            mask |= 32
            children.append(self.SparseTensor(r.sparse_tensor))
        if r.tp is not None:
            mask |= 64
            children.append(self.Type(r.tp))
        if r.floats:
            mask |= 128
            children.append(self.bytes(r.floats, 4))
        if r.ints:
            mask |= 256
            children.append(self.numbers(r.ints, "q"))
        if r.strings:
            mask |= 512
            children.append(self.strings(r.strings))
        if r.tensors:
            mask |= 1024
            children.append(self.offsets(list(map(self.Tensor, r.tensors))))
        if r.graphs:
            mask |= 2048
            children.append(self.offsets(list(map(self.Graph, r.graphs))))
        if r.sparse_tensors:
            mask |= 4096
            children.append(self.offsets(list(map(self.SparseTensor, r.sparse_tensors))))
        if r.type_protos:
            mask |= 8192
            children.append(self.offsets(list(map(self.Type, r.type_protos))))
        if r.ref_attr_name is not None:
            mask |= 16384
            children.append(self.string(r.ref_attr_name))
        if r.doc_string is not None:
            mask |= 32768
            children.append(self.string(r.doc_string))
        if r.unknown:
            mask |= 65536
            children.append(self.bytes(r.unknown, 1))
        if r.packed is not None:
            mask |= 131072
            children.append(self.Packed(r.packed))
        if r.i is not None:
            mask |= 262144
            scalars.append(r.i)
        if r.buffer_ele_num:
            mask |= 524288
            scalars.append(r.buffer_ele_num)
        if r.f is not None:
            mask |= 1048576
            scalars.append(r.f)
        if r.require:
            mask |= 2097152
            scalars.append(r.require)
        if r.buffer_data:
            mask |= 4194304
            scalars.append(r.buffer_data)
        if r.type is not None:
            mask |= 8388608
            scalars.append(r.type)
        return self.shared_table(r, before, _AttrMeta[mask], children, scalars)

    def Attributes(self, r: records.Attributes) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.type is not None:
            mask |= 1
            children.append(self.string(r.type))
        if r.buffer:
            mask |= 2
            children.append(self.offsets(list(map(self.AttrMeta, r.buffer))))
        if r.buffer:
            mask |= 4
            scalars.append(len(r.buffer))
        if r.meta_require_num:
            mask |= 8
            scalars.append(r.meta_require_num)
        return self.shared_table(r, before, _Attributes[mask], children, scalars)

    def Connect(self, r: records.Connect) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.name is not None:
            mask |= 1
            children.append(self.string(r.name))
        if r.tensor_id:
            mask |= 2
            scalars.append(r.tensor_id)
        if r.necessary:
            mask |= 4
            scalars.append(r.necessary)
        return self.shared_table(r, before, _Connect[mask], children, scalars)

    def ContainerOf(self, r: records.ContainerOf) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.elem_type is not None:
            mask |= 1
            children.append(self.Type(r.elem_type))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        return self.shared_table(r, before, _ContainerOf[mask], children, scalars)

    def DeviceConfiguration(self, r: records.DeviceConfiguration) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.name is not None:
            mask |= 1
            children.append(self.string(r.name))
        if r.device:
            mask |= 2
            children.append(self.strings(r.device))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        if r.num_devices is not None:
            mask |= 8
            scalars.append(r.num_devices)
        return self.table(_DeviceConfiguration[mask], children, scalars)

    def DeviceGroup(self, r: records.DeviceGroup) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.value:
            mask |= 1
            children.append(self.numbers(r.value, "q"))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        if r.key is not None:
            mask |= 4
            scalars.append(r.key)
        return self.table(_DeviceGroup[mask], children, scalars)

    def Dimension(self, r: records.Dimension) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.dim_param is not None:
            mask |= 1
            children.append(self.string(r.dim_param))
        if r.denotation is not None:
            mask |= 2
            children.append(self.string(r.denotation))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        if r.dim_value is not None:
            mask |= 8
            scalars.append(r.dim_value)
        return self.shared_table(r, before, _Dimension[mask], children, scalars)

    def Entry(self, r: records.Entry) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.key is not None:
            mask |= 1
            children.append(self.string(r.key))
        if r.value is not None:
            mask |= 2
            children.append(self.string(r.value))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        return self.shared_table(r, before, _Entry[mask], children, scalars)

    def Function(self, r: records.Function) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.name is not None:
            mask |= 1
            children.append(self.string(r.name))
        if r.domain is not None:
            mask |= 2
            children.append(self.string(r.domain))
        if r.overload is not None:
            mask |= 4
            children.append(self.string(r.overload))
        if r.body is not None:
            mask |= 8
            children.append(self.Graph(r.body))
        if r.attribute:
            mask |= 16
            children.append(self.strings(r.attribute))
        if r.attribute_proto:
            mask |= 32
            children.append(self.offsets(list(map(self.AttrMeta, r.attribute_proto))))
        if r.opset_import:
            mask |= 64
            children.append(self.offsets(list(map(self.OperatorSet, r.opset_import))))
        if r.doc_string is not None:
            mask |= 128
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 256
            children.append(self.offsets(list(map(self.Entry, r.metadata_props))))
        if r.unknown:
            mask |= 512
            children.append(self.bytes(r.unknown, 1))
        return self.table(_Function[mask], children, scalars)

    def Graph(self, r: records.Graph) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.name is not None:
            mask |= 1
            children.append(self.string(r.name))
        if r.tensor_buffer:
            mask |= 2
            children.append(self.offsets(list(map(self.Tensor, r.tensor_buffer))))
        if r.layer_buffer:
            mask |= 4
            children.append(self.offsets(list(map(self.Layer, r.layer_buffer))))
        if r.input:
            mask |= 8
            children.append(self.offsets(list(map(self.ValueInfo, r.input))))
        if r.output:
            mask |= 16
            children.append(self.offsets(list(map(self.ValueInfo, r.output))))
        if r.value_info:
            mask |= 32
            children.append(self.offsets(list(map(self.ValueInfo, r.value_info))))
        if r.initializer:
            mask |= 64
            children.append(self.numbers(r.initializer, "I"))
        if r.sparse_initializer:
            mask |= 128
            children.append(self.numbers(r.sparse_initializer, "I"))
        if r.quantization_annotation:
            mask |= 256
            children.append(self.offsets(list(map(self.Quantization, r.quantization_annotation))))
        if r.doc_string is not None:
            mask |= 512
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 1024
            children.append(self.offsets(list(map(self.Entry, r.metadata_props))))
        if r.unknown:
            mask |= 2048
            children.append(self.bytes(r.unknown, 1))
        return self.table(_Graph[mask], children, scalars)

    def Layer(self, r: records.Layer) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.name is not None:
            mask |= 1
            children.append(self.string(r.name))
        if r.type is not None:
            mask |= 2
            children.append(self.string(r.type))
        mask |= 4
        children.append(self.offsets(list(map(self.Connect, r.input_id))))
        mask |= 8
        children.append(self.offsets(list(map(self.Connect, r.output_id))))
        if r.attrs is not None:
            mask |= 16
            children.append(self.Attributes(r.attrs))
        if r.domain is not None:
            mask |= 32
            children.append(self.string(r.domain))
        if r.overload is not None:
            mask |= 64
            children.append(self.string(r.overload))
        if r.doc_string is not None:
            mask |= 128
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 256
            children.append(self.offsets(list(map(self.Entry, r.metadata_props))))
        if r.device_configurations:
            mask |= 512
            children.append(self.offsets(list(map(self.LayerDevices, r.device_configurations))))
        if r.unknown:
            mask |= 1024
            children.append(self.bytes(r.unknown, 1))
        if r.id:
            mask |= 2048
            scalars.append(r.id)
        if r.input_id:
            mask |= 4096
            scalars.append(min(len(r.input_id), 255))
        if r.output_id:
            mask |= 8192
            scalars.append(min(len(r.output_id), 255))
        if r.attrs:
            mask |= 16384
            scalars.append(True)
        return self.table(_Layer[mask], children, scalars)

    def LayerDevices(self, r: records.LayerDevices) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.configuration_id is not None:
            mask |= 1
            children.append(self.string(r.configuration_id))
        if r.sharding_spec:
            mask |= 2
            children.append(self.offsets(list(map(self.ShardingSpec, r.sharding_spec))))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        if r.pipeline_stage is not None:
            mask |= 8
            scalars.append(r.pipeline_stage)
        return self.table(_LayerDevices[mask], children, scalars)

    def MapOf(self, r: records.MapOf) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.value_type is not None:
            mask |= 1
            children.append(self.Type(r.value_type))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        if r.key_type is not None:
            mask |= 4
            scalars.append(r.key_type)
        return self.shared_table(r, before, _MapOf[mask], children, scalars)

    def Opaque(self, r: records.Opaque) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.domain is not None:
            mask |= 1
            children.append(self.string(r.domain))
        if r.name is not None:
            mask |= 2
            children.append(self.string(r.name))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        return self.shared_table(r, before, _Opaque[mask], children, scalars)

    def OperatorSet(self, r: records.OperatorSet) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.domain is not None:
            mask |= 1
            children.append(self.string(r.domain))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        if r.version is not None:
            mask |= 4
            scalars.append(r.version)
        return self.shared_table(r, before, _OperatorSet[mask], children, scalars)

    def PModel(self, r: records.PModel) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.segments:
            mask |= 1
            children.append(self.structs(r.segments, records.SEGMENT_FORMAT))
        if r.transposes:
            mask |= 2
            children.append(self.structs(r.transposes, records.TRANSPOSE_FORMAT))
        if r.author is not None:
            mask |= 4
            children.append(self.string(r.author))
        if r.create_time is not None:
            mask |= 8
            children.append(self.time(r.create_time))
        if r.version is not None:
            mask |= 16
            children.append(self.string(r.version))
        if r.model_name is not None:
            mask |= 32
            children.append(self.string(r.model_name))
        mask |= 64
        children.append(self.numbers(r.model_runtime_input_id, "I"))
        mask |= 128
        children.append(self.numbers(r.model_runtime_output_id, "I"))
        mask |= 256
        children.append(self.offsets(list(map(self.Tensor, r.tensor_buffer))))
        mask |= 512
        children.append(self.offsets(list(map(self.Layer, r.layer_buffer))))
        if r.required_features:
            mask |= 1024
            children.append(self.strings(r.required_features))
        if r.name_index:
            mask |= 2048
            children.append(self.numbers(r.name_index, "I"))
        if r.graph is not None:
            mask |= 4096
            children.append(self.Graph(r.graph))
        if r.opset_import:
            mask |= 8192
            children.append(self.offsets(list(map(self.OperatorSet, r.opset_import))))
        if r.producer_name is not None:
            mask |= 16384
            children.append(self.string(r.producer_name))
        if r.producer_version is not None:
            mask |= 32768
            children.append(self.string(r.producer_version))
        if r.domain is not None:
            mask |= 65536
            children.append(self.string(r.domain))
        if r.doc_string is not None:
            mask |= 131072
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 262144
            children.append(self.offsets(list(map(self.Entry, r.metadata_props))))
        if r.training_info:
            mask |= 524288
            children.append(self.offsets(list(map(self.TrainingInfo, r.training_info))))
        if r.functions:
            mask |= 1048576
            children.append(self.offsets(list(map(self.Function, r.functions))))
        if r.configuration:
            mask |= 2097152
            children.append(self.offsets(list(map(self.DeviceConfiguration, r.configuration))))
        if r.unknown:
            mask |= 4194304
            children.append(self.bytes(r.unknown, 1))
        if r.ir_version is not None:
            mask |= 8388608
            scalars.append(r.ir_version)
        if r.model_version is not None:
            mask |= 16777216
            scalars.append(r.model_version)
        if r.model_runtime_input_id:
            mask |= 33554432
            scalars.append(len(r.model_runtime_input_id))
        if r.model_runtime_output_id:
            mask |= 67108864
            scalars.append(len(r.model_runtime_output_id))
        if r.tensor_buffer:
            mask |= 134217728
            scalars.append(len(r.tensor_buffer))
        if r.layer_buffer:
            mask |= 268435456
            scalars.append(len(r.layer_buffer))
        if r.format_version:
            mask |= 536870912
            scalars.append(r.format_version)
        return self.table(_PModel[mask], children, scalars)

    def Packed(self, r: records.Packed) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.values:
            mask |= 1
            children.append(self.bytes(r.values, 1))
        if r.lengths:
            mask |= 2
            children.append(self.bytes(r.lengths, 1))
        if r.indices:
            mask |= 4
            children.append(self.bytes(r.indices, 1))
        return self.table(_Packed[mask], children, scalars)

    def Quantization(self, r: records.Quantization) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.tensor_name is not None:
            mask |= 1
            children.append(self.string(r.tensor_name))
        if r.quant_parameter_tensor_names:
            mask |= 2
            children.append(self.offsets(list(map(self.Entry, r.quant_parameter_tensor_names))))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        return self.table(_Quantization[mask], children, scalars)

    def ShardedDim(self, r: records.ShardedDim) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.simple_sharding:
            mask |= 1
            children.append(self.offsets(list(map(self.SimpleShardedDim, r.simple_sharding))))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        if r.axis is not None:
            mask |= 4
            scalars.append(r.axis)
        return self.table(_ShardedDim[mask], children, scalars)

    def ShardingSpec(self, r: records.ShardingSpec) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.tensor_name is not None:
            mask |= 1
            children.append(self.string(r.tensor_name))
        if r.device:
            mask |= 2
            children.append(self.numbers(r.device, "q"))
        if r.index_to_device_group_map:
            mask |= 4
            children.append(self.offsets(list(map(self.DeviceGroup, r.index_to_device_group_map))))
        if r.sharded_dim:
            mask |= 8
            children.append(self.offsets(list(map(self.ShardedDim, r.sharded_dim))))
        if r.unknown:
            mask |= 16
            children.append(self.bytes(r.unknown, 1))
        return self.table(_ShardingSpec[mask], children, scalars)

    def SimpleShardedDim(self, r: records.SimpleShardedDim) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.dim_param is not None:
            mask |= 1
            children.append(self.string(r.dim_param))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        if r.dim_value is not None:
            mask |= 4
            scalars.append(r.dim_value)
        if r.num_shards is not None:
            mask |= 8
            scalars.append(r.num_shards)
        return self.table(_SimpleShardedDim[mask], children, scalars)

    def SparseTensor(self, r: records.SparseTensor) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.values is not None:
            mask |= 1
            children.append(self.Tensor(r.values))
        if r.indices is not None:
            mask |= 2
            children.append(self.Tensor(r.indices))
        if r.dims:
            mask |= 4
            children.append(self.numbers(r.dims, "q"))
        if r.unknown:
            mask |= 8
            children.append(self.bytes(r.unknown, 1))
        return self.table(_SparseTensor[mask], children, scalars)

    def Tensor(self, r: records.Tensor) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.name is not None:
            mask |= 1
            children.append(self.string(r.name))
        if r.shape is not None:
            mask |= 2
            children.append(self.TensorShape(r.shape))
        if r.weights is not None:
            mask |= 4
            children.append(self.Weights(r.weights))
        if r.sparse is not None:
            mask |= 8
            children.append(self.SparseTensor(r.sparse))
        if r.part is not None:
            mask |= 16
            children.append(self.TensorPart(r.part))
        if r.doc_string is not None:
            mask |= 32
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 64
            children.append(self.offsets(list(map(self.Entry, r.metadata_props))))
        if r.unknown:
            mask |= 128
            children.append(self.bytes(r.unknown, 1))
        if r.id:
            mask |= 256
            scalars.append(r.id)
        if r.onnx_data_type is not None:
            mask |= 512
            scalars.append(r.onnx_data_type)
        if r.tesor_type:
            mask |= 1024
            scalars.append(r.tesor_type)
        if r.data_type:
            mask |= 2048
            scalars.append(r.data_type)
        if r.data_layout:
            mask |= 4096
            scalars.append(r.data_layout)
        return self.table(_Tensor[mask], children, scalars)

    def TensorOf(self, r: records.TensorOf) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.shape is not None:
            mask |= 1
            children.append(self.TensorShape(r.shape))
        if r.unknown:
            mask |= 2
            children.append(self.bytes(r.unknown, 1))
        if r.elem_type is not None:
            mask |= 4
            scalars.append(r.elem_type)
        return self.shared_table(r, before, _TensorOf[mask], children, scalars)

    def TensorPart(self, r: records.TensorPart) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.unknown:
            mask |= 1
            children.append(self.bytes(r.unknown, 1))
        if r.begin is not None:
            mask |= 2
            scalars.append(r.begin)
        if r.end is not None:
            mask |= 4
            scalars.append(r.end)
        return self.table(_TensorPart[mask], children, scalars)

    def TensorShape(self, r: records.TensorShape) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        mask |= 1
        children.append(self.numbers(r.dims, "I"))
        if r.dim:
            mask |= 2
            children.append(self.offsets(list(map(self.Dimension, r.dim))))
        if r.unknown:
            mask |= 4
            children.append(self.bytes(r.unknown, 1))
        if r.dims:
            mask |= 8
            scalars.append(min(len(r.dims), 255))
        return self.shared_table(r, before, _TensorShape[mask], children, scalars)

    def TrainingInfo(self, r: records.TrainingInfo) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.initialization is not None:
            mask |= 1
            children.append(self.Graph(r.initialization))
        if r.algorithm is not None:
            mask |= 2
            children.append(self.Graph(r.algorithm))
        if r.initialization_binding:
            mask |= 4
            children.append(self.offsets(list(map(self.Entry, r.initialization_binding))))
        if r.update_binding:
            mask |= 8
            children.append(self.offsets(list(map(self.Entry, r.update_binding))))
        if r.unknown:
            mask |= 16
            children.append(self.bytes(r.unknown, 1))
        return self.table(_TrainingInfo[mask], children, scalars)

    def Type(self, r: records.Type) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.tensor_type is not None:
            mask |= 1
            children.append(self.TensorOf(r.tensor_type))
        if r.sequence_type is not None:
            mask |= 2
            children.append(self.ContainerOf(r.sequence_type))
        if r.map_type is not None:
            mask |= 4
            children.append(self.MapOf(r.map_type))
        if r.denotation is not None:
            mask |= 8
            children.append(self.string(r.denotation))
        if r.opaque_type is not None:
            mask |= 16
            children.append(self.Opaque(r.opaque_type))
        if r.sparse_tensor_type is not None:
            mask |= 32
            children.append(self.TensorOf(r.sparse_tensor_type))
        if r.optional_type is not None:
            mask |= 64
            children.append(self.ContainerOf(r.optional_type))
        if r.unknown:
            mask |= 128
            children.append(self.bytes(r.unknown, 1))
        return self.shared_table(r, before, _Type[mask], children, scalars)

    def ValueInfo(self, r: records.ValueInfo) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.type is not None:
            mask |= 1
            children.append(self.Type(r.type))
        if r.doc_string is not None:
            mask |= 2
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 4
            children.append(self.offsets(list(map(self.Entry, r.metadata_props))))
        if r.unknown:
            mask |= 8
            children.append(self.bytes(r.unknown, 1))
        if r.tensor_id:
            mask |= 16
            scalars.append(r.tensor_id)
        if r.untyped:
            mask |= 32
            scalars.append(r.untyped)
        return self.table(_ValueInfo[mask], children, scalars)

    def Weights(self, r: records.Weights) -> int:
        known = self.records.get(r)
        if known is not None:
            self.expanded += known[1]
            return known[0]
        before = self.expanded
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.buffer:
            mask |= 1
            children.append(self.bytes(r.buffer, 1))
        if r.external_data:
            mask |= 2
            children.append(self.offsets(list(map(self.Entry, r.external_data))))
        if r.string_data:
            mask |= 4
            children.append(self.strings(r.string_data))
        if r.float_data:
            mask |= 8
            children.append(self.bytes(r.float_data, 4))
        if r.int32_data:
            mask |= 16
            children.append(self.bytes(r.int32_data, 4))
        if r.int64_data:
            mask |= 32
            children.append(self.bytes(r.int64_data, 8))
        if r.double_data:
            mask |= 64
            children.append(self.bytes(r.double_data, 8))
        if r.uint64_data:
            mask |= 128
            children.append(self.bytes(r.uint64_data, 8))
        if r.packed is not None:
            mask |= 256
            children.append(self.Packed(r.packed))
        if r.ele_num:
            mask |= 512
            scalars.append(r.ele_num)
        if r.segment is not None:
            mask |= 1024
            scalars.append(r.segment)
        if r.ele_bytes:
            mask |= 2048
            scalars.append(r.ele_bytes)
        if r.encoding:
            mask |= 4096
            scalars.append(r.encoding)
        if r.data_location is not None:
            mask |= 8192
            scalars.append(r.data_location)
        return self.shared_table(r, before, _Weights[mask], children, scalars)

    def time(self, r: records.time) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.year != 1998:
            mask |= 1
            scalars.append(r.year)
        if r.month != 10:
            mask |= 2
            scalars.append(r.month)
        if r.day != 11:
            mask |= 4
            scalars.append(r.day)
        if r.hour != 6:
            mask |= 8
            scalars.append(r.hour)
        if r.min != 6:
            mask |= 16
            scalars.append(r.min)
        if r.sec != 6:
            mask |= 32
            scalars.append(r.sec)
        return self.table(_time[mask], children, scalars)
