"""A loopback web server for the files of a folder, which counts what it sends and misbehaves on request."""

import gzip
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from mimetypes import guess_type
from urllib.parse import unquote, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self, status, headers=None, body=b"", cut=False):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        body = b"" if self.command == "HEAD" else body
        self.server.sent += len(body)
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection = cut

    def send_file(self, ranges=True, cut=False, most=None, size=True, gzipped=False):
        path = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if not path.is_file():
            return self.answer(404)
        data = path.read_bytes()
        headers = {"ETag": f'"{hash(data)}"', "Content-Type": guess_type(path)[0] or "application/octet-stream"}
        if gzipped:
            data, headers["Content-Encoding"] = gzip.compress(data, 1, mtime=0), "gzip"
        if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:  # as S3 words it
            return self.answer(
                412, body=b"<Error><Code>PreconditionFailed</Code><Message>pre-conditions</Message></Error>"
            )
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (ranges and wanted):
            return self.answer(200, headers, data, cut)
        start = int(wanted[1])
        body = data[start : int(wanted[2]) + 1][:most]
        headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(data) if size else '*'}"
        return self.answer(206, headers, body, cut) if body else self.answer(416)

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.behave(self)

    do_HEAD = do_GET


@pytest.fixture
def web(tmp_path):
    """Serves `web.folder` at `web.url`. Set `web.behave` to a function of the handler to answer otherwise."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.url = tmp_path / "web", f"http://127.0.0.1:{server.server_port}"
        server.requests, server.sent, server.behave, server.block_on_close = [], 0, Handler.send_file, False
        server.folder.mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
