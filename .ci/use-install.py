"""Uses the installed pzkm on model.onnx. The arguments name its extras; what needs another must say so."""

import filecmp
import functools
import http.server
import importlib.util
import json
import subprocess
import sys
import threading
import urllib.request

EXTRAS = set(sys.argv[1:])


def pzkm(*arguments, needs=None):
    result = subprocess.run([sys.executable, "-m", "pzkm", *arguments], capture_output=True, text=True)
    if needs is None or needs in EXTRAS:
        assert result.returncode == 0, result.stderr
    else:
        assert result.returncode and "pip install" in result.stderr and needs in result.stderr, result.stderr
    return result.stdout


pzkm("convert", "model.onnx", "model.pzkm")
pzkm("convert", "model.pzkm", "back.onnx")
assert filecmp.cmp("model.onnx", "back.onnx", shallow=False)
assert json.loads(pzkm("dump", "model.pzkm"))["layer_num"] == 10
pzkm("optimize", "model.pzkm", "simple.pzkm", "--passes", "default,fuse")
pzkm("edit", "model.pzkm", "batch.pzkm", "--batch", "4")
pzkm("quantize", "model.pzkm", "int8.pzkm")
pzkm("profile", "model.pzkm", "--no-run")
with subprocess.Popen(["pzkm", "view", "model.pzkm", "--port", "0", "--no-browser"], stdout=subprocess.PIPE) as viewer:
    try:
        assert b"Netron" in urllib.request.urlopen(viewer.stdout.readline().decode().strip()).read()
    finally:
        viewer.terminate()

pzkm("compare", "model.onnx", "simple.pzkm", needs="onnxruntime")
pzkm("optimize", "model.pzkm", "simple.pzkm", "--passes", "onnxscript", needs="onnxscript")
pzkm("convert", "model.pzkm", "weights.safetensors")
if "safetensors" in EXTRAS:  # pzkm itself needs no library for that format
    from safetensors.numpy import load_file

    assert "conv1.weight" in load_file("weights.safetensors")
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=".")
with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    pzkm("info", f"http://127.0.0.1:{server.server_port}/model.pzkm", needs="s3" if "s3" in EXTRAS else "remote")
assert ("s3" in EXTRAS) == (importlib.util.find_spec("s3fs") is not None)
