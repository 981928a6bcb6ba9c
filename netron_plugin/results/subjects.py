"""Which model a report is about, and the node or port that each of its rows means."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from pzkm._core.errors import PzkmError
from pzkm._core.reports import ProfiledNode, QuantizedNode, TensorRow
from pzkm._graph.fingerprint import fingerprint
from pzkm._graph.index import Index, Node, Value
from pzkm.netron_plugin.results.reading import Drawable


class Subjects:
    """Refuses the report of another model. `doubts` has warnings, for a report without a fingerprint."""

    def __init__(self, report: Drawable, index: Index, model: str) -> None:
        self._index, self._model = index, model
        self._is_identified = bool(report["model"])
        self.doubts: list[str] = []
        own = fingerprint(index.model)
        if self._is_identified and own not in (report["model"], report.get("other_model")):
            raise PzkmError(
                f"this report is of another model: its graph is not that of {model}; "
                f"run `pzkm {report['kind']}` on that, or view the model that the report was made of"
            )
        #: Whether the model is the second of a comparison, or the result of quantization.
        self.is_second = self._is_identified and own != report["model"]

    def _check_fit(self, found: Sequence[object], *, covers_all: bool = False) -> None:
        """Release 1.1 wrote no fingerprint, so its reports are judged by how many of their nodes the model has."""
        if self._is_identified:
            return
        missing, nodes = found.count(None), self._index.main.nodes
        present = len(found) - missing
        if missing > present and 2 * present < len(nodes):
            raise PzkmError(
                f"this report is of another model: {self._model} has {present:,} of its {len(found):,} nodes"
            )
        misfits = [f"{self._model} lacks {missing:,} of the report's {len(found):,} nodes"] if missing else []
        if covers_all and (extra := set(nodes).difference(found)):
            misfits.append(f"the report lacks {len(extra):,} of the {len(nodes):,} nodes of {self._model}")
        self.doubts += [f"This report may be of another model: {', and '.join(misfits)}."] if misfits else []

    def of_nodes(self, rows: Sequence[ProfiledNode | QuantizedNode], *, covers_all: bool = False) -> list[Node | None]:
        """Return each row's node: by its first output, or else by name. Nodes that share those take turns.

        Quantization changes operators, so only in a report that `covers_all` nodes must the operator be the same.
        """
        candidates: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in self._index.nodes():
            candidates["output", node.first_output].append(node)
            candidates["name", node.title].append(node)
        turns: Counter[tuple[str, str]] = Counter()

        def find(row: ProfiledNode | QuantizedNode) -> Node | None:
            keys = [("output", row["output"]), ("name", row["name"])]
            for key in reversed(keys) if self.is_second else keys:  # there an output may be that of a new node
                nodes = candidates[key] if key[1] else []
                if nodes := [node for node in nodes if not covers_all or row["type"] in ("", node.proto.op_type)]:
                    turns[key] += 1
                    return nodes[(turns[key] - 1) % len(nodes)]
            return None

        found = list(map(find, rows))
        self._check_fit(found, covers_all=covers_all)
        return found

    def of_tensors(self, rows: Sequence[TensorRow]) -> list[Value | None]:
        """Return each row's tensor in the model on show, which may be either of the two."""
        values = self._index.main.values

        def writer(name: str) -> str | None:
            producer = values[name].producer if name in values else None
            return producer.title if producer else None

        if not self._is_identified:
            firsts = sum(writer(row["name"]) == row["node"] for row in rows)
            seconds = sum(writer(row["other_name"]) == row["other_node"] for row in rows)
            self.is_second = seconds > firsts
        found = [values.get(row["other_name" if self.is_second else "name"]) for row in rows]
        self._check_fit(found)
        return found
