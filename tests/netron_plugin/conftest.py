import functools
import http.server
import json
import shutil
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from browser import chromium, page, serve  # noqa: F401
from tools import need

import pzkm
from pzkm.netron_plugin import assets
from pzkm.netron_plugin.patch import patch_netron


@pytest.fixture(scope="session")
def patched_netron(tmp_path_factory):
    """A copy of the installed Netron with the plugin, and without the overlay."""
    folder = shutil.copytree(assets.netron_folder(), tmp_path_factory.mktemp("patched") / "netron")
    (folder / "package.json").write_text('{"type": "module"}')
    patch_netron(folder)
    return folder


@pytest.fixture(scope="session")
def describe(patched_netron):
    """A function from paths to what Netron shows for each, or to `{"error": message}`. Memory is capped."""
    command = [need("node"), "--max-old-space-size=300", Path(__file__).with_name("describe.js"), patched_netron]

    def describe(*paths):
        listed = json.dumps([str(path) for path in paths])
        result = subprocess.run(command, input=listed, capture_output=True, encoding="utf-8", timeout=300)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.rstrip("\n").split("\n")]

    return describe


@pytest.fixture
def convert(tmp_path):
    """A function that writes a ModelProto as PzkM, and returns the path."""

    def convert(model, name="model.pzkm", **options):
        pzkm.from_onnx(model, tmp_path / name, **options)
        return tmp_path / name

    return convert


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, *arguments):
        """The page hangs up once it has the bytes that it asked for."""


@pytest.fixture
def host():
    """A function that serves a folder with Python's own server, which knows no Range, and returns its URL."""
    with ExitStack() as stack:

        def host(folder):
            server = stack.enter_context(_Server(("127.0.0.1", 0), functools.partial(_Files, directory=folder)))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}/"

        yield host
