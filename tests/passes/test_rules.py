"""Rules as users write them."""

import numpy as np
import onnx
import pytest
from rewriting import assert_same_outputs, operators, parse

import pzkm
from pzkm import PzkmError
from pzkm._graph.document import Document
from pzkm.passes import Rule

GELU = "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"
NUMBERS = {"root": np.float32(1.41421), "one": np.float32(1), "half": np.float32(0.5), "inverse": np.float32(0.70711)}


class Gelu(Rule):
    def pattern(self, op, x):
        return 0.5 * x * (1 + op.Erf(x / 2**0.5))

    def replacement(self, op, x):
        return op.Gelu(x)


def rule(pattern, replacement, condition=None, **others):
    methods = {"pattern": pattern, "replacement": replacement} | ({"condition": condition} if condition else {})
    return type("Custom", (Rule,), methods | others)()


def model(body, outputs="float[2,4] y", opset=21, **weights):
    return parse(f"(float[2,4] x) => ({outputs}) {{ {body} }}", opset, **NUMBERS | weights)


def applied(code, source):
    result = code(source)
    assert_same_outputs(source, result, tolerance=1e-4)
    return result


@pytest.mark.parametrize(
    "body",
    [
        GELU,
        "d = Mul(inverse, x) e = Erf(d) a = Add(one, e) h = Mul(x, half) y = Mul(h, a)",
        "d = Div(x, root) e = Erf(d) a = Add(e, one) h = Mul(half, a) y = Mul(h, x)",
    ],
)
def test_operands_match_in_any_order_and_grouping(body):
    assert operators(applied(Gelu(), model(body))) == "Gelu"


@pytest.mark.parametrize(
    ("body", "outputs", "weights"),
    [
        (GELU + " z = Neg(e)", "float[2,4] y, float[2,4] z", {}),
        (GELU, "float[2,4] y, float[2,4] a", {}),
        (GELU, "float[2,4] y", {"root": np.float32(1.42)}),
        (GELU, "float[1,2,4] y", {"half": np.full((1, 1, 1), 0.5, np.float32)}),
        ("n = Neg(x) " + GELU.replace("Mul(x", "Mul(n"), "float[2,4] y", {}),
    ],
    ids=["other reader", "inner output", "other constant", "constant that adds an axis", "other tensor"],
)
def test_what_only_looks_alike_is_left(body, outputs, weights):
    assert "Gelu" not in operators(Gelu()(model(body, outputs, **weights)))


def test_the_tolerance_can_be_widened():
    loose = type("Loose", (Gelu,), {"tolerance": 0.01})
    assert operators(loose()(model(GELU, root=np.float32(1.42)))) == "Gelu"


def test_an_input_that_callers_may_override_is_no_constant():
    source = model(GELU)
    source.graph.input.append(onnx.helper.make_tensor_value_info("half", 1, []))
    assert "Gelu" not in operators(Gelu()(source))


def test_rules_work_in_subgraphs():
    branch = GELU.replace("y =", "r =")
    body = f"y = If(c) <then_branch = a () => (r) {{ {branch} }}, else_branch = b () => (s) {{ s = Neg(x) }}>"
    assert operators(applied(Gelu(), model(body, c=np.array(True)))) == "If Gelu Neg"


@pytest.mark.parametrize(("opset", "axes"), [(13, "<axes = [1]> (s)"), (18, "(s, axes)")])
def test_a_keyword_is_an_attribute_or_an_input_as_the_opset_has_it(opset, axes):
    code = rule(
        lambda self, op, x, axes: op.ReduceMean(x * x, axes=axes),
        lambda self, op, x, axes: op.ReduceSumSquare(x, axes=axes) / x.shape[axes[0]],
    )
    source = model(f"s = Mul(x, x) y = ReduceMean {axes}", "float[2,1] y", opset, axes=[1])
    assert operators(applied(code, source)) == "ReduceSumSquare Div"


def test_attributes_that_a_pattern_does_not_name_must_have_their_defaults():
    code = rule(lambda self, op, x: op.Log(op.Softmax(x)), lambda self, op, x: op.LogSoftmax(x))
    assert operators(applied(code, model("s = Softmax <axis = -1> (x) y = Log(s)"))) == "LogSoftmax"
    assert operators(code(model("s = Softmax <axis = 0> (x) y = Log(s)"))) == "Softmax Log"


