# Generated from schema/pzkm.fbs by `make generate`. Do not edit.
"""Records to FlatBuffer bytes. Each method writes one table and returns its distance from the end."""

from pzkm.schema import records
from pzkm.schema.packing import Layouts, Packing

_AttrMeta = Layouts(("key", 0, ""), ("buffer", 4, ""), ("s", 8, ""), ("t", 9, ""), ("g", 10, ""), ("sparse_tensor", 11, ""), ("tp", 12, ""), ("floats", 13, ""), ("ints", 14, ""), ("strings", 15, ""), ("tensors", 16, ""), ("graphs", 17, ""), ("sparse_tensors", 18, ""), ("type_protos", 19, ""), ("ref_attr_name", 20, ""), ("doc_string", 21, ""), ("unknown", 22, ""), ("packed", 23, ""), ("i", 7, "q"), ("buffer_ele_num", 3, "I"), ("f", 6, "4s"), ("require", 1, "?"), ("buffer_data", 2, "b"), ("type", 5, "b"), )
_Attributes = Layouts(("type", 0, ""), ("buffer", 3, ""), ("meta_num", 1, "I"), ("meta_require_num", 2, "I"), )
_Connect = Layouts(("name", 0, ""), ("tensor_id", 2, "I"), ("necessary", 1, "?"), )
_ContainerOf = Layouts(("elem_type", 0, ""), ("unknown", 1, ""), )
_DeviceConfiguration = Layouts(("name", 0, ""), ("device", 2, ""), ("unknown", 3, ""), ("num_devices", 1, "i"), )
_DeviceGroup = Layouts(("value", 1, ""), ("unknown", 2, ""), ("key", 0, "q"), )
_Dimension = Layouts(("dim_param", 1, ""), ("denotation", 2, ""), ("unknown", 3, ""), ("dim_value", 0, "q"), )
_Entry = Layouts(("key", 0, ""), ("value", 1, ""), ("unknown", 2, ""), )
_Function = Layouts(("name", 0, ""), ("domain", 1, ""), ("overload", 2, ""), ("body", 3, ""), ("attribute", 4, ""), ("attribute_proto", 5, ""), ("opset_import", 6, ""), ("doc_string", 7, ""), ("metadata_props", 8, ""), ("unknown", 9, ""), )
_Graph = Layouts(("name", 0, ""), ("tensor_buffer", 1, ""), ("layer_buffer", 2, ""), ("input", 3, ""), ("output", 4, ""), ("value_info", 5, ""), ("initializer", 6, ""), ("sparse_initializer", 7, ""), ("quantization_annotation", 8, ""), ("doc_string", 9, ""), ("metadata_props", 10, ""), ("unknown", 11, ""), )
_Layer = Layouts(("name", 1, ""), ("type", 2, ""), ("input_id", 5, ""), ("output_id", 6, ""), ("attrs", 8, ""), ("domain", 9, ""), ("overload", 10, ""), ("doc_string", 11, ""), ("metadata_props", 12, ""), ("device_configurations", 13, ""), ("unknown", 14, ""), ("id", 0, "I"), ("input_num", 3, "B"), ("output_num", 4, "B"), ("require_attrs", 7, "?"), )
_LayerDevices = Layouts(("configuration_id", 0, ""), ("sharding_spec", 1, ""), ("unknown", 3, ""), ("pipeline_stage", 2, "i"), )
_MapOf = Layouts(("value_type", 1, ""), ("unknown", 2, ""), ("key_type", 0, "i"), )
_Member = Layouts(("pieces", 3, ""), ("path", 0, ""), ("weights", 7, ""), ("data_files", 8, ""), ("length", 1, "Q"), ("rest", 2, "I"), ("graph", 6, "I"), ("executable", 4, "?"), ("kind", 5, "b"), )
_Opaque = Layouts(("domain", 0, ""), ("name", 1, ""), ("unknown", 2, ""), )
_OperatorSet = Layouts(("domain", 0, ""), ("unknown", 2, ""), ("version", 1, "q"), )
_PModel = Layouts(("segments", 14, ""), ("transposes", 29, ""), ("author", 0, ""), ("create_time", 1, ""), ("version", 2, ""), ("model_name", 3, ""), ("model_runtime_input_id", 6, ""), ("model_runtime_output_id", 7, ""), ("tensor_buffer", 9, ""), ("layer_buffer", 11, ""), ("required_features", 13, ""), ("name_index", 15, ""), ("graph", 16, ""), ("opset_import", 18, ""), ("producer_name", 19, ""), ("producer_version", 20, ""), ("domain", 21, ""), ("doc_string", 23, ""), ("metadata_props", 24, ""), ("training_info", 25, ""), ("functions", 26, ""), ("configuration", 27, ""), ("unknown", 28, ""), ("members", 30, ""), ("ir_version", 17, "q"), ("model_version", 22, "q"), ("model_runtime_input_num", 4, "I"), ("model_runtime_output_num", 5, "I"), ("all_tensor_num", 8, "I"), ("layer_num", 10, "I"), ("format_version", 12, "H"), )
_Packed = Layouts(("values", 0, ""), ("lengths", 1, ""), ("indices", 2, ""), )
_Quantization = Layouts(("tensor_name", 0, ""), ("quant_parameter_tensor_names", 1, ""), ("unknown", 2, ""), )
_ShardedDim = Layouts(("simple_sharding", 1, ""), ("unknown", 2, ""), ("axis", 0, "q"), )
_ShardingSpec = Layouts(("tensor_name", 0, ""), ("device", 1, ""), ("index_to_device_group_map", 2, ""), ("sharded_dim", 3, ""), ("unknown", 4, ""), )
_SimpleShardedDim = Layouts(("dim_param", 1, ""), ("unknown", 3, ""), ("dim_value", 0, "q"), ("num_shards", 2, "q"), )
_SparseTensor = Layouts(("values", 0, ""), ("indices", 1, ""), ("dims", 2, ""), ("unknown", 3, ""), )
_Tensor = Layouts(("name", 1, ""), ("shape", 5, ""), ("weights", 6, ""), ("sparse", 8, ""), ("part", 9, ""), ("doc_string", 10, ""), ("metadata_props", 11, ""), ("unknown", 12, ""), ("id", 0, "I"), ("onnx_data_type", 7, "i"), ("tesor_type", 2, "b"), ("data_type", 3, "b"), ("data_layout", 4, "b"), )
_TensorOf = Layouts(("shape", 1, ""), ("unknown", 2, ""), ("elem_type", 0, "i"), )
_TensorPart = Layouts(("unknown", 2, ""), ("begin", 0, "q"), ("end", 1, "q"), )
_TensorShape = Layouts(("dims", 1, ""), ("dim", 2, ""), ("unknown", 3, ""), ("dimsize", 0, "B"), )
_TrainingInfo = Layouts(("initialization", 0, ""), ("algorithm", 1, ""), ("initialization_binding", 2, ""), ("update_binding", 3, ""), ("unknown", 4, ""), )
_Type = Layouts(("tensor_type", 0, ""), ("sequence_type", 1, ""), ("map_type", 2, ""), ("denotation", 3, ""), ("opaque_type", 4, ""), ("sparse_tensor_type", 5, ""), ("optional_type", 6, ""), ("unknown", 7, ""), )
_ValueInfo = Layouts(("type", 1, ""), ("doc_string", 3, ""), ("metadata_props", 4, ""), ("unknown", 5, ""), ("tensor_id", 0, "I"), ("untyped", 2, "?"), )
_Weights = Layouts(("buffer", 2, ""), ("external_data", 6, ""), ("string_data", 7, ""), ("float_data", 8, ""), ("int32_data", 9, ""), ("int64_data", 10, ""), ("double_data", 11, ""), ("uint64_data", 12, ""), ("packed", 13, ""), ("ele_num", 1, "Q"), ("segment", 3, "I"), ("ele_bytes", 0, "B"), ("encoding", 4, "b"), ("data_location", 5, "b"), )
_time = Layouts(("year", 0, "I"), ("month", 1, "B"), ("day", 2, "B"), ("hour", 3, "B"), ("min", 4, "B"), ("sec", 5, "B"), )

