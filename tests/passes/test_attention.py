"""Attention and rotary embeddings in many spellings, with masks that leave rows without any key."""

import itertools
import random

import numpy as np
import onnx
import pytest
from random_graphs import session
from rewriting import operators, parse, rewritten

import pzkm

LOWEST = np.finfo(np.float32).min
#: Four heads of eight channels. `g` of them have keys and values of their own.
PORTS = {"q": "[B,S,32]", "k": "[B,N,{g8}]", "v": "[B,N,{g8}]", "pk": "[B,{g},P,8]", "pv": "[B,{g},P,8]"}
MASKS = {"keep": "bool[B,1,S,T]", "pad": "bool[B,1,1,T]", "mask": "{t}[B,1,S,T]", "bias": "{t}[1,4,S,T]"}
SPLIT = " ".join(f"{x}1 = Reshape({x}, heads) {x}4 = Transpose<perm=[0,2,1,3]>({x}1)" for x in "qkv")
JOIN = "o1 = Transpose<perm=[0,2,1,3]>(o) y = Reshape(o1, joined)"
SCORES = "kt = Transpose<perm=[0,1,3,2]>(k4) s0 = MatMul(q4, kt) s = Mul(s0, scale)"
GUARD = "w = Softmax(m) nan = IsNaN(w) p = Where(nan, zero, w)"
FLOATS = {"scale": 0.3, "root": 0.3**0.5, "zero": 0, "one": 1, "inf": -np.inf, "e4": -1e4, "ten": -10}
INTEGERS = {
    **{f"c{n}": [n] for n in (0, 1, 2, 4, 8)},
    "last": [-1],
    "heads": [0, 0, -1, 8],
    "joined": [0, 0, -1],
    "twice": [1, 1, 2, 1, 1],
    "halves": [1, 2, 1, 1],
    "merged": [0, 4, -1, 8],
    "grouped": [0, 2, 2, -1, 8],
    "flat": [-1, 1, 0, 0],
    "apart": [-1, 4, 0, 0],
    "pairs": [0, 0, 0, -1],
}


def model(body, groups=4, kind="float", outputs="", opset=23, ports=(), **weights):
    """Return a model with those of the inputs and constants above that `body` names."""
    words, dtype = (
        set(body.replace("(", " ").replace(")", " ").replace(",", " ").split()),
        np.dtype(kind.replace("float16", "e")[0]),
    )
    ports = {name: kind + dims for name, dims in PORTS.items()} | MASKS | dict(ports)
    inputs = ", ".join(f"{text} {name}" for name, text in ports.items() if name in words)
    weights |= {name: np.array(value, dtype) for name, value in (FLOATS | {"lowest": np.finfo(dtype).min}).items()}
    weights |= {name: np.array(value) for name, value in INTEGERS.items()}
    header = f"({inputs}) => ({kind}[?,?,?] y{outputs})".format(g=groups, g8=8 * groups, t=kind)
    return parse(f"{header} {{ {body} }}", opset, **{name: weights[name] for name in weights if name in words})


def masked(mask, softmax="p = Softmax(m)"):
    return f"{SPLIT} {SCORES} {mask} {softmax} o = MatMul(p, v4) {JOIN}"


