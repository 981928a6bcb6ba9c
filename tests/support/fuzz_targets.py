"""What is fuzzed: each target takes any bytes, and may raise nothing but `PzkmError`.

Run one under atheris with `python tests/fuzz/run.py TARGET -max_total_time=300`.
"""

import io
import json
import math
import random
import shutil
import warnings
from contextlib import suppress

import generated
import numpy as np
from crafted import resealed
from deployments import files_in
from legacy import conv_and_pool
from models import ROOT, every_type, saved, through, weights_only, with_subgraphs

import pzkm
from pzkm._format import planes
from pzkm._format.codecs import Filter
from pzkm.converters.weights.checkpoint import open_checkpoint


def _read_all(path):
    with pzkm.open(path) as model:
        repr((model, model.created, model.metadata, model.opsets, model.inputs, model.outputs))
        for layer in model.layers:
            repr((layer, layer.inputs, layer.attributes))
        for tensor in model.tensors:
            repr((tensor, tensor.producer, tensor.quantization, tensor.name in model.weights))
        dict(model.weights)


def _use(data, folder, suffix):
    """Read a file in every way. Whatever converts must be readable in turn."""
    (path := folder / "input").write_bytes(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for use in (_read_all, pzkm.info, lambda path: pzkm.dump(path, io.StringIO(), weights=True)):
            with suppress(pzkm.PzkmError):
                use(path)
        try:
            converted = through(path, suffix)
        except pzkm.PzkmError:
            return
        if suffix == ".pzkm":
            pzkm.info(converted)


def pzkm_reader(data, folder):
    _use(resealed(data), folder, ".onnx")


def compact_reader(data, folder):
    """The same, from seeds that have packed lists, the INTEGERS codec and transposes."""
    pzkm_reader(data, folder)


def bundle_reader(data, folder):
    """Whatever unpacks stays inside its folder, and has the bytes that reading the members gives."""
    (path := folder / "input").write_bytes(resealed(data))
    shutil.rmtree(top := folder / "unpacked", ignore_errors=True)
    with suppress(pzkm.PzkmError), warnings.catch_warnings(action="ignore"), pzkm.Bundle(path) as bundle:
        pzkm.info(path)
        with suppress(pzkm.PzkmError):
            pzkm.dump(path, io.StringIO(), weights=True)
        for name in bundle.models:
            with suppress(pzkm.PzkmError):
                _read_all(f"{path}/{name}")
        pzkm.unpack(path, top / "a" / "b")
        assert files_in(top) == {f"a/b/{name}": bundle.read(name) for name in bundle.members}
        pzkm.unpack(path, top / "links", link=True)


def protobuf_scanner(data, folder):
    _use(data, folder, ".pzkm")


def json_import(data, folder):
    _use(data, folder, ".pzkm")


def decompressor(data, folder):
    stream, length = io.BytesIO(data[2:]), int.from_bytes(data[:2], "little")

    def read(count):
        if len(piece := stream.read(count)) < count:
            raise pzkm.PzkmError("short")
        return piece

    with suppress(pzkm.PzkmError):
        assert sum(len(planes.decode(*chunk)) for chunk in planes.split(read, length, Filter.DELTA)) == length


def checkpoint_reader(data, folder):
    (path := folder / "input").write_bytes(data)
    with suppress(pzkm.PzkmError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for tensor in open_checkpoint(str(path)).values():
            assert len(tensor.blob.read()) == tensor.element.nbytes(math.prod(tensor.shape))


def _checkpoints(folder):
    weights = {"w": np.arange(24, dtype="f4").reshape(2, 3, 4), "b": np.arange(3)}
    np.savez_compressed(folder / "packed.npz", **weights, fortran=weights["w"].T)
    model = saved(weights_only(**weights), folder / "seed.onnx")
    files = [folder / "packed.npz", through(model, ".npz"), shard := through(model, ".safetensors")]
    index = json.dumps({"weight_map": dict.fromkeys(weights, shard.name)})
    return [index.encode(), *(file.read_bytes() for file in files)]


def seeds(target, folder):
    if target is checkpoint_reader:
        return _checkpoints(folder)
    if target is decompressor:
        data = np.arange(300, dtype=np.float32).tobytes()
        methods = [planes.Method(width, filter) for width in (1, 2, 4, 8) for filter in range(Filter.DELTA + 1)]
        return [(2400).to_bytes(2, "little") + planes.encode(data, method) * 2 for method in methods]
    if version := {compact_reader: "1.1", bundle_reader: "1.2"}.get(target):
        return [path.read_bytes() for path in sorted((ROOT / "tests" / "golden" / version).glob("*.pzkm"))]
    arbitrary = sorted((generated.random_model(random.Random(seed)) for seed in range(20)), key=lambda m: m.ByteSize())
    suffix = {pzkm_reader: ".pzkm", protobuf_scanner: ".onnx", json_import: ".json"}[target]
    found = [
        through(saved(model, folder / "seed.onnx"), suffix, compress=suffix == ".pzkm").read_bytes()
        for model in (with_subgraphs(), weights_only(**every_type(3)), *arbitrary[:3])
    ]
    old = conv_and_pool(quirks=True)[0].save(folder / "old.pzkm")
    return found + {".pzkm": [old.read_bytes()], ".json": [through(old, ".json").read_bytes()]}.get(suffix, [])


TARGETS = {
    target.__name__: target
    for target in (
        pzkm_reader,
        compact_reader,
        bundle_reader,
        protobuf_scanner,
        json_import,
        decompressor,
        checkpoint_reader,
    )
}
