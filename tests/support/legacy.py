"""Writes 2021 files, quirks included, with FlatBuffers' own builder."""

from pathlib import Path

import flatbuffers
import numpy as np

from pzkm.schema.records import DataLayout, DataType

SHARED = Path(__file__).parents[3] / "shared" / "pzkm-2021"
_TYPES = {"float32": DataType.FP32, "int32": DataType.INT32, "bool": DataType.BOOL, "uint8": DataType.QASYMMEUINT8}


class Legacy:
    """With `quirks`: literal quotes, wrong counts, and ids that are not positions."""

    def __init__(self, layout="NCHW", quirks=False):
        self.layout, self.quirks = layout, quirks
        self.tensors, self.layers, self.inputs, self.outputs = [], [], [], []

    def tensor(self, shape, values=None, dtype="float32", layout=None):
        id = 3 * len(self.tensors) + 7 if self.quirks else len(self.tensors)
        self.tensors.append((id, [*shape, 1, 1, 1, 1][:4], values, dtype, layout or self.layout))
        return id

    def input(self, shape):
        self.inputs.append(self.tensor(shape))
        return self.inputs[-1]

    def constant(self, values, layout=None):
        return self.tensor(values.shape, values.tobytes(), values.dtype.name, layout)

    def layer(self, type, inputs, shape, dtype="float32", **attributes):
        """`inputs` are ids, or ids by port name. None is an unset attribute; bytes are tagged CHAR."""
        ports = inputs if isinstance(inputs, dict) else {f"in{n}": id for n, id in enumerate(inputs)}
        self.outputs = [self.tensor(shape, dtype=dtype)]
        self.layers.append((type, ports, self.outputs[0], attributes))
        return self.outputs[0]

    def save(self, path, identifier=False):
        b = flatbuffers.Builder()

        def table(*fields):
            """Each field is a kind and a value, in slot order."""
            b.StartObject(len(fields))
            for slot, (kind, value) in enumerate(fields):
                getattr(b, f"Prepend{kind or 'UOffsetTRelative'}Slot")(slot, value, 0)
            return "", b.EndObject()

        def text(value, quoted=False):
            return "", b.CreateString(f'"{value}"' if quoted and self.quirks else value)

        def numbers(values, dtype):
            return "", b.CreateNumpyVector(np.array(values, dtype))

        def tables(items):
            b.StartVector(4, len(items), 4)
            for _, item in reversed(items):
                b.PrependUOffsetTRelative(item)
            return "", b.EndVector()

        def count(kind, items):
            return kind, 0 if self.quirks else len(items)

        def tensor(id, dims, values, dtype, layout):
            data = values or b""
            weights = table(("Uint8", 4), ("Uint64", len(data) // 4), numbers(list(data), "u1"))
            tags = (int(values is None), _TYPES[dtype], getattr(DataLayout, layout))
            shape = table(count("Uint8", dims), numbers(dims, "<u4"))
            return table(("Uint32", id), text(f"tensor_{id}"), *(("Int8", tag) for tag in tags), shape, weights)

        def attribute(key, value):
            tag, data = DataType.CHAR, value or b""
            if isinstance(value, int | float | list):
                tag = DataType.FP32 if isinstance(value, float) else DataType.UINT32
                data = np.array(value, "<f4" if isinstance(value, float) else "<i4").tobytes()
            return table(text(key, True), ("Bool", True), ("Int8", tag), ("Uint32", 0), numbers(list(data), "u1"))

        def connects(ports):
            return tables([table(text(name, True), ("Bool", True), ("Uint32", id)) for name, id in ports.items()])

        def layer(id, type, ports, output, attributes):
            items = [attribute(*item) for item in attributes.items()]
            attrs = table(text(f"{type}-Attrs"), count("Uint32", items), count("Uint32", items), tables(items))
            head = ("Uint32", id), text(f"layer_{id}"), text(type, True), count("Uint8", ports), ("Uint8", 1)
            return table(*head, connects(ports), connects({"output": output}), ("Bool", True), attrs)

        _, root = table(
            text("作者"),
            table(("Uint32", 2021), *(("Uint8", value) for value in (7, 8, 9, 10, 11))),
            text("v2.1"),
            text("old-model"),
            count("Uint32", self.inputs),
            count("Uint32", self.outputs),
            numbers(self.inputs, "<u4"),
            numbers(self.outputs, "<u4"),
            count("Uint32", self.tensors),
            tables([tensor(*item) for item in self.tensors]),
            count("Uint32", self.layers),
            tables([layer(id, *item) for id, item in enumerate(self.layers)]),
        )
        b.Finish(root, b"PZKM" if identifier else None)
        path.write_bytes(b.Output())
        return path


def conv_and_pool(**options):
    """A 4×4 convolution with unset strides, then a pool with an unset type. Returns it, its weights and bias."""
    random = np.random.default_rng(0)
    weights, bias = random.standard_normal((10, 3, 4, 4), np.float32), random.standard_normal(10, np.float32)
    model = Legacy(**options)
    ports = {"input": model.input([1, 3, 16, 16]), "weights": model.constant(weights), "biases": model.constant(bias)}
    y = model.layer("Convolution2dLayer", ports, [1, 10, 4, 4], padTop=0, strideX=None, dataLayout=None)
    model.layer("Pooling2dLayer", [y], [1, 10, 2, 2], poolType=None, poolWidth=2, poolHeight=2, strideX=2, strideY=2)
    return model, weights, bias
