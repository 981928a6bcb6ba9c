"""In Chromium: nodes in the bodies of an If and in functions, and weights that nothing reads."""

from browser import by_id, drawn, evaluate, find, node, open_model, sidebar_item
from surgery import parse

NESTED = """(float[3] x, bool c) => (float[3] y) <float[2] spare = {1, 2}> {
    [first] a = Abs(x)
    [outer] z = If(c) <
        then_branch = yes () => (float[3] t) {
            [middle] m = Neg(x)
            [inner] t = If(c) <
                then_branch = deep_yes () => (float[3] u) { [deep] u = Add(m, a) },
                else_branch = deep_no () => (float[3] v) { [other] v = Relu(m) }
            >
        },
        else_branch = no () => (float[3] e) { [plain] e = Exp(x) }
    >
    [call] y = local.Twice(z)
}
<domain: "local", opset_import: ["" : 20]>
Twice (p) => (q) { [doubling] q = Add(p, p) }
"""

# The nodes at the ends of each dashed edge: the smallest whose box holds the point.
TUNNELS = """[...document.querySelectorAll('.edge-path-tunnel')].map((path) => [0, path.getTotalLength()].map((at) => {
    const { x, y } = path.getPointAtLength(at).matrixTransform(path.getScreenCTM());
    const holds = ({ left, right, top, bottom }) => left - 2 < x && x < right + 2 && top - 2 < y && y < bottom + 2;
    const nodes = [...document.querySelectorAll('.graph-node, .graph-input')];
    return nodes.findLast((node) => holds(node.getBoundingClientRect())).id.split('-name-')[1];
}).join(' '))"""


def test_edges_and_find_reach_into_nested_bodies_and_functions(page, serve, convert):
    open_model(page, serve(convert(parse(NESTED))))
    assert find(page, '"deep"').inner_text().split("\n") == ["deep", "outer › yes › inner › deep_yes"]
    find(page, '"deep"').click()
    drawn(page)
    expected = ["c inner", "first deep", "middle deep", "middle deep_no", "x middle", "x no"]
    assert sorted(evaluate(page, TUNNELS)) == expected
    by_id(page, "node-name-deep_no").get_by_text("+").click()
    drawn(page)
    assert "middle other" in evaluate(page, TUNNELS)

    assert find(page, "doubl").inner_text().split("\n") == ["doubling", "function Twice"]
    find(page, "doubl").click()
    node(page, "doubling").wait_for()
    drawn(page)
    assert page.locator(".graph-node.select").get_attribute("id") == "node-name-doubling"
    page.locator("#search").fill("spare")  # the list has stayed open
    page.get_by_text("not read by any node").locator("..").click()
    assert sidebar_item(page, "shape").inner_text() == "2"