LAYOUTS = {records.AttrMeta: _AttrMeta, records.Attributes: _Attributes, records.Connect: _Connect, records.ContainerOf: _ContainerOf, records.DeviceConfiguration: _DeviceConfiguration, records.DeviceGroup: _DeviceGroup, records.Dimension: _Dimension, records.Entry: _Entry, records.Function: _Function, records.Graph: _Graph, records.Layer: _Layer, records.LayerDevices: _LayerDevices, records.MapOf: _MapOf, records.Member: _Member, records.Opaque: _Opaque, records.OperatorSet: _OperatorSet, records.PModel: _PModel, records.Packed: _Packed, records.Quantization: _Quantization, records.ShardedDim: _ShardedDim, records.ShardingSpec: _ShardingSpec, records.SimpleShardedDim: _SimpleShardedDim, records.SparseTensor: _SparseTensor, records.Tensor: _Tensor, records.TensorOf: _TensorOf, records.TensorPart: _TensorPart, records.TensorShape: _TensorShape, records.TrainingInfo: _TrainingInfo, records.Type: _Type, records.ValueInfo: _ValueInfo, records.Weights: _Weights, records.time: _time, }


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
            children.append(self.tables(self.Tensor, r.tensors))
        if r.graphs:
            mask |= 2048
            children.append(self.tables(self.Graph, r.graphs))
        if r.sparse_tensors:
            mask |= 4096
            children.append(self.tables(self.SparseTensor, r.sparse_tensors))
        if r.type_protos:
            mask |= 8192
            children.append(self.tables(self.Type, r.type_protos))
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
            children.append(self.tables(self.AttrMeta, r.buffer))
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
            children.append(self.tables(self.AttrMeta, r.attribute_proto))
        if r.opset_import:
            mask |= 64
            children.append(self.tables(self.OperatorSet, r.opset_import))
        if r.doc_string is not None:
            mask |= 128
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 256
            children.append(self.tables(self.Entry, r.metadata_props))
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
            children.append(self.tables(self.Tensor, r.tensor_buffer))
        if r.layer_buffer:
            mask |= 4
            children.append(self.tables(self.Layer, r.layer_buffer))
        if r.input:
            mask |= 8
            children.append(self.tables(self.ValueInfo, r.input))
        if r.output:
            mask |= 16
            children.append(self.tables(self.ValueInfo, r.output))
        if r.value_info:
            mask |= 32
            children.append(self.tables(self.ValueInfo, r.value_info))
        if r.initializer:
            mask |= 64
            children.append(self.numbers(r.initializer, "I"))
        if r.sparse_initializer:
            mask |= 128
            children.append(self.numbers(r.sparse_initializer, "I"))
        if r.quantization_annotation:
            mask |= 256
            children.append(self.tables(self.Quantization, r.quantization_annotation))
        if r.doc_string is not None:
            mask |= 512
            children.append(self.string(r.doc_string))
        if r.metadata_props:
            mask |= 1024
            children.append(self.tables(self.Entry, r.metadata_props))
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
        children.append(self.tables(self.Connect, r.input_id))
        mask |= 8
        children.append(self.tables(self.Connect, r.output_id))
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
            children.append(self.tables(self.Entry, r.metadata_props))
        if r.device_configurations:
            mask |= 512
            children.append(self.tables(self.LayerDevices, r.device_configurations))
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
            children.append(self.tables(self.ShardingSpec, r.sharding_spec))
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

    def Member(self, r: records.Member) -> int:
        mask = 0
        children: list[int] = []
        scalars: list[int | bytes] = []
        if r.pieces:
            mask |= 1
            children.append(self.structs(r.pieces, records.PIECE_FORMAT))
        if r.path is not None:
            mask |= 2
            children.append(self.string(r.path))
        if r.weights:
            mask |= 4
            children.append(self.numbers(r.weights, "I"))
        if r.data_files:
            mask |= 8
            children.append(self.numbers(r.data_files, "I"))
        if r.length:
            mask |= 16
            scalars.append(r.length)
        if r.rest:
            mask |= 32
            scalars.append(r.rest)
        if r.graph is not None:
            mask |= 64
            scalars.append(r.graph)
        if r.executable:
            mask |= 128
            scalars.append(r.executable)
        if r.kind:
            mask |= 256
            scalars.append(r.kind)
        return self.table(_Member[mask], children, scalars)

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
        children.append(self.tables(self.Tensor, r.tensor_buffer))
        mask |= 512
        children.append(self.tables(self.Layer, r.layer_buffer))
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
            children.append(self.tables(self.OperatorSet, r.opset_import))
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
            children.append(self.tables(self.Entry, r.metadata_props))
        if r.training_info:
            mask |= 524288
            children.append(self.tables(self.TrainingInfo, r.training_info))
        if r.functions:
            mask |= 1048576
            children.append(self.tables(self.Function, r.functions))
        if r.configuration:
            mask |= 2097152
            children.append(self.tables(self.DeviceConfiguration, r.configuration))
        if r.unknown:
            mask |= 4194304
            children.append(self.bytes(r.unknown, 1))
        if r.members:
            mask |= 8388608
            children.append(self.tables(self.Member, r.members))
        if r.ir_version is not None:
            mask |= 16777216
            scalars.append(r.ir_version)
        if r.model_version is not None:
            mask |= 33554432
            scalars.append(r.model_version)
        if r.model_runtime_input_id:
            mask |= 67108864
            scalars.append(len(r.model_runtime_input_id))
        if r.model_runtime_output_id:
            mask |= 134217728
            scalars.append(len(r.model_runtime_output_id))
        if r.tensor_buffer:
            mask |= 268435456
            scalars.append(len(r.tensor_buffer))
        if r.layer_buffer:
            mask |= 536870912
            scalars.append(len(r.layer_buffer))
        if r.format_version:
            mask |= 1073741824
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
            children.append(self.tables(self.Entry, r.quant_parameter_tensor_names))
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
            children.append(self.tables(self.SimpleShardedDim, r.simple_sharding))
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
            children.append(self.tables(self.DeviceGroup, r.index_to_device_group_map))
        if r.sharded_dim:
            mask |= 8
            children.append(self.tables(self.ShardedDim, r.sharded_dim))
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
            children.append(self.tables(self.Entry, r.metadata_props))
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
            children.append(self.tables(self.Dimension, r.dim))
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
            children.append(self.tables(self.Entry, r.initialization_binding))
        if r.update_binding:
            mask |= 8
            children.append(self.tables(self.Entry, r.update_binding))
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
            children.append(self.tables(self.Entry, r.metadata_props))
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
            children.append(self.tables(self.Entry, r.external_data))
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