def test_conditions_see_types_and_shapes():
    seen = []
    code = rule(lambda self, op, x: op.Neg(-x), lambda self, x: x, lambda self, x: seen.append((x.dtype, x.shape)))
    source = model("r = Relu(x) n = Neg(r) y = Neg(n)")
    assert operators(code(source)) == "Relu Neg Neg" and set(seen) == {("float32", (2, 4))}
    result = applied(rule(lambda self, op, x: op.Neg(-x), lambda self, x: x), source)
    assert operators(result) == "Relu" and result.graph.node[0].output == ["y"]


def test_only_the_weights_that_a_rule_looks_at_are_read(monkeypatch):
    read, array = [], Document.array
    monkeypatch.setattr(Document, "array", lambda doc, tensor: read.append(tensor.name) or array(doc, tensor))
    code = rule(
        lambda self, x, w: -(x @ w),
        lambda self, x, w: x @ w.with_values(-w.array),
        lambda self, w: w.is_constant,
    )
    source = model("a = MatMul(x, u) b = MatMul(a, w) y = Neg(b)", u=(4, 300), w=(300, 4))
    assert operators(applied(code, source)) == "MatMul MatMul" and read == ["w"]


def test_a_rule_that_matches_its_own_result_ends():
    code = rule(lambda self, op, x: op.Relu(x), lambda self, op, x: op.Relu(op.Relu(x)))
    assert operators(applied(code, model("y = Relu(x)"))) == "Relu Relu"


def test_another_domain_is_imported():
    code = rule(Gelu.pattern, lambda self, op, x: op.Gelu(x, domain="com.microsoft"))
    result = applied(code, model(GELU, opset=11))
    assert [node.domain for node in result.graph.node] == ["com.microsoft"]
    onnx.checker.check_model(result)


def test_a_file_of_rules_runs_and_says_what_the_opset_lacks(tmp_path):
    (tmp_path / "gelu.py").write_text(
        "from pzkm.passes import Rule, register\n"
        "@register('gelu')\n"
        "class Gelu(Rule):\n"
        "    def pattern(self, op, x): return 0.5 * x * (1 + op.Erf(x / 2**0.5))\n"
        "    def replacement(self, op, x): return op.Gelu(x)\n"
    )
    done = [
        pzkm.optimize(model(GELU, opset=opset), tmp_path / "out.onnx", "none", custom_passes=tmp_path / "gelu.py")
        for opset in (20, 17)
    ]
    assert [report.total.nodes_after for report in done] == [1, 5]
    assert not done[0].total.notes and "opset=20" in done[1].total.notes[0]


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (lambda self, op, x: op.Erff(x), lambda self, x: x, "'Erff' is not an ONNX operator; did you mean 'Erf'"),
        (lambda self, x: x, lambda self, x: x, "must return an expression"),
        (Gelu.pattern, lambda self, z: z, "takes 'z', which is no variable"),
        (Gelu.pattern, lambda self, op, x: op.Gelu(x, aproximate="tanh"), "did you mean 'approximate'"),
        (Gelu.pattern, lambda self, x: 1 / 0, r"test_rules.py:\d+: pass 'Custom' raised ZeroDivisionError"),
        (Gelu.pattern, lambda self, op, x: op.Not(x), "broke the graph"),
    ],
)
def test_mistakes_are_named(pattern, replacement, message):
    with pytest.raises(PzkmError, match=message):
        rule(pattern, replacement)(model(GELU))


def test_alternatives_inside_a_pattern():
    code = rule(lambda self, op, x: op.Sqrt(x**2 | x * x), lambda self, op, x: op.Abs(x))
    for square in ("Pow(x, two)", "Mul(x, x)"):
        assert operators(applied(code, model(f"s = {square} y = Sqrt(s)", two=np.float32(2)))) == "Abs"
    assert operators(code(model("s = Add(x, x) y = Sqrt(s)"))) == "Add Sqrt"


