"""The editor's page, as a user works it."""

from pathlib import Path

import onnx
from browser import evaluate, node, open_model, tap_twice

import pzkm

_IDLE = """new Promise((resolve, reject) => {
    const idle = '#editor-dock[aria-busy="false"][data-checked="true"] ~ #target:not([aria-busy])';
    const timer = setInterval(() => document.querySelector(idle) && resolve(clearInterval(timer)), 10);
    setTimeout(() => reject('The editor stayed busy.'), 30000);
})"""


class Editor:
    def __init__(self, page, url, source):
        self.page, self.url, self.source = page, url, source
        open_model(page, url)
        self.settle()

    def settle(self):
        evaluate(self.page, _IDLE)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def click(self, name):
        self.button(name).click()
        self.settle()

    def click_twice(self, target):
        tap_twice(self.page, target, self.settle)

    def delete(self, name, mode="bypass"):
        self.select(name)
        self.field("Delete mode").select_option(mode)
        self.click("Delete")
        self.click("Confirm")

    def value(self, label):
        return self.field(label).input_value()

    def enter(self, label, text):
        self.field(label).fill(text)
        self.field(label).press("Enter")
        self.settle()

    def choose(self, label, option, search=None):
        self.field(label).click()
        if search:
            self.field(label).fill(search)
        self.page.get_by_role("option", name=option, exact=True).click()
        self.settle()

    def select(self, name):
        node(self.page, name).click()
        self.page.locator(f'[aria-label="Node name"][value="{name}"]').wait_for()

    def note(self, key):
        return self.page.locator(f'[data-note="{key}"]:not(:empty)').inner_text()

    def history(self):
        return [step.inner_text() for step in self.page.locator(".editor-history li:not(.undone) > span").all()]

    def marked(self, kind):
        return sorted(found.get_attribute("id") for found in self.page.locator(f"#canvas .editor-{kind}").all())

    def download(self, name):
        with self.page.expect_download() as caught:
            self.click(name)
        return caught.value

    def save(self):
        """Save, and return the model once the checker has passed it and the exported list has replayed to it."""
        self.click("Save")
        path = Path(self.note("session").removeprefix("Saved to "))
        assert path.parent == self.source.parent and path != self.source
        if self.history():
            replayed = path.with_name("replayed" + path.suffix)
            pzkm.edit(self.source, replayed, self.download("Export edits").path(), load_check=False)
            assert replayed.read_bytes() == path.read_bytes()
        model = pzkm.to_onnx(path)
        onnx.checker.check_model(model, full_check=True)
        return model
