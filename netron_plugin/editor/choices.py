"""The lists that a field offers while the user types: tensors, operators and element types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pzkm._core import elements
from pzkm._diff.difference import plain
from pzkm._edits.session import is_constant
from pzkm._edits.weights import stored
from pzkm._graph.index import Value
from pzkm._graph.operators import KNOWN_DOMAINS, operator, operator_names
from pzkm._graph.types import describe, type_of
from pzkm.netron_plugin.editor.form_values import operator_text
from pzkm.netron_plugin.editor.session import Session
from pzkm.netron_plugin.places import Path, scope_at

Json = dict[str, Any]

_MOST_CHOICES = 50


def _matching(
    query: str, choices: dict[str, str], aliases: dict[str, str], note: Callable[[str], str] | None = None
) -> Json:
    """Return the choices whose name or words hold every word of the query, and the one that is plainly `meant`.

    That is the one with this name or alias, in any case, or else the only one that starts so or matches.
    """
    text, words = query.strip().lower(), query.lower().split()
    found = [name for name, more in choices.items() if all(word in f"{name} {more}".lower() for word in words)]
    readings = (
        [name for name in (query, query.strip()) if name in choices][:1],
        [name for name, alias in aliases.items() if alias == query.strip()],
        [name for name in choices if name.lower() == text],
        [name for name, alias in aliases.items() if alias.lower() == text],
        [name for name in found if name.lower().startswith(text)],
        found,
    )
    best = next(filter(None, readings), [])
    meant = best[0] if text and len(best) == 1 else None
    found += [meant] if meant is not None and meant not in found else []
    found.sort(key=lambda name: (name != meant, not name.lower().startswith(text)))
    listed = [(name, note(name) if note else choices[name]) for name in found[:_MOST_CHOICES]]
    return {"choices": listed, "more": len(found) - len(listed), "meant": meant}


def _origin(value: Value) -> str:
    return str(plain(value.producer.proto.op_type)) if value.producer else "weight" if value.is_weight else "input"


class Choices:
    """Each public method answers one question of the page."""

    def __init__(self, session: Session) -> None:
        self._session, self._index = session, session.shown.graph

    def _freed(self, path: Path) -> list[Value]:
        """Return the weights that deletions have left unused. They are not shown, but a node may still take them."""
        history, shown = self._session.history, self._session.shown
        if not (orphans := history.model(history.current).pending.orphans):
            return []
        scope = history.indexed(history.current).find.scope(shown.find.place(scope_at(self._index, path)))
        return [value for name in sorted(orphans) if (value := scope.lookup(name)) and is_constant(value)]

    def tensors(self, path: Path, query: str) -> Json:
        scopes = reversed(list(scope_at(self._index, path).outward()))  # an inner name hides an outer one
        values = {name: value for scope in scopes for name, value in scope.values.items() if value.defined}
        values = dict(sorted(values.items(), key=lambda item: is_constant(item[1])))
        freed = {value.name: value for value in self._freed(path) if value.name not in values}
        choices = {name: _origin(value) for name, value in values.items()} | dict.fromkeys(freed, "unused weight")
        # People know a tensor by the node that makes it.
        aliases = {name: value.producer.proto.name for name, value in values.items() if value.producer}

        def note(name: str) -> str:
            if name in freed:
                kind = (tensor := stored(freed[name])) and type_of(tensor)
            else:
                kind = values[name].declared or self._session.types.type_proto(values[name], guess=False)
            return f"{choices[name]} {describe(kind)}" if kind and kind.WhichOneof("value") else choices[name]

        return _matching(query, choices, aliases, note)

    def operators(self, path: Path, query: str) -> Json:
        opsets = scope_at(self._index, path).opsets
        found = {(domain, name): "function" for domain, name, _ in self._index.functions}
        # A domain that the model does not import yet would come in its newest version.
        for domain in sorted(KNOWN_DOMAINS, key=lambda domain: (domain not in opsets, domain)):
            names = [name for name in operator_names(domain) if operator(name, domain, opsets.get(domain))]
            found |= {(domain, name): "" for name in names}
        choices = {operator_text(name, domain): note for (domain, name), note in found.items()}
        return _matching(query, choices, {operator_text(name, domain): name for domain, name in found})

    def dtypes(self, path: Path, query: str) -> Json:
        return _matching(query, dict.fromkeys(elements.BY_NAME, ""), {})
