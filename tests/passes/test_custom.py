"""Passes from a user's file, from an installed package and from Python."""

import re
import sys
import textwrap

import numpy as np
import onnx
import pytest
from models import ROOT, saved
from onnx import numpy_helper
from rewriting import available, operators, parse

import pzkm
from pzkm.passes import Pass, _registry, register

HEADER = "import onnx\nfrom pzkm.passes import Pass, register\n"


def source_of(name, body="model.doc_string += NAME\nreturn model", fields=""):
    """The first line of `body` is line 4 of this text."""
    body = textwrap.indent(body.replace("NAME", repr(name)), " " * 8)
    return f'@register("{name}")\nclass Pass_{name}(Pass):\n    def __call__(self, model):\n{body}\n    {fields}\n'


@pytest.fixture(autouse=True)
def registry():
    yield
    _registry.REGISTERED.clear()


@pytest.fixture
def run(tmp_path):
    """Optimise a small model with files of these texts, and return the result."""
    model = parse("(float[n,4] x) => (float[n,512] y) {[mul] a = MatMul(x, w) [relu] y = Relu(a)}", w=(4, 512))
    saved(model, tmp_path / "in.onnx")

    def run(*texts, passes=None):
        files = [tmp_path / f"file{number}.py" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text if isinstance(text, bytes) else (HEADER + text).encode())
        pzkm.optimize(tmp_path / "in.onnx", tmp_path / "out.onnx", passes, custom_passes=files)
        return onnx.load(tmp_path / "out.onnx")

    return run


def test_public_names():
    assert pzkm.passes.__all__ == ["Pass", "PassReport", "Report", "Rule", "register"]


def test_the_example_runs_after_the_pipeline(tmp_path):
    model = parse("(float[4] x) => (float[4] y) {k = Add(w, w) y = Add(x, k)}", w=np.ones(4, "f"))
    example = ROOT / "examples" / "replace_add_with_sub.py"
    report = pzkm.optimize(saved(model, tmp_path / "in.onnx"), tmp_path / "out.pzkm", custom_passes=example)
    assert report.passes[-1].name == "replace_add_with_sub"
    assert pzkm.run(tmp_path / "out.pzkm", {"x": np.zeros(4, "f")})["y"].tolist() == [-2] * 4


def test_files_and_their_passes_run_in_order(run):
    assert run(source_of("b") + source_of("a"), source_of("c"), source_of("a")).doc_string == "baca"
    assert not _registry.REGISTERED


@pytest.mark.parametrize(("result", "ran"), [("Pass_b()", "b"), ("Pass_b", "b"), ("[Pass_b(), Pass_a()]", "ba")])
def test_get_pass_decides(run, result, ran):
    assert run(source_of("a") + source_of("b") + f"def get_pass():\n    return {result}").doc_string == ran


def test_a_named_pass_of_a_file_runs_once_in_its_place(run):
    assert run(source_of("a") + source_of("b"), passes="b,strip_docs,b").doc_string == "ba"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_and_line_ends(run, encoding):
    assert run((HEADER + source_of("模")).replace("\n", "\r\n").encode(encoding)).doc_string == "模"


def test_a_file_may_import_its_neighbours_and_use_dataclasses(run, tmp_path):
    (tmp_path / "pass_neighbour.py").write_text(HEADER + source_of("theirs"))
    path = list(sys.path)
    text = "import dataclasses, pass_neighbour\n@dataclasses.dataclass\nclass Options:\n    size: 'int'\n"
    assert run(text + source_of("ours")).doc_string == "ours"
    assert sys.path == path


def test_a_pass_sees_and_changes_real_weights(run):
    body = (
        "weight = model.graph.initializer[0]\n"
        "weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), 'w'))\n"
        "return model"
    )
    plain, once, twice = (run(*[source_of("negate", body)] * count).graph.initializer[0] for count in range(3))
    assert np.array_equal(numpy_helper.to_array(once), -numpy_helper.to_array(plain))
    assert twice == plain


def test_references_will_do(run):
    body = "assert not model.graph.initializer[0].raw_data\nmodel.graph.initializer[0].name = 'v'\n"
    body += "model.graph.node[0].input[1] = 'v'\nreturn model"
    (weight,) = run(source_of("rename", body, "needs_weights = False")).graph.initializer
    assert (weight.name, weight.raw_data) == ("v", run().graph.initializer[0].raw_data)


def test_external_weights_stay_external(run, tmp_path):
    pzkm.convert(tmp_path / "in.onnx", tmp_path / "in.onnx", external_data=True)
    run(source_of("a"))
    assert (tmp_path / "out.onnx.data").stat().st_size >= 4 * 512 * 4


def test_appended_nodes_are_sorted_and_stale_shapes_dropped(run):
    body = (
        "model.graph.node[0].input[0] = 't'\n"
        "model.graph.node.append(onnx.helper.make_node('ReduceSum', ['x', 'k'], ['t'], keepdims=0))\n"
        "model.graph.initializer.append(onnx.helper.make_tensor('k', 7, [1], [0]))\n"
        "del model.graph.output[0].type.tensor_type.shape.dim[0]\n"
        "return model"
    )
    result = run(source_of("sum", body))
    assert operators(result) == "ReduceSum MatMul Relu"
    onnx.checker.check_model(result, full_check=True)


