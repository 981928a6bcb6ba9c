"""The edit list as a whole: its file, its errors, and what it leaves alone."""

import json
import random
import warnings

import numpy as np
import onnx
import pytest
from models import CASES, saved, small_cnn
from surgery import BRANCHES, CHAIN, FUNCTIONS, chain, edit, generated, op, parse, ports, run, unchecked_edit
from tools import cli

import pzkm
from pzkm import PzkmError
from pzkm._edits.operations import OPERATIONS, Operation
from pzkm._edits.session import EditSession
from pzkm._graph.document import Document
from pzkm._graph.index import Index

NOTE = op("set_metadata", key="remark", value="é")


@pytest.mark.parametrize("suffix", [".onnx", ".pzkm"])
def test_an_empty_list_changes_nothing(tmp_path, suffix):
    source, target = tmp_path / f"a{suffix}", tmp_path / f"b{suffix}"
    pzkm.from_onnx(small_cnn(), source)
    pzkm.edit(source, target, [])
    assert target.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("case", ["unsorted_nodes", "keeps_metadata", "sparse_initializer", "duplicate_node_names"])
def test_what_is_not_touched_keeps_its_bytes(tmp_path, case):
    source = CASES / case / "model.onnx"
    pzkm.edit(source, tmp_path / "out.onnx", [NOTE])
    expected = onnx.load(source)
    expected.metadata_props.add(key="remark", value="é")
    assert (tmp_path / "out.onnx").read_bytes() == expected.SerializeToString()


@pytest.mark.parametrize("case", ["duplicate_node_names", "fp16_overflow"])
def test_a_pass_is_an_operation(case):
    source = onnx.load(CASES / case / "model.onnx")
    model = edit(source, json.loads((CASES / case / "case.json").read_text())["edit"])
    feeds = {
        i.name: np.ones([d.dim_value for d in i.type.tensor_type.shape.dim], np.float32) for i in model.graph.input
    }
    assert (model == source) == (case == "fp16_overflow")  # where float16 would gain nothing
    assert all(np.isfinite(output).all() for output in run(model, **feeds).values())


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (op("remove_nodes", names=["act"], mode="only"), "dangling input: nothing produces 'b'"),
        (op("set_input", node="neg", index=0, value="bb"), "nothing produces 'bb'; did you mean 'b'"),
        (op("remove_input", name="x"), "dangling"),
        (op("set_input", node="scale", index=0, value="y"), "cycle"),
        (op("set_op_type", node="neg", type="Not"), "type clash"),
        (op("set_op_type", node="neg", type="Add"), "lacks its input 1"),
        (op("set_op_type", node="neg", type="relu"), "did you mean 'Relu'"),
        (op("set_input", node="neg", index=1, value="x"), "has no input 1"),
        (op("rename_valeu", old="a", new="c"), "did you mean 'rename_value'"),
        (op("rename_value", old="a", neww="c"), "did you mean 'new'"),
        (op("rename_value", old="a"), "lacks the field 'new'"),
        (op("rename_value", old="act", new="c"), "that is a node, which makes 'b'"),
        (op("rename_node", old="scael", new="c"), "did you mean 'scale'"),
        (op("remove_nodes", names=["act"], mode="bypas"), "did you mean 'bypass'"),
        (op("remove_attribute", node="act", name="alpah"), "did you mean 'alpha'"),
        (op("set_attribute", node="act", name="alpha", value="big"), "must be a number"),
        (op("set_attribute", type="Mull", name="alpha", value=1), "did you mean 'Mul'"),
        (op("set_weight", name="a", values=[1]), "not a weight"),
        (op("add_output", name="y"), "already an output"),
        (op("add_node", type="Neg", inputs=["x"], outputs=["a"]), "already taken"),
        (op("set_batch", value=0), "a number from 1"),
        (op("set_quantization", name="a", scale=0, zero_point=0), "above 0"),
        (op("set_quantization", name="a", scale=[1, 2], zero_point=0, axis=1), "needs 3 scales"),
        (op("run_pass", name="simplfy"), "did you mean 'simplify'"),
        ("rename", "must be an object"),
    ],
)
def test_a_failure_gives_its_position_and_cause_and_writes_nothing(tmp_path, operation, cause):
    source, target = saved(parse(CHAIN), tmp_path / "model.onnx"), tmp_path / "out.onnx"
    later = [op("rename_value", old="w", new="k"), NOTE]
    with pytest.raises(PzkmError, match=f"operation 2 of 4.*{cause}"):
        pzkm.edit(source, target, [NOTE, operation, *later])
    assert list(tmp_path.iterdir()) == [source]


def test_the_blame_falls_on_the_fault_that_stayed_whatever_was_renamed_since():
    operations = [
        op("set_input", node="neg", index=0, value="later"),
        op("add_node", type="Abs", inputs=["b"], outputs=["later"]),
        op("add_node", type="Not", inputs=["b"], outputs=["wrong"]),
        op("rename_value", old="wrong", new="renamed"),
    ]
    with pytest.raises(PzkmError, match=r"operation 3 of 4 \(add_node\).*type clash"):
        edit(CHAIN, *operations)


