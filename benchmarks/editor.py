"""The editor: its memory, and in Chromium the time from a key press until an edit that needs no layout shows."""

from __future__ import annotations

import io
import itertools
import json
import shutil
from contextlib import redirect_stdout

from playwright.sync_api import Page, sync_playwright

import pzkm
from benchmarks.harness import Report, Work, chromium_program, self_timed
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
# Renames a tensor so many times, and reads the drawing after each, as the page does.
_SESSION = """
import json, sys
from pzkm.netron_plugin.server import create_app

http = create_app(sys.argv[1], edit=True).test_client()
headers = {"Origin": "http://localhost", "PzkM-Token": http.get("/session/state").json["token"]}
about = json.dumps({"revision": 0, "path": [], "index": 0})
name = http.get("/session/ask/node", query_string={"with": about}).json["outputs"][0]["name"]
for revision in range(int(sys.argv[2])):
    operation = {"op": "rename_value", "old": name, "new": (name := f"tensor{revision}")}
    answer = http.post("/session/do/edit", json={"revision": revision, "operation": operation}, headers=headers)
    assert answer.status_code == 200, answer.json
    http.get("/model.pzkm", headers={"Range": "bytes=0-99"})
    if revision % 10 == 0:
        http.get("/session/check")
print(0)
"""


def _memory(report: Report) -> None:
    many, few = (self_timed(_SESSION, report.models.onnx("Piper"), count)().mebibytes or 0 for count in (150, 50))
    report.row("memory after 150 edits of Piper", f"{many:.0f} MiB", "after 50", f"{few:.0f} MiB", many / few, 1.1)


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
    _memory(report)
    edits = (
        ("renaming a node", "Node name", "node{}"),
        ("renaming a tensor", "output output name", "tensor{}"),
        ("setting an attribute", "attribute axis", "{}"),
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_program())
        for name in ("MiniLM", "Piper"):
            # The editor leaves its unsaved edits beside the model, which must not be in the user's cache.
            model = shutil.copy(report.models.onnx(name), report.folder / f"edited-{name}.onnx")
            with redirect_stdout(io.StringIO()):
                viewer = pzkm.view(model, port=0, browser=False, block=False, edit=True)
            with viewer, opened(browser, viewer.url) as page:
                time_script(page, _UNTIL + _SELECT)
                for (work, label, text), (part, shown) in itertools.product(edits, _SHOWN.items()):
                    ((seconds, _),) = report.measure(_timed(page, label, text, shown))
                    cells = f"{seconds * 1e3:.0f} ms", "the target", f"{_LIMIT * 1e3:.0f} ms"
                    report.row(f"{work} of {name}, until the {part} shows it", *cells, seconds / _LIMIT, 1)
