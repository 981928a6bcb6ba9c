"""The table of operations, and those that concern the model as a whole."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pzkm._core.errors import PzkmError, quoted, suggest
from pzkm._edits import attributes, batch, fields, interface, nodes, quantization, weights
from pzkm._edits.checkpoints.load import load_weights
from pzkm._edits.extract import extracted
from pzkm._edits.fields import Integer, Json, Name, NameList, Place
from pzkm._edits.session import EditSession
from pzkm._graph.protos import remove_where


def set_metadata(session: EditSession, key: Name, value: Json) -> None:
    """Set an entry of the model's metadata, or with null remove it."""
    entries = session.doc.proto.metadata_props
    present = [entry for entry in entries if entry.key == key]
    # PzkM's own fields start out as copies of these entries, and are copied anew.
    if key in ("author", "model_author"):
        session.doc.header.author = None
    elif key == "version":
        session.doc.header.version = None
    if value is None:
        if not present:
            raise PzkmError(f"there is no metadata {quoted(key)}{suggest(key, (entry.key for entry in entries))}")
        remove_where(entries, lambda entry: entry.key == key)
        return
    if isinstance(value, int | float | list | dict):
        with suppress(TypeError, ValueError, RecursionError):  # it is then refused as no string
            value = json.dumps(value, ensure_ascii=False)
    text = fields.read_field("value", fields.text, value)
    for entry in present or [entries.add(key=key)]:
        entry.value = text


def run_pass(session: EditSession, name: Name) -> None:
    from pzkm.passes._pipeline import run_passes

    session.replace(run_passes(session.finish(), [name]))


def set_opset(session: EditSession, version: Integer | None = None, value: Integer | None = None) -> None:
    """`value` is another name for `version`, as `set_batch` has it."""
    from pzkm._graph.opset import with_opset

    given = [number for number in (version, value) if number is not None]
    if len(given) != 1:
        raise PzkmError("give the opset once, as 'version'")
    session.replace(with_opset(session.finish(), given[0]))


def extract(
    session: EditSession, inputs: NameList | None = None, outputs: NameList | None = None, graph: Place | None = None
) -> None:
    session.replace(extracted(session.finish(), inputs or [], outputs or [], graph, session.warnings.append))


_FUNCTIONS: tuple[Callable[..., None], ...] = (
    nodes.rename_value,
    nodes.rename_node,
    nodes.remove_nodes,
    nodes.add_node,
    nodes.set_input,
    nodes.set_outputs,
    nodes.set_op_type,
    attributes.set_attribute,
    attributes.remove_attribute,
    weights.set_weight,
    weights.add_weight,
    load_weights,
    interface.add_input,
    interface.add_output,
    interface.remove_input,
    interface.remove_output,
    interface.set_shape,
    interface.set_type,
    batch.set_batch,
    quantization.set_quantization,
    quantization.remove_quantization,
    set_metadata,
    set_opset,
    run_pass,
    extract,
)
OPERATIONS = {function.__name__: function for function in _FUNCTIONS}


class Operation(NamedTuple):
    """An entry of an edit list whose fields have been checked."""

    name: str
    arguments: dict[str, Any]

    @classmethod
    def read(cls, entry: object) -> Operation:
        if not isinstance(entry, Mapping):
            raise fields.expected('an object such as {"op": "set_batch", "value": 4}', entry)
        if "op" not in entry:
            raise PzkmError(f"it lacks the field 'op', which is one of {', '.join(OPERATIONS)}")
        name = fields.read_field("op", fields.name, entry["op"])
        if name not in OPERATIONS:
            hint = suggest(name, OPERATIONS) or f"; there are {', '.join(OPERATIONS)}"
            raise PzkmError(f"there is no operation {quoted(name)}{hint}")
        return cls(name, fields.arguments(OPERATIONS[name], {k: v for k, v in entry.items() if k != "op"}))

    def apply(self, session: EditSession) -> None:
        """After an error the session may be half changed, and must not be used."""
        session.graph.names.release()
        OPERATIONS[self.name](session, **self.arguments)
