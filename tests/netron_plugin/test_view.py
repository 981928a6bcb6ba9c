"""`pzkm view` and `pzkm.view`: starting, ports, browsers, notebooks and stopping."""

import os
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from tools import cli, command

import pzkm
from pzkm.netron_plugin import view


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=20) as response:
        return response.read()


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is always a browser to start")
def test_without_a_browser_the_command_says_so_serves_and_ends_quietly_on_ctrl_c(cnn_pzkm):
    env = {key: value for key, value in os.environ.items() if key not in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": env}
    with subprocess.Popen(command("view", cnn_pzkm, "--port", 0), **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert f"open {url} yourself" in process.stderr.readline()
            assert fetch(f"{url}model.pzkm") == cnn_pzkm.read_bytes()
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)):  # as a browser keeps one open
                process.send_signal(signal.SIGINT)
                assert process.communicate(timeout=20) == ("", "")
        finally:
            process.kill()
    assert process.returncode == 0


def test_the_browser_gets_the_url(monkeypatch):
    opened, done = [], threading.Event()
    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr("webbrowser.open", lambda url: (opened.append(url), done.set()))
    with pzkm.view(port=0, block=False) as viewer:
        assert done.wait(20) and opened == [viewer.url]


def test_a_busy_port_is_an_error_only_if_it_was_asked_for(busy_port, monkeypatch):
    result = cli("view", "--port", busy_port, "--no-browser")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: cannot listen on port {busy_port}: it is already in use")
    monkeypatch.setattr(view, "_USUAL_PORT", busy_port)
    with pzkm.view(browser=False, block=False) as viewer:
        assert urlsplit(viewer.url).port != busy_port and b"overlay/main.js" in fetch(viewer.url)


def test_closing_frees_the_port():
    with pzkm.view(port=0, browser=False, block=False) as first:
        fetch(first.url)
    first.close()
    with pzkm.view(port=urlsplit(first.url).port, browser=False, block=False) as second:
        assert second.url == first.url


@pytest.mark.parametrize(("content", "cause"), [(None, "does not exist"), (b"<html>", "HTML page"), (-9, "truncated")])
def test_a_bad_model_is_reported_before_anything_listens(cnn_pzkm, content, cause):
    path = cnn_pzkm.with_name("bad.pzkm")
    if content:
        path.write_bytes(content if isinstance(content, bytes) else cnn_pzkm.read_bytes()[:content])
    result = cli("view", path, "--port", 0, "--no-browser")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: {path}: ") and cause in result.stderr


def test_editing_needs_a_model():
    assert cli("view", "--edit").returncode == 2
    with pytest.raises(pzkm.PzkmError, match="name a model"):
        pzkm.view(edit=True)


def test_a_notebook_shows_the_viewer_inline_once_a_cell(cnn_pzkm, monkeypatch, capsys):
    shell, shown = SimpleNamespace(kernel=object(), execution_count=1), []
    display = SimpleNamespace(display=lambda item: shown.append(item._repr_html_()))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    with pzkm.view(cnn_pzkm, port=0, height=300) as viewer:
        assert f'<iframe src="{viewer.url}" width="100%" height="300"' in shown[0]
        assert fetch(f"{viewer.url}model.pzkm") == cnn_pzkm.read_bytes()
        assert viewer._repr_html_() is None  # as the cell's result
        shell.execution_count += 1
        assert [viewer._repr_html_()] == shown
    assert capsys.readouterr().out == ""
