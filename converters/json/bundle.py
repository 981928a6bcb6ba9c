"""A bundle as JSON: its summary, with each model's dump under its member (docs/json.md)."""

from __future__ import annotations

from pzkm._format.bundle import BundleReader
from pzkm.converters.bundles.member_file import file_of
from pzkm.converters.bundles.paths import MemberSource
from pzkm.converters.bundles.summary import summary
from pzkm.converters.formats import read_source
from pzkm.converters.json.exporter import Dump, Json, model_json, text_json


def bundle_dump(bundle: BundleReader, *, weights: bool) -> Dump:
    """The members are an iterator, so that one graph is in memory at a time."""

    def member_json(listed: Json) -> Json:
        source = MemberSource(bundle, listed["path"])
        found = {"path": text_json(listed["path"]), "kind": listed["kind"], "bytes": listed["bytes"]}
        if listed["kind"] in ("onnx", "pzkm"):
            contents = read_source(source).contents()
            if listed["kind"] == "onnx":  # which has no time of its own
                contents.model.create_time = None
            found["model"] = model_json(contents, weights=weights)
        elif listed["kind"] == "file" and weights:
            found["base64"] = file_of(source.member)
        return found

    found = summary(bundle)
    value = {"format_version": bundle.head.major, "members": map(member_json, found["members"])}
    return Dump(value, found["unpacked_bytes"] if weights else 0, bundle.source.path)