@pytest.mark.parametrize(("source", "node"), [(BRANCHES, "flip"), (FUNCTIONS, "copy")])
def test_a_clash_inside_a_branch_or_function_is_found(source, node):
    with pytest.raises(PzkmError, match="type clash"):
        edit(source, op("set_op_type", node=node, type="Not"))


def test_faults_of_the_source_do_not_block_an_edit():
    source = "(float[3] x) => (float[3] y) { a = Not(x) b = Add(x, lost) y = Neg(b) }"
    renames = [op("rename_value", old=old, new=old + "2") for old in ("a", "b", "a2", "lost")]
    assert unchecked_edit(source, *renames).graph.node[0].output == ["a22"]
    with pytest.raises(PzkmError, match="dangling"):
        unchecked_edit(source, op("set_input", node="y", index=0, value="other"))


def test_any_json_in_any_field_is_taken_or_refused_by_name():
    from pzkm._edits.fields import _fields

    rng = random.Random(0)
    pool = [None, True, -1, 0, 2, 1e40, 10**400, 0.5, "", "a", "w", "x", "y", "act", "*", "Add", "alpha", "\ud800"]
    pool += [[], ["a"], [1, 2, 3], [[1], 2], [None], {}, {"values": [1]}, {"x": 0}, "float32", "string"]
    doc, taken = Document.from_proto(parse(CHAIN)), 0
    for _ in range(4000):
        name = rng.choice(list(OPERATIONS))
        fields = {
            key: rng.choice(pool) for key, f in _fields(OPERATIONS[name]).items() if f.required or rng.random() < 0.3
        }
        try:
            bench = EditSession(doc).copy()
            Operation.read(op(name, **fields)).apply(bench)
            bench.finish()
            taken += 1
        except PzkmError:
            pass
    assert taken > 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_reads_the_list_and_the_files_beside_it(tmp_path, encoding):
    source, folder = saved(parse(CHAIN), tmp_path / "model.onnx"), tmp_path / "列表"
    folder.mkdir()
    np.save(folder / "é.npy", np.zeros(3, np.float32))
    text = json.dumps([NOTE, op("set_weight", name="w", file="é.npy")], ensure_ascii=False, indent=1)
    (folder / "edits.json").write_text(text, encoding, newline="\r\n")
    assert cli("edit", source, source, "--edits", folder / "edits.json").returncode == 0
    model = onnx.load(source)
    assert (model.metadata_props[0].value, model.graph.initializer[0].raw_data) == ("é", bytes(12))


def test_the_command_names_the_list_in_an_error(tmp_path):
    (tmp_path / "edits.json").write_text('[{"op": "remove_input", "name": "x\\u001b"}]')
    result = cli("edit", saved(parse(CHAIN), tmp_path / "m.onnx"), "o.onnx", "--edits", "edits.json", cwd=tmp_path)
    assert result.returncode == 1 and "\x1b" not in result.stderr
    assert result.stderr.startswith("error: edits.json: operation 1 of 1 (remove_input): the main graph has no input")


def random_operation(rng, bench, number):
    nodes = list(bench.graph.nodes())
    node = rng.choice([node for node in nodes if node.writes])
    graph, handle, new = bench.find.place(node.scope), bench.find.handle(node), f"new{rng.randrange(number + 1)}"
    other = rng.choice([v.name for scope in node.scope.outward() for v in scope.values.values()])
    return rng.choice([
        op("rename_value", old=other, new=new, graph=graph),
        op("rename_node", old=handle, new=new, graph=graph),
        op("remove_nodes", names=[handle], mode=rng.choice(["bypass", "bypass", "only", "with_children"]), graph=graph),
        op("add_node", type="Identity", inputs=[other], outputs=[new], graph=graph),
        op("add_weight", name=new, values=[1], graph=graph),
        op("set_input", node=handle, index=0, value=rng.choice([other, new]), graph=graph),
        op("set_op_type", node=handle, type="Identity", graph=graph),
        op("add_output", name=other),
        op("add_input", name=other),
        op("add_input", name=new, dtype="float32", shape=[1]),
        op("remove_output", name=bench.graph.model.graph.output[-1].name),
        op("set_quantization", name=rng.choice([other, other, "*"]), scale=1, zero_point=0, graph=graph),
        op("set_batch", value=rng.choice([2, "n"])),
    ])  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_one_operation_at_a_time_gives_the_same_bytes_as_the_list(seed):
    rng = random.Random(seed)
    source = EditSession(Document.from_proto(generated(seed)[0]))
    stepwise, whole = source, source.copy()
    for number in range(25):
        trial = stepwise.copy()
        try:
            operation = Operation.read(random_operation(rng, stepwise.copy(), number))
            operation.apply(trial)
        except (PzkmError, IndexError):
            continue
        stepwise = trial
        operation.apply(whole)
    stepwise = stepwise.copy()
    stepwise.finish()
    whole.finish()
    assert whole.doc.proto == stepwise.doc.proto != source.doc.proto


