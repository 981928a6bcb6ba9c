"""Folders to pack, and bundles that are malformed although their checksums are right."""

import numpy as np
import onnx
from models import model_of, saved
from onnx import helper, numpy_helper

import pzkm
from pzkm.schema.records import MemberKind

WIDTH = 40
X = {"x": np.linspace(-1, 1, WIDTH, dtype=np.float32)[None]}


def matrix(seed):
    return np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32)


def products(*seeds):
    """x times one matrix for each seed, so that models with a seed in common have a weight in common."""
    names = ["x", *(f"h{n}" for n in range(len(seeds) - 1)), "y"]
    nodes = [helper.make_node("MatMul", [names[n], f"w{n}"], [names[n + 1]], f"product{n}") for n in range(len(seeds))]
    weights = [numpy_helper.from_array(matrix(seed), f"w{n}") for n, seed in enumerate(seeds)]
    return model_of(nodes, [("x", [1, WIDTH])], [("y", [1, WIDTH])], weights)


def expected(*seeds):
    return np.linalg.multi_dot([X["x"], *map(matrix, seeds)])


#: The seeds of each model of `deployment`.
MODELS = {"onnx/encoder.onnx": (0, 1), "onnx/decoder.onnx": (0, 2, 3), "head.pzkm": (3, 4)}


def deployment(folder):
    """Models that share weights, one of them with a data file, and small files."""
    (folder / "onnx").mkdir(parents=True)
    saved(products(*MODELS["onnx/encoder.onnx"]), folder / "onnx/encoder.onnx")
    decoder = products(*MODELS["onnx/decoder.onnx"])
    onnx.save(decoder, folder / "onnx/decoder.onnx", save_as_external_data=True, location="decoder.bin")
    pzkm.convert(products(*MODELS["head.pzkm"]), folder / "head.pzkm")
    (folder / "tokenizer.json").write_text('{"words": ["a", "b"]}')
    (folder / "说明 1.txt").write_bytes(b"\xef\xbb\xbfhello\r\n" * 300)
    (folder / "empty").touch()
    return folder


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _set(name, **fields):
    def change(root):
        member = next(member for member in root.members if member.path == name)
        for key, value in fields.items():
            setattr(member, key, value(getattr(member, key)) if callable(value) else value)

    return change


def _first_piece(**fields):
    return _set("onnx/encoder.onnx", pieces=lambda pieces: [pieces[0]._replace(**fields), *pieces[1:]])


#: By name: a change to the root table of `deployment`'s bundle, and the words in which it is refused.
BAD_PATHS = {
    "absolute": (_set("empty", path="/etc/x"), "absolute"),
    "drive": (_set("empty", path="C:x"), "absolute"),
    "climbing": (_set("empty", path="onnx/../../x"), "climbs"),
    "climbing on Windows": (_set("empty", path="..\\x"), "climbs"),
    "backslash": (_set("empty", path="a\\b"), "backslash"),
    "hidden": (_set("empty", path=".git/config"), "hidden"),
    "dot": (_set("empty", path="./x"), "hidden"),
    "no path": (_set("empty", path=None), "empty"),
    "double slash": (_set("empty", path="a//b"), "empty"),
    "control character": (_set("empty", path="a\x1b[2J"), "control character"),
    "long": (_set("empty", path="a" * 256), "longer than"),
    "twice": (_set("empty", path="tokenizer.json"), "same path"),
    "case": (_set("empty", path="Tokenizer.JSON"), "ignores case"),
    "file and folder": (_set("empty", path="ONNX"), "cannot be the folder"),
}
BAD_TABLES = {
    "rest": (_set("empty", rest=10**6), "segment that does not exist"),
    "weight": (_set("head.pzkm", weights=[0, 10**6]), "segment that does not exist"),
    "graph": (_set("head.pzkm", graph=10**6), "segment that does not exist"),
    "data file": (_set("onnx/decoder.onnx", data_files=[99]), "data file that does not exist"),
    "kind": (_set("empty", kind=MemberKind.ONNX), "kind"),
    "length": (_set("tokenizer.json", length=2**50), "do not add up"),
    "piece beyond": (_set("onnx/encoder.onnx", pieces=lambda p: [p[0], p[1]._replace(offset=2**40)]), "do not add up"),
    "overlap": (_set("onnx/encoder.onnx", pieces=lambda pieces: pieces[::-1]), "overlap"),
    "piece length": (_first_piece(length=7), "does not fit"),
    "varints of floats": (_first_piece(varint_type=1), "does not fit"),
    "unlisted feature": (lambda root: setattr(root, "required_features", []), "without listing"),
}
