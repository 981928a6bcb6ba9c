import numpy as np
import pytest
from models import CASES, saved, small_cnn, weights_only

import pzkm
from pzkm.netron_plugin import assets
from pzkm.netron_plugin.server import create_app


def client(path=None):
    return create_app(path and str(path)).test_client()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("127.0.0.1:8080", "localhost", "LOCALHOST:1", "[::1]:9")],
        *[(host, 403) for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "a@localhost")],
    ],
)
def test_only_loopback_host_names_are_answered(cnn_pzkm, host, status):
    served = client(cnn_pzkm)
    urls = ("/", "/view.js", "/model.pzkm")
    assert {served.get(url, headers={"Host": host}, buffered=True).status_code for url in urls} == {status}


def test_only_the_viewers_files_and_the_model_are_served(cnn_pzkm):
    cnn_pzkm.with_name("beside.json").write_text("{}")
    served = client(cnn_pzkm)
    others = ["beside.json", "server.py", "../netron/view.js", "overlay/../../assets.py", "%2e%2e/x.js", "overlay"]
    for url in [*others, "editor/editor.js", str(cnn_pzkm)[1:]]:
        assert served.get(f"/{url}").status_code == 404, url
    assert served.get("/view.js", buffered=True).data == (assets.netron_folder() / "view.js").read_bytes()
    assert served.get("/model.pzkm").data == cnn_pzkm.read_bytes()
    assert served.post("/model.pzkm").status_code == 405
    assert client().get("/model.pzkm").status_code == 404


@pytest.mark.parametrize(
    ("wanted", "part"),
    [("0-63", slice(64)), ("100-", slice(100, None)), ("-7", slice(-7, None)), ("5-9999999", slice(5, None))],
)
def test_a_range_gives_those_bytes(cnn_pzkm, cnn_onnx, wanted, part):
    for served in (client(cnn_pzkm), client(cnn_onnx)):
        whole = served.get("/model.pzkm").data
        response = served.get("/model.pzkm", headers={"Range": f"bytes={wanted}"})
        assert (response.status_code, response.data) == (206, whole[part])
        assert response.content_range.length == len(whole)


def test_a_range_past_the_end_is_refused(cnn_pzkm):
    assert client(cnn_pzkm).get("/model.pzkm", headers={"Range": "bytes=9999999-"}).status_code == 416


def test_a_response_longer_than_the_read_ahead_is_whole(tmp_path):
    array = np.arange(5 * 2**20, dtype=np.int32)
    served = client(saved(weights_only(w=array), tmp_path / "m.onnx"))
    assert served.get("/model.pzkm").data.endswith(array.tobytes())


def test_a_changed_file_is_read_again_and_a_broken_one_reported(cnn_pzkm):
    served = client(cnn_pzkm)
    tag = served.get("/model.pzkm").headers["ETag"]
    assert served.get("/model.pzkm").headers["ETag"] == tag
    cnn_pzkm.write_bytes(cnn_pzkm.read_bytes()[:-1])
    for _ in range(2):
        response = served.get("/model.pzkm")
        assert response.status_code == 500 and "truncated" in response.text
    pzkm.from_onnx(small_cnn(), cnn_pzkm)
    assert served.get("/model.pzkm").headers["ETag"] != tag


def test_a_model_without_its_data_file_is_drawn_and_the_weight_explained():
    served = client(CASES / "ext_missing_file" / "model.onnx")
    assert served.get("/model.pzkm", headers={"Range": "bytes=0-63"}).status_code == 206
    response = served.get("/model.pzkm", headers={"Range": "bytes=-4"})
    assert response.status_code == 500 and "absent.bin" in response.text


def test_a_file_name_stays_text_in_the_page():
    assert 'content="&quot;&gt;&lt;b&gt;\\n.pzkm"' in assets.page('"><b>\n.pzkm')


@pytest.fixture
def other_netron(tmp_path, monkeypatch):
    text = (assets.netron_folder() / "index.html").read_text("utf-8")
    monkeypatch.setattr(assets, "netron_folder", lambda: tmp_path)
    return lambda old, new: (tmp_path / "index.html").write_text(text.replace(old, new), "utf-8")


def test_an_untested_netron_is_warned_of_and_an_unusable_one_refused(other_netron):
    other_netron('name="version" content="9.', 'name="version" content="10.')
    with pytest.warns(pzkm.PzkmWarning, match="not tested with Netron 10"):
        assets.page(None)
    other_netron("Content-Security-Policy", "Other")
    with pytest.raises(pzkm.PzkmError, match="its page has no Content-Security-Policy; run `pip install"):
        assets.page(None)


def test_if_range_and_a_suffix_longer_than_the_file(cnn_pzkm):
    http, data = create_app(cnn_pzkm).test_client(), cnn_pzkm.read_bytes()
    answer = http.get("/model.pzkm", headers={"Range": f"bytes=-{len(data) + 1}"})
    assert (answer.status_code, answer.data) == (206, data)
    tag = answer.headers["ETag"]
    for validator, expected in (
        (tag, data[:8]),
        (f"W/{tag}", data),
        ('"old"', data),
        ("Fri, 01 Jan 2100 00:00:00 GMT", data),
    ):
        assert http.get("/model.pzkm", headers={"Range": "bytes=0-7", "If-Range": validator}).data == expected
