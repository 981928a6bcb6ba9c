"""Models at URLs, on loopback servers."""

import base64
import shutil
import sys
import threading
import time
import traceback
import urllib.request
from contextlib import suppress
from email.utils import formatdate

import numpy as np
import onnx
import pytest
from models import model_of, saved, small_cnn
from onnx import helper, numpy_helper
from typer.testing import CliRunner
from web import web  # noqa: F401

import pzkm
from pzkm._cli.app import app
from pzkm._core.errors import SourceChangedError

fsspec = pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")
# ruff: noqa: F811


def chain(layers=40, seed=0):
    """Return MatMuls and Adds, with weights of 100 kB that each have a small one after them."""
    random, nodes, weights = np.random.default_rng(seed), [], []
    for n in range(layers):
        nodes += [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"h{n}"])]
        nodes += [helper.make_node("Add", [f"h{n}", f"b{n}"], [f"x{n + 1}"])]
        weights.append(numpy_helper.from_array(random.random((160, 160), np.float32) / 80, f"w{n}"))
        weights.append(numpy_helper.from_array(random.random(160, np.float32), f"b{n}"))
    return model_of(nodes, [("x0", [1, 160])], [(f"x{layers}", [1, 160])], weights)


FORMS = {
    "m.onnx": {},
    "m.pzkm": {},
    "packed.pzkm": {"compress": True},
    "模型 1.onnx": {"external_data": True},
}


def publish(web, name="m.pzkm", **model):
    pzkm.convert(chain(**model), web.folder / name, **FORMS[name])
    return f"{web.url}/{name}"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("pzkm._core.remote.http._PAUSES_BEFORE_RETRIES", (0, 0))
    monkeypatch.setattr("pzkm._core.remote.source._BLOCK", 2**19)


@pytest.mark.parametrize("name", FORMS)
def test_only_what_is_needed_is_fetched(web, tmp_path, name):
    url, local = publish(web, name), web.folder / name
    size = sum(path.stat().st_size for path in web.folder.iterdir())
    assert pzkm.info(url) == pzkm.info(local)
    assert web.sent < size / 10 and len(web.requests) <= (50 if name.endswith(".onnx") else 2)
    graph, graph_requests, web.sent = web.sent, len(web.requests), 0

    pzkm.extract(url, tmp_path / "part.onnx", inputs=["x5"], outputs=["x7"])
    pzkm.extract(local, tmp_path / "expected.onnx", inputs=["x5"], outputs=["x7"])
    assert pzkm.diff(tmp_path / "part.onnx", tmp_path / "expected.onnx") == []
    assert web.sent - graph < 2.2 * 102_400

    for target in ("out.pzkm", "out.onnx"):
        web.sent, web.requests = 0, []
        pzkm.convert(url, tmp_path / target)
        assert web.sent < size + graph + 10_000 and len(web.requests) < graph_requests + 15
        assert pzkm.diff(tmp_path / target, local) == []


@pytest.mark.parametrize("name", FORMS)
def test_every_function_takes_a_url(web, tmp_path, name):
    url, local = publish(web, name, layers=3), web.folder / name
    feeds = {"x0": np.ones((1, 160), np.float32)}
    np.testing.assert_equal(pzkm.run(url, feeds), pzkm.run(local, feeds))
    assert pzkm.verify(url) == [] and pzkm.diff(url, local) == []
    with pzkm.open(url, verify=True) as model:
        np.testing.assert_equal(model.weights["w1"], pzkm.open(local).weights["w1"])
        assert pzkm.to_onnx(model) == pzkm.to_onnx(local)
    pzkm.optimize(url, tmp_path / "simple.pzkm", check=True)
    assert pzkm.split(url, tmp_path / "parts", parts=2)["source"] == name


