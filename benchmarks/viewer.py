"""The viewer in Chromium: the first drawing beside stock Netron's, and a redrawing after an edit."""

from __future__ import annotations

import io
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import netron
import numpy as np
import onnx
from playwright.sync_api import Browser, Page, sync_playwright

import pzkm
from benchmarks.harness import Measure, Report, Work, chromium_program

_OUTSIDE = re.compile(r"^(?!blob:|data:|http://127\.0\.0\.1[:/])")
# Each gives milliseconds by the page's own clock, up to the frame that shows the result.
PAINTED = "await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));"
_FIRST_DRAWING = f"""
    while (!document.querySelector('body.default .graph-node')) {{
        if (document.querySelector('body.alert')) throw new Error(document.getElementById('message').innerText);
        await new Promise((resolve) => setTimeout(resolve, 10));
    }}
    {PAINTED}
    return performance.now();"""
_RELOAD = f"""
    const {{ viewer }} = await import('./overlay/viewer.js');
    const start = performance.now();
    await viewer.reload();
    {PAINTED}
    return performance.now() - start;"""


def time_script(page: Page, body: str) -> Measure:
    # Netron disables `eval`, on which Playwright's `evaluate` depends.
    call = {"expression": f"(async () => {{ {body} }})()", "awaitPromise": True}
    reply: Any = page.context.new_cdp_session(page).send("Runtime.evaluate", call)
    if "exceptionDetails" in reply:
        raise RuntimeError(reply["result"]["description"])
    return Measure(reply["result"]["value"] / 1000)


@contextmanager
def opened(browser: Browser, url: str) -> Iterator[Page]:
    """A page with an empty cache. The cookie spares stock Netron its consent box, and the date its expiry."""
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.route(_OUTSIDE, lambda route: route.abort())
        context.add_cookies([{"name": "consent", "value": "1", "url": url}])
        context.add_init_script(
            "addEventListener('DOMContentLoaded', () => document.querySelector('meta[name=date]')?.remove())"
        )
        page = context.new_page()
        page.goto(url)
        yield page


def _ours(browser: Browser, path: Path, *, reload: bool = False, report: dict[str, Any] | None = None) -> Work:
    def work() -> Measure:
        with (
            redirect_stdout(io.StringIO()),
            pzkm.view(path, port=0, browser=False, block=False, report=report) as viewer,
            opened(browser, viewer.url) as page,
        ):
            first = time_script(page, _FIRST_DRAWING)
            return time_script(page, _RELOAD) if reload else first

    return work


def _stock(browser: Browser, path: Path) -> Work:
    def work() -> Measure:
        host, port = netron.start(str(path), address=("127.0.0.1", 0), browse=False)
        try:
            with opened(browser, f"http://{host}:{port}/") as page:
                return time_script(page, _FIRST_DRAWING)
        finally:
            netron.stop()

    return work


def _shrunk(source: Path, path: Path) -> Path:
    """Write the graph of `source` with tiny weights."""
    model = onnx.load(source, load_external_data=False)
    for index, weight in enumerate(model.graph.initializer):
        weight.CopyFrom(onnx.numpy_helper.from_array(np.full((16, 16), index, np.float32), weight.name))
    pzkm.from_onnx(model, path)
    return path


def run(report: Report) -> None:
    models = report.models
    program = chromium_program()
    logging.basicConfig()  # or Netron would turn on every library's chatter
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        for name, limit in (("MiniLM", None), ("Kokoro", 0.25), ("Piper", 0.25)):
            # Netron does not serve a link into another folder, as Hugging Face's cache has.
            copy = shutil.copyfile(models.onnx(name), report.folder / "stock.onnx")
            ours, stock = _ours(browser, models.pzkm(name)), _stock(browser, copy)
            report.compare(f"first drawing of {name}", ours, "stock Netron, on the ONNX file", stock, limit, runs=3)
        decoder = models.onnx("SmolLM2")
        heat_map = _ours(browser, decoder, report=pzkm.profile(decoder, run=False))
        report.compare(
            "first drawing of SmolLM2 as a heat map", heat_map, "without it", _ours(browser, decoder), runs=3
        )
        small = _ours(browser, _shrunk(models.onnx("3GiB"), report.folder / "shrunk.pzkm"))
        large = _ours(browser, models.pzkm("3GiB"))
        report.compare("first drawing of 3 GiB", large, "the same graph with 1 KiB weights", small)
        many, fewer = (_ours(browser, models.pzkm(count)) for count in (50_000, 5_000))
        report.compare("first drawing of 50,000 nodes", many, "5,000 nodes", fewer)
        for name in ("MiniLM", "Piper"):
            again, first = (_ours(browser, models.pzkm(name), reload=reload) for reload in (True, False))
            report.compare(f"redrawing {name} without a layout", again, "its first drawing", first)