@pytest.mark.parametrize("seed", range(10))
def test_renaming_everything_in_a_generated_graph_changes_no_result(seed):
    source, feeds = generated(seed)
    find = EditSession(Document.from_proto(source)).find
    # The innermost first, so that the names on the way to a subgraph are still the old ones.
    values = reversed(list(find.index.values()))
    renames = [
        op("rename_value", old=v.name, new=v.name + "'" * len(list(v.scope.outward())), graph=find.place(v.scope))
        for v in values
    ]
    with warnings.catch_warnings(action="error"):
        model = unchecked_edit(source, *renames)
    outputs = run(model, **{f"{name}'": array for name, array in feeds.items()})
    for name, expected in run(source, **feeds).items():
        np.testing.assert_array_equal(outputs[f"{name}'"], expected)


def test_depth_is_no_obstacle():
    operations = [op("remove_nodes", names=[f"n{i}" for i in range(1, 2000)]), op("set_batch", value=3)]
    model = edit(chain(5000), *operations, op("set_op_type", node="n0", type="Abs"))
    assert (len(model.graph.node), ports(model.graph.output)) == (3001, {"t5000": "float32[3,2]"})


CALLS = """
(float[3] x, int64[3] i, float[2] short) => (float[3] y) { [first] a = local.Sum(x, x) [second] y = local.Sum(a, x) }
<domain: "local", opset_import: ["": 21, "local": 1]>
Sum (p, q) => (r) { [add] s = Add(p, q) [neg] r = Neg(s) }
"""


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (op("set_input", node="second", index=1, value="i"), "'second' calls function 'Sum', where .* type clash"),
        (op("set_input", node="second", index=1, value="short"), "shape clash"),
        (op("set_input", node="second", index=1, value=""), "lacks its input 1, 'q'"),
        (op("set_type", name="y", dtype="int64"), "makes 'y' float32"),
        (op("set_op_type", node="add", type="Sum", domain="local"), "call itself"),
        (op("set_op_type", node="add", type="Upsample"), "deprecated"),
        (op("add_output", name="p", graph="Sum"), "an input and an output"),
    ],
)
def test_every_call_of_a_function_is_checked(operation, cause):
    with pytest.raises(PzkmError, match=cause):
        edit(CALLS, operation)


def test_calls_follow_a_new_output_of_their_function():
    model = edit(CALLS, op("add_output", name="s", graph="Sum"))
    assert [len(set(node.output)) for node in model.graph.node] == [2, 2]


def test_a_branch_cannot_return_an_outer_tensor():
    with pytest.raises(PzkmError, match="outer tensor"):
        edit(BRANCHES, op("remove_output", name="r", graph="no"), op("add_output", name="a", graph="no"))


def test_a_shape_needs_an_element_type():
    source = "(float[3] x) => (float[3] y) { a = local.Mystery(x) y = local.Mystery(a) }"
    with pytest.raises(PzkmError, match="no element type"):
        edit(source, op("set_shape", name="a", shape=[3]))
    edit(source, op("set_shape", name="a", shape=[3]), op("set_type", name="a", dtype="float32"))


@pytest.mark.parametrize(("name", "shape"), [("w", [4, 1, 1]), ("w", [3, 2, 1]), ("b", [3])])
def test_a_kernel_must_suit_its_channels(name, shape):
    weights = "float[4,2,1] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[4] b = {1, 2, 3, 4}"
    source = f"(float[1,2,5] x) => (float[1,4,5] y) <{weights}> {{ y = Conv(x, w, b) }}"
    with pytest.raises(PzkmError, match="channels"):
        edit(source, op("set_weight", name=name, values=np.ones(shape, np.float32), shape=shape))


def test_many_new_inputs_and_outputs_share_one_index(monkeypatch):
    built, build = [], Index.__init__
    monkeypatch.setattr(Index, "__init__", lambda index, model: built.append(build(index, model)))
    source = chain(101)
    source.graph.input[0].type.tensor_type.shape.dim[0].Clear()
    operations = [op("add_input", name=f"in{i}", dtype="float32", shape=[1]) for i in range(100)]
    operations += [op(name, name=f"t{i}") for i in range(1, 100) for name in ("add_output", "remove_output")]
    model = edit(source, *operations, op("add_output", name="t7"))
    assert (len(model.graph.input), list(ports(model.graph.output))) == (101, ["t101", "t7"])
    assert len(built) < 20


def test_the_runtime_must_load_the_result_if_it_loads_the_source(tmp_path):
    source, target = parse("(float[1,4] x) => (float[1,4] y) { y = Gelu(x) }"), tmp_path / "out.onnx"
    wrong = [op("set_type", name=name, dtype="bfloat16") for name in "xy"]
    with pytest.raises(PzkmError, match=r"cannot load the edited model, though it loads the source.*load_check=False"):
        pzkm.edit(source, target, wrong)
    assert not target.exists()
    pzkm.edit(source, target, wrong, load_check=False)
    pzkm.edit(target, target, [op("rename_value", old="y", new="z")])
    pzkm.edit(source, target, [op("set_op_type", node="y", type="Mine", domain="my")])
    assert pzkm.info(target)["operators"] == {"my.Mine": 1}