@pytest.mark.parametrize("name", ["m.onnx", "m.pzkm"])
def test_the_viewer_serves_the_graph_without_the_weights_and_follows_a_new_file(web, name):
    def head(viewer):
        request = urllib.request.Request(f"{viewer.url}model.pzkm", headers={"Range": "bytes=0-8191"})
        return urllib.request.urlopen(request).headers["ETag"]

    with pzkm.view(publish(web, name), port=0, browser=False, block=False) as viewer:
        first = head(viewer)
        assert head(viewer) == first and web.sent < (web.folder / name).stat().st_size / 10
        publish(web, name, seed=1)
        assert head(viewer) != first


def test_ranges_are_fetched_in_parallel(web, tmp_path):
    url, together = publish(web), threading.Barrier(3, timeout=10)

    def behave(request):
        if 3 <= next(count) < 6:
            together.wait()
        request.send_file()

    web.behave, count = behave, iter(range(100))
    pzkm.convert(url, tmp_path / "out.pzkm")
    assert not together.broken


def redirecting(request):
    if "signed" in request.path:
        return request.send_file() if request.path.endswith("=a%2Fb%7E") else request.answer(403)
    return request.answer(302, {"Location": f"{request.path}?signed=a%2Fb%7E"})


def third(request):
    return len(request.server.requests) == 3


BEARABLE = {
    "no ranges": lambda request: request.send_file(ranges=False),
    "short ranges": lambda request: request.send_file(most=100_000),
    "no size": lambda request: request.send_file(size=False),
    "stored compressed": lambda request: request.send_file(gzipped=True),
    "redirect": redirecting,
    "dropped once": lambda request: request.send_file(cut=third(request)),
    "busy once": lambda request: request.answer(503) if third(request) else request.send_file(),
}


@pytest.mark.parametrize("way", BEARABLE)
def test_an_awkward_server_works(web, tmp_path, way, recwarn):
    url, web.behave = publish(web, layers=10), BEARABLE[way]
    pzkm.convert(url, tmp_path / "out.pzkm")
    assert (tmp_path / "out.pzkm").read_bytes() == (web.folder / "m.pzkm").read_bytes()
    assert any("does not serve ranges" in str(item.message) for item in recwarn) == (way == "no ranges")


FAILURES = {
    "HTTP 401": lambda request: request.answer(401),
    "HTTP 404": lambda request: request.answer(404),
    "HTTP 500": lambda request: request.answer(500),
    "sent nothing for": lambda request: time.sleep(1),
    "dropped": lambda request: request.send_file(cut=True),
    "redirects without end": lambda request: request.answer(302, {"Location": request.path}),
    "cannot read it": lambda request: request.wfile.write(b"not HTTP\r\n\r\n"),
    "another range|has changed": lambda request: request.answer(206, {"Content-Range": "bytes 1-2/3"}, b"ab"),
}


@pytest.mark.parametrize("good_answers", [0, 1])
@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_is_named_without_secrets_and_writes_nothing(web, tmp_path, monkeypatch, cause, good_answers):
    if cause == "sent nothing for":
        monkeypatch.setattr("pzkm._core.remote.http._SECONDS_OF_SILENCE", 0.5)
    url = publish(web, layers=3).replace("://", "://me:SECRET@") + "?token=SECRET"
    web.behave = lambda request: FAILURES[cause](request) if len(web.requests) > good_answers else request.send_file()
    with pytest.raises(pzkm.PzkmError, match=rf"^{web.url}/m\.pzkm: .*({cause})") as caught:
        pzkm.convert(url, tmp_path / "out.pzkm")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == [web.folder]


def test_a_file_that_changes_midway(web, tmp_path):
    url, other = publish(web, "m.onnx"), chain(seed=1).SerializeToString()

    (web.folder / "new").write_bytes(other)

    def behave(request):
        if web.sent > 500_000:
            with suppress(FileNotFoundError):
                (web.folder / "new").replace(web.folder / "m.onnx")
        request.send_file()

    web.behave = behave
    with pytest.raises(SourceChangedError):
        pzkm.convert(url, tmp_path / "out.pzkm")
    assert list(tmp_path.iterdir()) == [web.folder]


