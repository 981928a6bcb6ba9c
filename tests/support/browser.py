"""Playwright fixtures. Import all three into a test module: `from browser import chromium, page, serve`."""

import json
import re
import time
from contextlib import ExitStack

import pytest
from tools import missing, need

import pzkm

OUTSIDE = re.compile(r"^(?!blob:|data:|http://(127\.0\.0\.1|localhost)[:/])")
# Playwright's own waiting looks only twice a second.
_SETTLED = """new Promise((resolve, reject) => {
    const settled = 'body.default #target:not([aria-busy]) #canvas, body.alert';
    const timer = setInterval(() => document.querySelector(settled) && resolve(clearInterval(timer)), 10);
    setTimeout(() => reject('Nothing was drawn.'), 60000);
})"""


@pytest.fixture(scope="module")
def chromium():
    program = need("chromium")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("Playwright", "pip install playwright")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def new_page(chromium, **options):
    """Return a page in a context of its own. `page.faults` lists uncaught errors and blocked outside requests."""
    context = chromium.new_context(**{"viewport": {"width": 1280, "height": 900}, **options})
    context.set_default_timeout(20_000)
    faults = []
    context.route(OUTSIDE, lambda route: (faults.append(route.request.url), route.abort()))
    context.on("weberror", lambda error: faults.append(error.error))
    page = context.new_page()
    page.faults = faults
    return page


@pytest.fixture
def page(chromium):
    page = new_page(chromium)
    yield page
    page.context.close()
    assert not page.faults


@pytest.fixture
def serve():
    """A function that starts the viewer in this process, for the length of the test, and returns its URL."""
    with ExitStack() as stack:
        yield (
            lambda path=None, **options: (
                stack.enter_context(pzkm.view(path, port=0, browser=False, block=False, **options)).url
            )
        )


def drawn(page):
    """Wait until a graph is on show and nothing is being drawn. Fails with Netron's message, if it shows one."""
    evaluate(page, _SETTLED)
    assert not page.locator("body.alert").count(), page.locator("#message-text").inner_text()


def open_model(page, url):
    page.goto(url)
    drawn(page)


def by_id(page, id):
    return page.locator('[id="{}"]'.format(id.replace("\\", "\\\\").replace('"', '\\"')))


def node(page, name):
    """The title of the node with this name: a click on it opens the node's sidebar."""
    return by_id(page, f"node-name-{name}").locator(".node-item").first


def evaluate(page, expression):
    """Run JavaScript in the page. Netron disables `eval`, on which Playwright's own method depends."""
    session = page.context.new_cdp_session(page)
    reply = session.send("Runtime.evaluate", {"expression": expression, "awaitPromise": True, "returnByValue": True})
    session.detach()
    assert "exceptionDetails" not in reply, reply["exceptionDetails"]
    return reply["result"].get("value")


def sidebar_item(page, name):
    """The row of the sidebar with this label."""
    return page.locator("#sidebar-content .sidebar-item").filter(has=page.locator(f'input[title="{name}"]'))


def unfold(page, name):
    """Unfold a row of the sidebar, and return it."""
    item = sidebar_item(page, name)
    item.locator(".sidebar-item-value-expander").first.click()
    return item


def tensor_text(item):
    """What an unfolded row shows in the place of a tensor's values, once they have been read."""
    return item.locator("pre").filter(has_not_text="\u23f3").last.inner_text().removeprefix("\U0001f4be").strip()


def block(page, scope):
    """The title of the block for this name scope: a click on it opens or closes the block."""
    return page.locator(f'[data-block="{scope}"] .node-item').first


def with_viewer(page, body):
    """Run the body of an async function that has the overlay's `viewer`, and return its result."""
    return evaluate(page, f"import('./overlay/viewer.js').then(async ({{ viewer }}) => {{ {body} }})")


def click_edge(page, edge):
    """Click the middle of an edge's curve, which its bounding box does not tell."""
    middle = f"""(() => {{
        const edge = document.getElementById({json.dumps(edge.get_attribute("id"))});
        const {{ x, y }} = edge.getPointAtLength(edge.getTotalLength() / 2).matrixTransform(edge.getScreenCTM());
        return [x, y];
    }})()"""
    page.mouse.click(*evaluate(page, middle))


def tap_twice(page, target, between):
    """Click one spot twice, as a pointer does that counts no clicks, and call `between` after each.

    The clicks are stamped 200 ms apart, however long the machine takes.
    """
    box, session, start = target.bounding_box(), page.context.new_cdp_session(page), time.time() - 1
    click = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2, "button": "left", "clickCount": 1}
    for timestamp in (start, start + 0.2):
        for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
            session.send("Input.dispatchMouseEvent", {"type": kind, "timestamp": timestamp, **click})
        between()
    session.detach()


def find(page, query):
    """Search with Find, and return the rows of its list."""
    page.keyboard.press("ControlOrMeta+f")
    page.locator("#search").fill(query)
    return page.locator(".sidebar-find-content li")