def feeds(source, **given):
    """A prompt, a later step and more. In each mask, the first sample has a row without any key."""
    generator, ports = np.random.default_rng(0), source.graph.input
    for length, new, past in ((5, 5, 0), (1, 1, 6), (3, 4, 2)):
        past *= any(port.name == "pk" for port in ports)
        sizes, feed = {"B": 3, "S": length, "N": new, "P": past, "T": new + past} | given, {}
        for port in ports:
            shape = [
                sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in port.type.tensor_type.shape.dim
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            if port.name in ("keep", "pad", "mask"):
                keep = generator.random(shape) < 0.7
                keep[0, 0, 0] = False
                hidden = generator.choice([-np.inf, np.finfo(dtype).min], shape) if port.name == "mask" else False
                feed[port.name] = np.where(keep, port.name != "mask", hidden).astype(dtype)
            else:
                feed[port.name] = (
                    generator.integers(0, 9, shape) if dtype == np.int64 else generator.normal(size=shape)
                ).astype(dtype)
        yield feed


def assert_same(source, result, **sizes):
    assert result.graph.input == source.graph.input
    before, after = session(source), session(result)
    for feed in feeds(source, **sizes):
        for old, new in zip(before.run(None, feed), after.run(None, feed), strict=True):
            allowed = 2e-2 if old.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(new, old, rtol=allowed, atol=allowed, strict=True)


def fused(source, **sizes):
    result = rewritten(source, "default", "fuse")
    onnx.checker.check_model(result, full_check=True)
    assert_same(source, result, **sizes)
    assert operators(rewritten(result, "fuse")) == operators(result)
    return operators(result).split()


def notes(source, folder):
    return " ".join(pzkm.optimize(source, folder / "out.onnx", "default,fuse").total.notes)


@pytest.mark.parametrize(
    "core",
    [
        f"{SCORES} p = Softmax(s) o = MatMul(p, v4)",
        (
            "kt = Transpose<perm=[0,2,3,1]>(k1) a = Mul(root, q4) "
            "b = Mul(kt, root) s = MatMul(a, b) p = Softmax(s) o = MatMul(p, v4)"
        ),
        (
            's = Einsum<equation="bihd,bjhd->bhij">(q1, k1) d = Div(s, root) '
            'p = Softmax(d) o = Einsum<equation="bhij,bjhd->bhid">(p, v1)'
        ),
        (
            "qt = Transpose<perm=[0,1,3,2]>(q4) s = MatMul(k4, qt) "
            "p = Softmax<axis=2>(s) pt = Transpose<perm=[0,1,3,2]>(p) o = MatMul(pt, v4)"
        ),
        " ".join(f"{x}2 = Reshape({x}4, flat) {x}3 = Squeeze({x}2, c1)" for x in "qkv")
        + (
            " kt = Transpose<perm=[0,2,1]>(k3) s = MatMul(q3, kt) p = Softmax(s) "
            "c = MatMul(p, v3) u = Unsqueeze(c, c1) o = Reshape(u, apart)"
        ),
    ],
    ids=["eager", "sdpa", "einsum", "transposed", "heads in the batch"],
)
def test_each_spelling_becomes_one_node(core):
    assert fused(model(f"{SPLIT} {core} {JOIN}")) == ["Attention"]


MASKED = {
    "lowest": masked("b = Where(keep, zero, lowest) m = Add(s, b)"),
    "padding": masked("f = CastLike(pad, s) n = Sub(one, f) b = Mul(n, lowest) m = Add(b, s)"),
    "any mask": masked("m = Add(s, mask)"),
    "nan": masked("b = Where(keep, zero, inf) m = Add(s, b)"),
    "guard": masked("b = Where(keep, zero, inf) m = Add(s, b)", GUARD),
    "guard of any mask": masked("m = Add(s, mask)", GUARD),
    "guard of each head": masked("a = Add(s, bias) b = Where(pad, zero, inf) m = Add(a, b)", GUARD),
    "fill": masked("m = Where(keep, s, lowest)"),
    "weak fill": masked("hide = Not(pad) m = Where(hide, e4, s)"),
    "position bias": masked("a = Add(s, bias) b = Where(keep, zero, lowest) m = Add(a, b)"),
    "scaled after": masked("a = Sub(s, bias) m = Mul(a, root)"),
    "as large as the scores": masked("n = Shape(s) e = Expand(pad, n) m = Where(e, s, lowest)"),
}


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("name", MASKED)
def test_masks_keep_their_results_also_for_rows_without_a_key(name, kind):
    found = fused(model(MASKED[name], kind=kind))
    assert found.count("Attention") == 1 and not {"MatMul", "Softmax", "IsNaN"} & set(found)


@pytest.mark.parametrize(
    "mask",
    ["a = Where(keep, s, lowest) b = Where(pad, zero, lowest) m = Add(a, b)", "a = Add(s, mask) m = Max(a, lowest)"],
)
def test_masks_whose_sum_overflows(mask):
    assert "Softmax" not in fused(model(masked(mask)))


def test_a_float32_softmax_between_float16_products():
    mask = "u = Cast<to=1>(s) b = Where(keep, none, all) m = Add(u, b)"
    body = masked(mask, "w = Softmax(m) p = Cast<to=10>(w)")
    assert "Softmax" not in fused(model(body, kind="float16", none=np.float32(0), all=LOWEST))


REPEAT = "{x}5 = Unsqueeze({x}c, c2) {x}6 = Expand({x}5, twice) {x}7 = Reshape({x}6, merged)"


def cached(repeat=REPEAT, mask="m = Add(s, mask)"):
    caches = " ".join(f"{x}c = Concat<axis=-2>(p{x}, {x}4) {repeat.format(x=x)}" for x in "kv")
    body = f"{SPLIT} {caches} {SCORES.replace('k4', 'k7')} {mask} p = Softmax(m) o = MatMul(p, v7) {JOIN}"
    return model(body, groups=2, outputs=", float[B,2,T,8] kc, float[B,2,T,8] vc")


def test_grouped_heads_and_the_cache_go_into_the_node():
    result = rewritten(source := cached(), "default", "fuse")
    assert_same(source, result)
    (node,) = (node for node in result.graph.node if node.op_type == "Attention")
    assert (node.input[:3], node.input[4:], node.output) == (["q", "k", "v"], ["pk", "pv"], ["y", "kc", "vc"])
    assert {entry.name: entry.i for entry in node.attribute} == {"scale": 0, "q_num_heads": 4, "kv_num_heads": 2}


def test_an_exported_attention_takes_in_its_heads_and_its_cache():
    caches = " ".join(f"{x}c = Concat<axis=2>(p{x}, {x}4) {REPEAT.format(x=x)}" for x in "kv")
    assert fused(model(f"{SPLIT} {caches} o = Attention(q4, k7, v7) {JOIN}", groups=2)) == ["Attention"]


def test_float16_values_that_are_weighted_in_float32():
    core = "u = Cast<to=1>(s) p = Softmax(u) w = Cast<to=1>(v4) c = MatMul(p, w) o = Cast<to=10>(c)"
    assert fused(model(f"{SPLIT} {SCORES} {core} {JOIN}", kind="float16")) == ["Attention"]


def test_a_mask_that_is_computed_from_the_length_of_the_cache():
    mask = (
        "n = Shape<start=2, end=3>(kc) t = Squeeze(n) a = Squeeze(c0) "
        "b = Squeeze(c1) r = Range(a, t, b) f = Cast<to=1>(r) m = Sub(s, f)"
    )
    result = rewritten(source := cached(mask=mask), "default", "fuse")
    assert_same(source, result)
    assert [node.op_type for node in result.graph.node if "kc" in node.output] == ["Attention"]


def test_heads_that_are_repeated_in_another_order_stay_repeated():
    assert {"Tile", "Attention"} <= set(fused(cached("{x}7 = Tile({x}c, halves)")))


def test_groups_that_a_product_broadcasts():
    core = (
        "q5 = Reshape(q4, grouped) k5 = Unsqueeze(k4, c2) v5 = Unsqueeze(v4, c2) kt = Transpose<perm=[0,1,2,4,3]>(k5)"
    )
    body = f"{SPLIT} {core} s = MatMul(q5, kt) p = Softmax(s) c = MatMul(p, v5) o = Reshape(c, merged) {JOIN}"
    assert fused(model(body, groups=2)) == ["Attention"]


@pytest.mark.parametrize("ports", [{"q": "float[1,S,32]"}, {"k": "float[M,N,32]", "v": "float[M,N,32]"}])
def test_a_batch_that_may_be_broadcast(ports):
    assert "Attention" in fused(model(masked("m = Identity(s)"), ports=ports), M=1)


def test_a_mask_that_is_broadcast_only_at_run_time():
    assert "Attention" in fused(model(MASKED["lowest"], ports={"keep": "bool[M,1,M,T]"}), M=1)


def test_attention_in_a_branch():
    inner = MASKED["lowest"].replace("y =", "z =")
    branches = (
        f"then_branch = t () => (float[?,?,?] z) {{ {inner} }}, else_branch = e () => (float[?,?,?] n) {{ n = Neg(q) }}"
    )
    body = f"any = ReduceMax<keepdims=0>(q) c = Greater(any, zero) y = If<{branches}>(c)"
    assert "Softmax" not in fused(model(body))


@pytest.mark.parametrize("seed", range(40))
def test_axes_in_a_random_order_never_give_a_wrong_result(seed):
    """All sizes are equal, so that any order runs and only following the axes can tell them apart."""
    choose, lines = random.Random(seed), []

    def shuffled(name):
        for _ in range(choose.randrange(3)):
            sizes = choose.choice(["four", "split", "wide"])
            order = choose.sample(range(rank := {"four": 4, "split": 5, "wide": 3}[sizes]), rank)
            lines.append(f"{name}a = Reshape({name}, {sizes}) {name}b = Transpose<perm={order}>({name}a)")
            lines.append(f"{name}c = Reshape({name}b, four)")
            name += "c"
        return name

    lines.append(f"s = MatMul({shuffled('q')}, {shuffled('k')})")
    lines.append(f"m = Add({shuffled('s') if seed % 4 == 0 else 's'}, {shuffled('bias')}) p = Softmax(m)")
    lines.append(f"o = MatMul({shuffled('p') if seed % 4 == 1 else 'p'}, {shuffled('v')})")
    lines.append(f"y = Reshape({shuffled('o')}, wide)")
    shapes = {"four": np.array([4] * 4), "split": np.array([4, 2, 2, 4, 4]), "wide": np.array([4, 4, 16])}
    found = fused(model(" ".join(lines), ports=dict.fromkeys(("q", "k", "v", "bias"), "float[4,4,4,4]"), **shapes))
    assert "Attention" in found or seed % 4 < 2


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (model(masked("m = Tanh(s)")), "capped by a Tanh"),
        (model(masked("m = Mul(s, bias)")), "scores pass through a Mul"),
        (model(masked("m = Neg(s)")), "no product of queries and keys"),
        (model(masked("m = Where(keep, s, ten)")), "sets scores to -10"),
        (model(masked("a = Where(keep, s, e4) m = Add(a, mask)")), "sets scores to -10000"),
        (model(masked("", "p = Softmax<axis=2>(s)")), "not over the keys"),
        (model(masked("", "w = Softmax(s) p = Mul(w, bias)")), "weights pass through a Mul"),
        (model(masked("", "p = Softmax(s)"), outputs=", float[?,?,?,?] p"), "also needed elsewhere"),
        (model(masked("", "p = Softmax(s)"), kind="double"), "neither float32 nor float16"),
        (model("t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"), "one head"),
        (model(MASKED["lowest"], opset=17), "needs opset 23 (`opset=23`); that would turn about 11 nodes into 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_attention_that_is_left_is_listed_with_the_reason(source, reason, tmp_path):
    assert reason in notes(source, tmp_path)
    assert "Softmax" in operators(onnx.load(tmp_path / "out.onnx"))


def test_a_classifier_is_no_attention(tmp_path):
    assert not notes(model("s = MatMul(q, w) y = Softmax(s)", w=(32, 4)), tmp_path)


# Rotary embeddings

ANGLES = "n = Unsqueeze(positions, c2) f = Cast<to=1>(n) half = Mul(f, rates)"
TABLES = "a4 = Unsqueeze(angles, c1) cos = Cos(a4) sin = Sin(a4)"
HALVES = "x1, x2 = Split<axis=-1, num_outputs=2>(x)"
EVEN_ODD = "x1 = Slice(x, c0, c8, last, c2) x2 = Slice(x, c1, c8, last, c2)"
STACK = "u = Unsqueeze({0}, last) w = Unsqueeze({1}, last) uw = Concat<axis=-1>(u, w) {2} = Reshape(uw, pairs)"
SUM = "a = Mul(x, cos) b = Mul(sin, turned) r = Add(a, b)"
PRODUCTS = "a = Mul(x1, cos) b = Mul(x2, sin) c = Mul(x2, cos) d = Mul(x1, sin) r1 = Sub(a, b) r2 = Add(d, c)"
DOUBLED = f"{ANGLES} angles = Concat<axis=-1>(half, half) {TABLES}"
ROTATE_HALF = f"{HALVES} neg = Neg(x2) turned = Concat<axis=-1>(neg, x1) {SUM}"
ROTATIONS = {
    "halves": f"{DOUBLED} {ROTATE_HALF}",
    "backwards": f"{DOUBLED} {HALVES} neg = Neg(x1) turned = Concat<axis=-1>(x2, neg) {SUM}",
    "two sums": f"{ANGLES} angles = Identity(half) {TABLES} {HALVES} {PRODUCTS} r = Concat<axis=-1>(r1, r2)",
    "two sums, interleaved": (
        f"{ANGLES} angles = Identity(half) {TABLES} {EVEN_ODD} {PRODUCTS} {STACK.format('r1', 'r2', 'r')}"
    ),
    "interleaved": (
        f"{ANGLES} angles = Gather<axis=-1>(half, each_twice) {TABLES} "
        f"{EVEN_ODD} neg = Neg(x2) {STACK.format('neg', 'x1', 'turned')} {SUM}"
    ),
    "stored table": f"angles = Gather(table, positions) {TABLES} {ROTATE_HALF}",
}


def rotary(rotation, before="x = Identity(q4)", after="o = Identity(r)", pairs=4, **others):
    rates = np.geomspace(1, 0.01, pairs, dtype=np.float32)
    weights = {
        "rates": rates,
        "table": np.tile(np.arange(9, dtype=np.float32)[:, None] * rates, 2),
        "each_twice": np.arange(8) // 2,
    }
    body = f"q1 = Reshape(q, heads) q4 = Transpose<perm=[0,2,1,3]>(q1) {before} {rotation} {after} {JOIN}"
    return model(body, ports={"positions": "int64[M,S]"}, **weights | others)


@pytest.mark.parametrize(("name", "samples"), list(itertools.product(ROTATIONS, (1, 3))))
def test_each_rotation_becomes_one_node(name, samples):
    found = fused(rotary(ROTATIONS[name]), M=samples)
    assert found.count("RotaryEmbedding") == 1 and not {"Add", "Sub", "Split"} & set(found)


def test_a_rotation_of_some_channels():
    source = rotary(
        ROTATIONS["halves"], "x, rest = Split<axis=-1, num_outputs=2>(q4)", "o = Concat<axis=-1>(r, rest)", pairs=2
    )
    found = fused(source, M=3)
    assert "RotaryEmbedding" in found and "Split" not in found


def test_a_rotation_in_float16():
    rotation = ROTATIONS["halves"].replace("Unsqueeze(angles, c1)", "Unsqueeze(angles, c1) a5 = Cast<to=10>(a4)")
    assert "RotaryEmbedding" in fused(
        rotary(rotation.replace("s(a4)", "s(a5)").replace("n(a4)", "n(a5)"), kind="float16"), M=3
    )


def test_pairs_with_two_angles_are_no_rotation(tmp_path):
    source = rotary(ROTATIONS["stored table"], table=(9, 8))
    assert "may get different angles" in notes(source, tmp_path)
    assert "RotaryEmbedding" not in fused(source, M=3)


def test_a_reflection_is_no_rotation():
    assert "RotaryEmbedding" not in fused(rotary(ROTATIONS["halves"].replace("Neg", "Identity")), M=3)


@pytest.mark.parametrize(
    "source", [cached(), model(MASKED["guard"]), rotary(ROTATIONS["interleaved"])], ids=["cache", "guard", "rotary"]
)
def test_an_older_opset_turns_the_result_into_plain_operators_that_fuse_again(source, tmp_path):
    pzkm.optimize(source, path := tmp_path / "model.onnx", "default,fuse")
    pzkm.optimize(path, path, opset=17)
    result = onnx.load(path)
    assert not {"Attention", "RotaryEmbedding"} & set(operators(result).split())
    assert_same(source, result, M=3)
    pzkm.optimize(path, path, "default,fuse", opset=23)
    again = onnx.load(path)
    assert {"Attention", "RotaryEmbedding"} & set(operators(again).split())
    assert_same(source, again, M=3)