def test_a_signed_query_reaches_the_server_and_nothing_else(web, tmp_path):
    url = publish(web, "模型 1.onnx", layers=2) + "?sig=SECRET%2F%7E"
    commands = [["verify", url], ["split", url, str(tmp_path / "out"), "--parts", "2"], ["info", url], ["dump", url]]
    commands += [["netron", "build", str(tmp_path / "out"), "--model", url]]
    commands += [["profile", url], ["profile", url, "--json"], ["quantize", url, str(tmp_path / "out" / "q.onnx")]]
    commands += [["run", url], ["diff", url, url], ["compare", url, url, "--json"]]
    for arguments in commands:
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0 and "SECRET" not in result.output
    pzkm.extract(url, tmp_path / "part.onnx", outputs=["x1", "x2"])
    assert "SECRET" not in CliRunner().invoke(app, ["compare", str(tmp_path / "part.onnx"), url]).output
    assert all(request.endswith("?sig=SECRET%2F%7E") for request in web.requests)
    assert not any(b"SECRET" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    for refused in (lambda: pzkm.extract(url, tmp_path / "m.onnx", outputs=["?"]), lambda: pzkm.convert(url, url)):
        with pytest.raises(pzkm.PzkmError) as caught:
            refused()
        assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("location", ["../w", "a/../../w", "..\\w", "/w", "{}/w", "%2e%2e/w", "w?x#y"])
def test_external_data_is_never_asked_for_outside_the_folder(web, location):
    model = small_cnn()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location.format(web.url))
    model.graph.initializer[0].ClearField("raw_data")
    (web.folder / "w").write_bytes(bytes(10_000)), (web.folder / "inner").mkdir()
    saved(model, web.folder / "inner" / "m.onnx")
    with pytest.raises(pzkm.PzkmError, match=r"is refused|HTTP 404"):
        pzkm.to_onnx(f"{web.url}/inner/m.onnx")
    assert set(web.requests) <= {"/inner/m.onnx", "/inner/%252e%252e/w", "/inner/w%3Fx%23y"}


def test_headers_come_from_the_settings_of_fsspec(web, monkeypatch):
    url = publish(web, layers=1)
    web.behave = lambda request: request.send_file() if request.headers["Authorization"] else request.answer(401)
    monkeypatch.setitem(fsspec.config.conf, "https", {"headers": {"Authorization": "Bearer x"}})
    assert pzkm.info(url)["layers"] == 2


@pytest.mark.parametrize("place", ["request", "session"])
def test_credentials_stay_with_their_origin(web, monkeypatch, tmp_path, place):
    url, seen = publish(web, layers=1), {}
    private = {"headers": {"PRIVATE-TOKEN": "SECRET", "Authorization": "Bearer SECRET"}, "cookies": {"id": "SECRET"}}
    monkeypatch.setitem(fsspec.config.conf, "http", private if place == "request" else {"client_kwargs": private})
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hops = {"/first": f"{web.url}/second", "/second": url.replace("127.0.0.1", "localhost")}

    def behave(request):
        seen[request.path] = str(request.headers).count("SECRET")
        return request.answer(302, {"Location": hops[request.path]}) if request.path in hops else request.send_file()

    web.behave = behave
    assert pzkm.info(f"{web.url}/first")["layers"] == 2
    assert seen == {"/first": 3, "/second": 3, "/m.pzkm": 0}


def test_a_password_comes_from_the_url_or_netrc(web, monkeypatch, tmp_path):
    url, seen = publish(web, layers=1), []
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password netrc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    web.behave = lambda request: (seen.append(request.headers["Authorization"]), request.send_file())
    for address, expected in ((url, b"me:netrc"), (url.replace("://", "://me:a%40b@"), b"me:a@b")):
        pzkm.info(address)
        assert base64.b64decode(seen[-1].removeprefix("Basic ")) == expected


