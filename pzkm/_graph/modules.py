"""Where in the source network a node came from."""

from __future__ import annotations

import re

from pzkm._graph.index import Node


def module_path(node: Node) -> list[str]:
    """Return the modules around a node, outermost first: by its name, or by the notes of PyTorch's dynamo exporter."""
    parts = node.title.split("/")[:-1]
    for entry in node.proto.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and not parts:
            modules = re.findall("'([^']*)'", entry.value)[:-1]
            parts = [inner.removeprefix(f"{outer}.") for outer, inner in zip(["", *modules], modules, strict=False)]
    return [part for part in parts if part]