def breaking(statement):
    return source_of("bad", f"{statement}\nreturn model")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (source_of("bad", "x = 1\nreturn x / 0"), ":7: pass 'bad' raised ZeroDivisionError: division by zero"),
        (breaking("onnx.load('no such file')"), ":6: pass 'bad' raised FileNotFoundError"),
        (breaking("raise SystemExit(0)"), ":6: pass 'bad' raised SystemExit"),
        (source_of("bad", "pass"), ":5: pass 'bad' returned nothing"),
        (source_of("bad", "return model.graph"), ":5: pass 'bad' returned a GraphProto"),
        (source_of("bad", "return onnx.ModelProto()"), ":5: pass 'bad' returned a model without a graph"),
        (breaking("del model.graph.node[0]"), ":5: pass 'bad' broke the graph: Relu node 'relu' has a dangling input"),
        (breaking("model.graph.node[0].input[0] = 'y'"), "is on a cycle"),
        (breaking("model.graph.node[1].op_type = 'Rleu'"), "is not an ONNX operator"),
        (breaking("model.graph.node[1].op_type = 'Not'"), "type clash"),
        (breaking("model.graph.node[1].name = 'mul'"), "2 nodes are named 'mul'"),
        (breaking("del model.graph.output[:]"), "has no outputs"),
        (breaking("model.ir_version = 0"), "ONNX's checker says"),
        (breaking("model.graph.initializer[0].raw_data = b'1234'"), "tensor 'w' has 4 bytes"),
        (
            source_of("bad", "onnx.numpy_helper.to_array(model.graph.initializer[0])", "needs_weights = False"),
            "it has needs_weights = False",
        ),
        (source_of("bad", fields="def __init__(self, size): ..."), ":5: pass 'bad' raised TypeError"),
        ("def f(:\n", ":3: loading the file raised SyntaxError"),
        ("\nimport no_such_module", ":4: loading the file raised ModuleNotFoundError"),
        ("", ": it has no pass"),
        ("def get_pass(): pass", ":3: get_pass returned nothing"),
        ("def get_pass():\n    raise ValueError('no')", ":4: get_pass raised ValueError: no"),
        ("@register\nclass A(Pass): ...", ":3: loading the file failed: register takes the name of the pass"),
        ("@register('a')\nclass A: ...", "must be a subclass"),
        (source_of("a") + source_of("a").replace("Pass_a", "B"), "already registered for Pass_a"),
    ],
)
def test_a_faulty_pass_is_named_and_nothing_is_written(run, tmp_path, text, message):
    with pytest.raises(pzkm.PzkmError, match=re.escape(message)) as caught:
        run(source_of("good"), text, source_of("later"))
    assert str(caught.value).startswith(str(tmp_path / "file1.py"))
    assert not (tmp_path / "out.onnx").exists()


def test_passes_from_python(run):
    @register("mark")
    class Mark(Pass):
        """Add a mark."""

        def __init__(self, text="!"):
            self.text = text

        def __call__(self, model):
            model.doc_string += self.text
            return model

    assert run(passes=["mark", Mark("?")]).doc_string == "!?"
    assert available()["mark"] == "Add a mark."


def test_installed_passes(run, tmp_path, monkeypatch):
    (tmp_path / "shipped_passes.py").write_text(
        HEADER + source_of("a") + source_of("b") + "def make(): return Pass_b()"
    )
    info = tmp_path / "shipped-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: shipped\nVersion: 1\n")
    entries = "cls = shipped_passes:Pass_a\nmade = shipped_passes:make\nall = shipped_passes\nbroken = not_installed:X"
    (info / "entry_points.txt").write_text(f"[pzkm.passes]\n{entries}")
    monkeypatch.syspath_prepend(tmp_path)
    assert run(passes="b,cls,made,all").doc_string == "babab"
    assert "not_installed" in available()["broken"]
    with pytest.raises(pzkm.PzkmError, match=r"entry point 'broken'.*ModuleNotFoundError"):
        run(passes="broken")


def test_a_pass_without_a_call_is_refused_at_its_line(run):
    with pytest.raises(pzkm.PzkmError, match=r"file0.py:3: .*must define __call__"):
        run(source_of("a").replace("__call__", "apply"))


def test_each_file_imports_the_modules_of_its_own_folder(run, tmp_path, monkeypatch):
    run(passes="none")
    monkeypatch.chdir(tmp_path)
    body = "import os, neighbour as again\nos.chdir(os.path.dirname(__file__))\n"
    body += "model.doc_string += again.WORD * (again is neighbour)\nreturn model"
    for word in "ab":
        (tmp_path / word).mkdir()
        (tmp_path / word / "neighbour.py").write_text(f"WORD = {word!r}")
        (tmp_path / word / "p.py").write_text(f"{HEADER}import neighbour\n{source_of(word, body)}")
    pzkm.optimize("in.onnx", "here.onnx", "none", custom_passes=["a/p.py", "b/p.py"])
    assert onnx.load(tmp_path / "here.onnx").doc_string == "ab"