def test_a_proxy_comes_from_the_environment(web, monkeypatch):
    url = publish(web, layers=1)
    for name, value in (("http_proxy", web.url), ("no_proxy", "")):
        monkeypatch.setenv(name, value)
    assert pzkm.info(url)["layers"] == 2 and set(web.requests) == {url}


def test_retry_after_is_obeyed(web, monkeypatch):
    url, pauses = publish(web, layers=1), []
    monkeypatch.setattr(time, "sleep", pauses.append)
    waits = ["7", formatdate(time.time() + 30, usegmt=True)]
    web.behave = lambda request: request.answer(429, {"Retry-After": waits.pop(0)}) if waits else request.send_file()
    assert pzkm.info(url)["layers"] == 2 and pauses == [7, pytest.approx(25, abs=5)]
    waits.append("3600")
    with pytest.raises(pzkm.PzkmError, match="again in 3,600 seconds"):
        pzkm.info(url)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_a_store_that_is_not_thread_safe(web, tmp_path, monkeypatch, kind):
    publish(web, "m.onnx")
    archive = shutil.make_archive(tmp_path / "archive", kind, web.folder.parent, "web")
    store, readers, overlaps = fsspec.get_filesystem_class(kind), [], []
    read, info = store.cat_file, store.info

    def watched(*arguments):
        readers.append(None)
        time.sleep(0.002)
        overlaps.append(len(readers))
        try:
            return read(*arguments)
        finally:
            readers.pop()

    monkeypatch.setattr(store, "cat_file", watched)
    # SFTP gives the time of the last access under this key.
    monkeypatch.setattr(store, "info", lambda *arguments: info(*arguments) | {"time": time.time()})
    pzkm.convert(f"{kind}://web/m.onnx::{archive}", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (web.folder / "m.onnx").read_bytes() and set(overlaps) == {1}


def test_other_file_systems(cnn_onnx, tmp_path):
    assert pzkm.to_onnx(cnn_onnx.as_uri()) == small_cnn()
    store = fsspec.filesystem("memory")
    store.pipe("/m.onnx", chain(2).SerializeToString())
    with pzkm.open("memory://m.onnx") as model:
        assert model.weights["w0"].shape == (160, 160)
        store.pipe("/m.onnx", chain(2, seed=1).SerializeToString())
        with pytest.raises(SourceChangedError):
            model.weights["w1"]
    with pytest.raises(pzkm.PzkmError, match=r"nosuch://m\.onnx: .*not known"):
        pzkm.info("nosuch://m.onnx")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(pzkm.PzkmError, match=r'pip install ".\[remote\]"'):
        pzkm.info("memory://m.onnx")


@pytest.mark.slow
def test_s3(web, tmp_path, monkeypatch):
    """To read an object, S3 is a web server whose first folder is the bucket."""
    pytest.importorskip("s3fs")
    settings = {"key": "dummy", "secret": "dummy", "endpoint_url": web.url}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings | {"client_kwargs": {"region_name": "eu-west-1"}})
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    (bucket := web.folder / "models").mkdir()
    for name, options in FORMS.items():
        pzkm.convert(chain(10), bucket / name, **options)
    assert pzkm.info("s3://models/m.pzkm") == pzkm.info(bucket / "m.pzkm") and 1 <= len(web.requests) <= 4
    for name in FORMS:
        pzkm.convert(f"s3://models/{name}", tmp_path / "out.pzkm")
        assert pzkm.diff(tmp_path / "out.pzkm", bucket / name) == []
    with pytest.raises(pzkm.PzkmError, match=r"s3://models/none\.onnx: no such file"):
        pzkm.info("s3://models/none.onnx")
    with pzkm.open("s3://models/m.onnx") as model:
        pzkm.convert(chain(10, seed=1), bucket / "m.onnx")
        with pytest.raises(SourceChangedError):
            model.weights["w5"]
