"""Viewing and editing in a stock Firefox, which Playwright cannot drive and Mozilla's Marionette can."""

import gc
from pathlib import Path

import onnx
import pytest
from models import saved, small_cnn
from tools import missing, need

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:'telnetlib' is deprecated")]

# Marionette's own preferences switch off updates, telemetry and the like. With these, no name is looked up either.
_OFFLINE = {"network.dns.disabled": True, "network.trr.mode": 5, "network.proxy.type": 0}
_IDLE = '#editor-dock[aria-busy="false"][data-checked="true"] ~ #target:not([aria-busy])'
_HAS_SLID_IN = "return arguments[0].getBoundingClientRect().right <= window.innerWidth"


@pytest.fixture
def firefox(tmp_path, monkeypatch):
    program = Path(need("firefox")).resolve()
    try:
        from marionette_driver.marionette import Marionette
    except ImportError:
        missing("Marionette", "pip install marionette-driver")
    monkeypatch.setenv("MOZ_DISABLE_NONLOCAL_CONNECTIONS", "1")  # Firefox then aborts rather than leave this machine
    log = str(tmp_path / "firefox.log")
    driver = Marionette(app="fxdesktop", bin=str(program), port=0, headless=True, prefs=_OFFLINE, gecko_log=log)
    try:
        driver.start_session()
        driver.set_window_rect(width=1280, height=1000)
        driver.timeout.implicit = 30
        yield driver
    finally:
        driver.cleanup()
        driver.instance = None
        gc.collect()  # its profile cannot be finalized once Python is shutting down


def test_viewing_and_editing(firefox, serve, tmp_path):
    from marionette_driver.keys import Keys
    from marionette_driver.wait import Wait

    def find(selector):
        return firefox.find_element("css selector", selector)

    def click(selector):
        """Press the mouse there: an element's own `click` cannot find the middle of an SVG group."""
        box = find(selector).rect
        mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2)).click().perform()

    def enter(label, text):
        field = find(f'[aria-label="{label}"]')
        Wait(firefox, timeout=30).until(lambda _: firefox.execute_script(_HAS_SLID_IN, [field]))
        field.clear()
        field.send_keys(text, Keys.ENTER)
        find(_IDLE)

    source = saved(small_cnn(), tmp_path / "model.onnx")
    firefox.navigate(serve(source))
    click("body.default #target:not([aria-busy]) #node-name-conv1 .node-argument")
    largest = float(onnx.numpy_helper.to_array(small_cnn().graph.initializer[0]).max())
    firefox.find_element("xpath", f'//*[@id="sidebar"]//*[contains(text(), "{largest}")]')

    firefox.navigate(serve(source, edit=True))
    find(_IDLE)
    click("#node-name-relu1 .node-item")
    enter("Operator", "sigmoid")
    enter("Node name", "gate")
    enter("input X", "conv1")
    assert "Sigmoid" in find("#node-name-gate").text
    click('[data-key="button Save"]')
    node = onnx.load(find(".editor-note.success:not(:empty)").text.removeprefix("Saved to ")).graph.node[2]
    assert (node.op_type, node.name, node.input) == ("Sigmoid", "gate", ["conv1_out"])
