"""Where in the source network a node came from.

The viewer's page also opens files without Python. It takes these constants through pzkm-scopes.js, and a test holds
its `statedScope` to `module_path`.
"""

from __future__ import annotations

import re

from pzkm._graph.index import Node

#: The metadata in which torch's default exporter lists each module around a node by its whole path, then the node.
TORCH_SCOPES = "pkg.torch.onnx.name_scopes"
#: What it lists for the nodes that it adds outside any module.
TORCH_NO_MODULE = "_empty_nn_module_stack_from_metadata_hook"
LIST_ITEM = re.compile("'[^']*'|\"[^\"]*\"")
MAX_DEPTH = 12


def module_path(node: Node) -> list[str]:
    """Return the modules around a node, outermost first: by the notes of torch's default exporter, or by its name."""
    for entry in node.proto.metadata_props:
        if entry.key == TORCH_SCOPES:
            listed = [item[1:-1] for item in LIST_ITEM.findall(entry.value)[:-1]]
            paths = [path for path in listed if path not in ("", TORCH_NO_MODULE)][:MAX_DEPTH]
            return [inner.removeprefix(f"{outer}.") for outer, inner in zip(["", *paths], paths, strict=False)]
    return [part for part in node.title.split("/")[:-1] if part][:MAX_DEPTH]
