"""Running the viewer: in a browser, or inline in a notebook."""

from __future__ import annotations

import errno
import os
import signal
import socket
import sys
import threading
import time
import weakref
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from werkzeug.serving import WSGIRequestHandler, make_server

from pzkm._core.errors import PzkmError, warn
from pzkm._core.source import ModelLike
from pzkm.netron_plugin.server import create_app

if TYPE_CHECKING:
    from pzkm.netron_plugin.results.sources import Report

_HOST = "127.0.0.1"
# A browser keeps Netron's settings for each port, so the same one is tried first.
_USUAL_PORT = 8080


class _QuietHandler(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        pass


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(PzkmError):
            return _listen(_USUAL_PORT)
    if not 0 <= (port or 0) <= 65535:
        raise PzkmError(f"there is no port {port}: ports go from 1 to 65535")
    try:
        return socket.create_server((_HOST, port or 0))
    except OSError as error:
        cause = "it is already in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0).lower()
        raise PzkmError(f"cannot listen on port {port}: {cause}; choose another, or none to get a free one") from None


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Unwind when the process is told to end, or its terminal closes, where that would otherwise end it at once."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


class Viewer:
    """A running viewer, at `url`. It stops on `close`, at the end of a `with` block, or with the program."""

    def __init__(
        self,
        path: ModelLike | None,
        *,
        port: int | None,
        edit: bool,
        height: int,
        diff: ModelLike | None = None,
        report: Report | None = None,
    ) -> None:
        app = create_app(path, edit=edit, diff=diff, report=report)
        # Given only a port, Werkzeug would end the process if that were busy.
        with _listen(port) as listener:
            port = listener.getsockname()[1]
            self._server = make_server(_HOST, port, app, True, request_handler=_QuietHandler, fd=listener.fileno())
        self.url = f"http://{_HOST}:{port}/"
        self._height = height
        # The editor keeps unsaved work and tidies up, on `close` or else at the end of the program.
        self._finish = weakref.finalize(app, app.extensions.get("pzkm.close", lambda: None))
        self._shown_in: int | None = None
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Serve until Ctrl-C, then stop."""
        with self, suppress(KeyboardInterrupt), _exit_on_signals():
            # Windows does not interrupt a thread that is joining another.
            while self._thread.is_alive():
                time.sleep(0.2)

    def close(self) -> None:
        """Stop serving and free the port."""
        self._server.shutdown()
        self._thread.join()
        self._finish()

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _repr_html_(self) -> str | None:
        """Return the inline frame, once a cell: `view` shows it, and may also be the cell's result."""
        shell = _notebook()
        if shell is not None:
            if shell.execution_count == self._shown_in:
                return None
            self._shown_in = shell.execution_count
        return f'<iframe src="{self.url}" width="100%" height="{self._height:d}" style="border: 0"></iframe>'

    def __repr__(self) -> str:
        return f"<pzkm viewer at {self.url}>"


def _notebook() -> Any:
    """Return the IPython shell, if this is a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def _open_browser(url: str) -> None:
    """Show `url` in the user's browser, or warn that there is none. Returns at once."""

    def run() -> None:
        # Without a display, Python would start a text browser, which takes over the terminal and cannot draw.
        named = any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))
        desktop = named or sys.platform in ("win32", "darwin")
        with suppress(webbrowser.Error, OSError):
            if desktop and webbrowser.open(url):
                return
        warn(f"found no browser to start; open {url} yourself (from another machine, through `ssh -L`)")

    threading.Thread(target=run, daemon=True).start()


def view(
    path: ModelLike | None = None,
    *,
    port: int | None = None,
    browser: bool = True,
    edit: bool = False,
    block: bool | None = None,
    height: int = 600,
    diff: ModelLike | None = None,
    report: Report | None = None,
) -> Viewer:
    """Show a PzkM, ONNX or JSON model in Netron, or with no `path` the file picker.

    In a notebook the viewer appears in the cell, `height` pixels high. Elsewhere its URL is printed and,
    with `browser`, opened. A script then waits for Ctrl-C, and a notebook or prompt goes on; `block`
    overrides that. The result has the `url` and `close()`. With `edit`, the page can edit the model.

    `diff` is a second model: the page marks the nodes that it adds, removes and changes. `report` is a result
    of `profile`, `compare` or `quantize`, or a JSON file of one, to show as a heat map.
    """
    viewer = Viewer(path, port=port, edit=edit, height=height, diff=diff, report=report)
    notebook = _notebook() is not None
    if notebook:
        from IPython.display import display

        display(viewer)
    else:
        print(viewer.url, flush=True)
        if browser:
            _open_browser(viewer.url)
    if block is None:
        block = not notebook and not hasattr(sys, "ps1")
    if block:
        viewer.wait()
    return viewer
