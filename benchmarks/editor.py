"""The editor in Chromium: from the key press to the frame that shows an edit which needs no layout."""

from __future__ import annotations

import io
import itertools
import json
import os
import shutil
from contextlib import redirect_stdout

from playwright.sync_api import Page, sync_playwright

import pzkm
from benchmarks.harness import Report, Work
from benchmarks.viewer import PAINTED, opened, time_script

_LIMIT = 0.3
_NUMBERS = itertools.cycle((2, 3))
_SHOWN = {"sidebar": "#sidebar-content:not(:has(#entered))", "drawing": "body[data-drawn]"}
_UNTIL = """
    const until = async (selector) => {
        while (!document.querySelector(selector)) await new Promise((resolve) => setTimeout(resolve, 2));
        return document.querySelector(selector);
    };
    await until('#editor-dock[aria-busy="false"][data-checked="true"]');"""
_SELECT = """
    const { viewer } = await import('./overlay/viewer.js');
    await viewer.reveal(viewer.view.activeTarget.nodes.find((node) => node.opType === 'Softmax'), { activate: true });
    await until('[aria-label="Node name"]');
    viewer.addEventListener('draw', () => document.body.toggleAttribute('data-drawn', true));
    return 0;"""


def _timed(page: Page, label: str, text: str, shown: str) -> Work:
    """Enter `text`, with a new number for its {}, in the field with this label, and wait until `shown`."""
    return lambda: time_script(
        page,
        f"""{_UNTIL}
        const field = await until('[aria-label="{label}"]');
        field.value = {json.dumps(text.format(next(_NUMBERS)))};
        document.body.removeAttribute('data-drawn');
        const start = performance.now();
        field.form.requestSubmit();
        field.id = 'entered';
        await until('{shown}');
        {PAINTED}
        if (field.isConnected) throw new Error('The edit was refused.');
        return performance.now() - start;""",
    )


def run(report: Report) -> None:
    edits = (
        ("renaming a node", "Node name", "node{}"),
        ("renaming a tensor", "output output name", "tensor{}"),
        ("setting an attribute", "attribute axis", "{}"),
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")))
        for name in ("MiniLM", "Piper"):
            with redirect_stdout(io.StringIO()):
                viewer = pzkm.view(report.models.onnx(name), port=0, browser=False, block=False, edit=True)
            with viewer, opened(browser, viewer.url) as page:
                time_script(page, _UNTIL + _SELECT)
                for (work, label, text), (part, shown) in itertools.product(edits, _SHOWN.items()):
                    ((seconds, _),) = report.measure(_timed(page, label, text, shown))
                    cells = f"{seconds * 1e3:.0f} ms", "the target", f"{_LIMIT * 1e3:.0f} ms"
                    report.row(f"{work} of {name}, until the {part} shows it", *cells, seconds / _LIMIT, 1)