class Halves(Rule):
    """Two outputs, neither of which is computed from the other."""

    def pattern(self, op, x):
        return op.Slice(x, [0], [2], [1]), op.Slice(x, [2], [4], [1])

    def replacement(self, op, x):
        return op.Split(x, axis=1, num_outputs=2, outputs=2)


BOUNDS = {f"c{n}": np.array([n]) for n in (0, 1, 2, 4)}


def test_several_outputs_keep_their_names_and_readers():
    body = "b = Slice(x, c2, c4, c1) n = Neg(b) a = Slice(x, c0, c2, c1) y = Add(a, n)"
    result = applied(Halves(), model(body, "float[2,2] y, float[2,2] b", **BOUNDS))
    assert operators(result) == "Split Neg Add" and result.graph.node[0].output == ["a", "b"]


def test_an_operator_with_several_outputs_in_a_pattern():
    def pattern(self, op, x):
        return op.Concat(*op.Split(x, axis=1, num_outputs=2, outputs=2), axis=1)

    code, split = rule(pattern, lambda self, x: x), "n = Neg(x) a, b = Split<axis=1, num_outputs=2>(n)"
    assert operators(applied(code, model(f"{split} y = Concat<axis=1>(a, b)"))) == "Neg"
    assert operators(code(model(f"{split} y = Concat<axis=1>(b, a)"))) == "Neg Split Concat"


def test_an_inner_tensor_as_an_output():
    def pattern(self, op, x, z):
        inner = -x
        return inner + z, inner

    code, outputs = rule(pattern, lambda self, x, z: (z - x, x * -1)), "float[2,4] y, float[2,4] n"
    assert operators(applied(code, model("n = Neg(x) y = Add(n, one)", outputs))) == "Sub Mul"
    circular = model("n = Neg(x) z = Relu(n) y = Add(n, z)", outputs)
    assert "computed from one of its outputs" in code.explain(circular, "y")


def test_a_replacement_needs_each_output():
    source = model("a = Slice(x, c0, c2, c1) b = Slice(x, c2, c4, c1) y = Add(a, b)", "float[2,2] y", **BOUNDS)
    with pytest.raises(PzkmError, match="the pattern has 2 outputs, but the replacement has 1"):
        rule(Halves.pattern, lambda self, x: x)(source)


@pytest.mark.parametrize(
    ("code", "source", "answer"),
    [
        (Gelu(), model(GELU), "the rule applies"),
        (Gelu(), model(GELU.replace("Erf", "Tanh")), "'e' comes from Tanh node of 'e', where the pattern has Erf"),
        (Gelu(), model(GELU, root=np.float32(1.5)), "reads 'root', which is not the constant"),
        (Gelu(), model(GELU, "float[2,4] y, float[2,4] e"), "'e' lies inside the match, but it is an output"),
        (Gelu(), model(GELU, opset=17), "needs opset 20"),
        (rule(Gelu.pattern, Gelu.replacement, lambda self: False), model(GELU), "the condition is false"),
        (rule(lambda self, op, x: op.Elu(x), Gelu.replacement), model("y = Elu<alpha=2.0>(x)"), "has alpha=2.0"),
        (rule(lambda self, x: x - x, Gelu.replacement), model("y = Sub(x, one)"), "both 'x' and 'one'"),
        (Halves(), model("y = Slice(x, c0, c2, c1)", "float[2,2] y", **BOUNDS), "computes output 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_rule_explains_itself(code, source, answer):
    before = source.SerializeToString()
    assert answer in code.explain(source, "y")
    assert source.SerializeToString() == before


def test_explain_needs_a_node_of_the_model(tmp_path):
    onnx.save(model(GELU), path := tmp_path / "model.onnx")
    assert Gelu().explain(path, "y") == "the rule applies"
    with pytest.raises(PzkmError, match="there is no node or output 'yy'"):
        Gelu().explain(path, "yy")


def test_an_unknown_operator_of_a_known_domain_is_an_error():
    code = rule(lambda self, op, x: op.FastGleu(x, domain="com.microsoft"), Gelu.replacement)
    with pytest.raises(PzkmError, match=r"'FastGleu' is not an operator of com\.microsoft.*FastGelu"):
        code(model(GELU))
