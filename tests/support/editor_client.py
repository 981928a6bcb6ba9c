"""The editor's routes, called as its page calls them."""

import json
import warnings
from pathlib import Path

import onnx

import pzkm
from pzkm.netron_plugin.server import create_app


class Client:
    def __init__(self, path):
        self.path = path
        self.http = create_app(str(path), edit=True).test_client()
        self.headers = {"Origin": "http://localhost", "PzkM-Token": self.state["token"]}

    @property
    def state(self):
        return self.http.get("/session/state").json

    def do(self, action, headers=None, **members):
        body = {"revision": self.state["revision"], **members}
        return self.http.post(f"/session/do/{action}", json=body, headers=headers or self.headers)

    def edit(self, *operations):
        for operation in operations:
            response = self.do("edit", operation=operation)
        return response

    def ask(self, question, **about):
        query = {"with": json.dumps({"revision": self.state["revision"], **about})}
        return self.http.get(f"/session/ask/{question}", query_string=query)

    def labels(self):
        return [step["label"] for step in self.state["steps"]]

    def save(self):
        """Return the saved model, once the exported list has replayed to the same bytes."""
        answer = self.do("save", format="onnx", loadCheck=False).json
        assert "path" in answer, answer
        path = Path(answer["path"])
        with warnings.catch_warnings(action="ignore"):
            edits = self.http.get("/session/edits.json").json
            pzkm.edit(self.path, path.with_name("replayed.onnx"), edits, load_check=False)
        assert path.with_name("replayed.onnx").read_bytes() == path.read_bytes()
        return onnx.load(path)
