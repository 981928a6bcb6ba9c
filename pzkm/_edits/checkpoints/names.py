"""What names say about where a checkpoint's tensor went: those of weights, and those of the nodes that read them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from pzkm._graph.index import Node
from pzkm._graph.modules import module_path


def _suffixes(name: str) -> list[tuple[str, str]]:
    """Return each way to cut a dotted name into a prefix, which may be empty, and a rest."""
    return [(name[:at], name[at:]) for at in range(len(name)) if at == 0 or name[at - 1] == "."]


def same_names(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Return, by our names, theirs for the same tensors. A wrapper module puts one prefix before many of them."""
    found = {name: name for name in ours if name in theirs}
    ours, theirs = ({name for name in side if name not in found} for side in (ours, theirs))
    options: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in ours:
        for prefix, rest in _suffixes(name):
            if rest in theirs:
                options[prefix, ""][name] = rest
    for name in theirs:
        for prefix, rest in _suffixes(name):
            if rest in ours:
                options["", prefix][rest] = name
    best = Counter({key: len(pairs) for key, pairs in options.items()}).most_common(2)
    if best and (len(best) == 1 or best[0][1] > best[1][1]):
        found |= options[best[0][0]]
    return found


def of_module(reader: Node, names: Iterable[str]) -> set[str]:
    """Return those of a checkpoint's names that belong to the module that a node came from."""
    readers = [reader, *reader.writes[0].consumers] if reader.is_op("Identity") and reader.writes else [reader]
    paths = {_dotted(module_path(node)) for node in readers} - {""}
    lengths = {}
    for name in names:
        module = name.rpartition(".")[0]
        fitting = [path for path in paths if f".{path}".endswith(f".{module}") or f".{module}".endswith(f".{path}")]
        if module and fitting:
            lengths[name] = max((path == module, min(len(path), len(module))) for path in fitting)
    return {name for name, length in lengths.items() if length == max(lengths.values())}


def _dotted(parts: list[str]) -> str:
    """The TorchScript exporter names a Sequential twice, as in layer1/layer1.0/conv1."""
    kept = [
        part for part, following in zip(parts, [*parts[1:], ""], strict=False) if not following.startswith(f"{part}.")
    ]
    return ".".join(kept)
