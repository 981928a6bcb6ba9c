"""What the page's forms show of a node, a tensor, a graph or an operator. No large weight is read."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

from onnx import AttributeProto, TensorProto, helper

from pzkm._core import elements
from pzkm._diff.difference import plain
from pzkm._edits.attributes import KIND_NAMES, known_attributes
from pzkm._edits.nodes import domain_for, doomed_nodes
from pzkm._edits.weights import stored
from pzkm._graph.annotations import KEYS
from pzkm._graph.index import Node, Value
from pzkm._graph.operators import operator_of
from pzkm._graph.types import element_name, stated_shape
from pzkm.netron_plugin.editor.form_values import operator_text, shape_text, split_operator, string_text
from pzkm.netron_plugin.editor.session import Session
from pzkm.netron_plugin.places import Path, position_of, scope_at
from pzkm.netron_plugin.values import listed
from pzkm.passes import _catalog

Json = dict[str, Any]

_FIRST_PASSES = ("clean_up", "infer_shapes", "simplify")


@cache
def passes() -> dict[str, str]:
    """Return the passes that a page may run: the built-in ones, which execute no one else's code."""
    found = _catalog.built_in()
    return {name: found[name] for name in (*_FIRST_PASSES, *found) if name not in ("default", "none")}


class Details:
    """Each public method answers one question of the page. A `graph` in an answer is for operations."""

    def __init__(self, session: Session) -> None:
        self._edit_session, self._types = session.shown, session.types
        self._doc, self._index, self._find = session.shown.doc, session.shown.graph, session.shown.find

    def _values(self, tensor: TensorProto | None) -> str | None:
        return None if tensor is None else listed(self._doc, tensor)[0]

    def _quantization(self, value: Value) -> Json | None:
        for annotation in value.annotations:
            keys = (entry.key for entry in annotation.proto.quant_parameter_tensor_names)
            named = dict(zip(keys, annotation.parameters, strict=True))
            return {field: (held := named.get(key)) and self._values(stored(held)) for field, key in KEYS.items()}
        return None

    def _tensor(self, value: Value) -> Json:
        kind, weight = value.declared or self._types.type_proto(value, guess=False), stored(value)
        shape = list(weight.dims) if weight else stated_shape(kind)
        code = weight.data_type if weight else kind.tensor_type.elem_type if kind else 0
        values, why_hidden = (None, None) if weight is None else listed(self._doc, weight)
        if value.sparse is not None:
            values, why_hidden = None, "It is sparse, so its values are not listed here."
        return {
            "name": plain(value.name),
            "graph": self._find.place(value.scope),
            "dtype": element_name(code) if code else "",
            "shape": None if shape is None else shape_text(shape),
            "defined": value.defined,
            "isInput": value.is_input and not value.is_weight,
            "isOutput": value.scope in value.output_of,
            "isWeight": weight is not None,
            "values": values,
            "whyHidden": why_hidden and f"{why_hidden} Values that you type, or a .npy file, replace them all.",
            "quantizable": value.scope.graph is not None,
            "quantization": self._quantization(value),
        }

    def tensor(self, path: Path, name: str) -> Json:
        return self._tensor(self._find.value(name, self._find.place(scope_at(self._index, path))))

    def _text(self, attribute: AttributeProto) -> str | None:
        """Return an attribute's value as a person would type it, if one could."""
        kind, value = KIND_NAMES.get(attribute.type), plain(attribute)
        match None if attribute.ref_attr_name else kind:
            case "tensor":
                return self._values(attribute.t)
            case "strings":
                return json.dumps(value, ensure_ascii=False)
            case "ints" | "floats":
                return ", ".join(map(str, value))
            case "int" if attribute.name == "to" and value in elements.BY_ONNX:
                return element_name(value)
            case "string":
                return string_text(value)
            case "int" | "float":
                return str(value)
        return None

    def _attribute(self, attribute: AttributeProto) -> Json:
        is_tensor = attribute.HasField("t")
        return {
            "name": plain(attribute.name),
            "kind": KIND_NAMES.get(attribute.type),
            "text": self._text(attribute),
            "summary": str(plain(attribute))[:200],
            "dtype": element_name(attribute.t.data_type) if is_tensor else None,
            "whyHidden": listed(self._doc, attribute.t)[1] if is_tensor else None,
        }

    def _schema(self, node: Node) -> Json:
        """Return the ports and attributes of the node's operator or function."""
        known = operator_of(node)
        kinds = known_attributes(self._index, node) or {}
        attributes: Json = {name: {"name": name, "kind": KIND_NAMES.get(code)} for name, code in kinds.items()}
        ports: Json = {
            "inputs": [{"name": "input", "variadic": True}],
            "outputs": [{"name": "output", "variadic": True, "required": True}],
        }
        if callee := self._index.callee(node):
            sides = {"inputs": callee.inputs, "outputs": callee.outputs}
            ports = {
                side: [{"name": plain(v.name), "required": True} for v in values] for side, values in sides.items()
            }
        elif known is not None:
            ports = {
                side: [{"name": p.name, "required": p.required or p.variadic, "variadic": p.variadic} for p in found]
                for side, found in (("inputs", known.inputs), ("outputs", known.outputs))
            }
            for name, formal in known.schema.attributes.items():
                default = self._text(formal.default_value)
                attributes[name] |= {"required": formal.required, "text": default, "help": formal.description}
        return ports | {"attributes": [attributes[name] for name in sorted(attributes)]}

    def node(self, path: Path, index: int) -> Json:
        node = scope_at(self._index, path).nodes[index]
        return {
            "graph": self._find.place(node.scope),
            "handle": self._find.handle(node),
            "name": plain(node.proto.name),
            "type": plain(node.proto.op_type),
            "operator": operator_text(node.proto.op_type, node.domain),
            "inputs": [value and self._tensor(value) for value in node.inputs],
            "outputs": [value and self._tensor(value) for value in node.outputs],
            "attributes": list(map(self._attribute, node.proto.attribute)),
            "schema": self._schema(node),
        }

    def operator(self, path: Path, type: str) -> Json:
        """Return which operator was typed, what a new node of it needs, and names for that node that are free."""
        scope = scope_at(self._index, path)
        type, domain = split_operator(type)
        domain = domain_for(self._edit_session, type, "") if domain is None else domain
        draft = Node(helper.make_node(type, [], [], domain=domain), scope)
        name = next(name for number in range(1, 10**9) if not self._index.nodes_named(name := f"{type}_{number}"))
        schema = self._schema(draft)
        self._index.names.release()
        for port in schema["outputs"]:
            port["suggestion"] = self._index.names.fresh(f"{name}_{port['name']}")
        known = operator_of(draft)
        summary = " ".join((known.schema.doc or "").strip().split("\n\n")[0].split())[:300] if known else ""
        custom = known is None and self._index.callee(draft) is None and domain == ""
        return {
            "graph": self._find.place(scope),
            "type": type,
            "domain": domain,
            "name": name,
            "summary": summary,
            "custom": custom,
            "schema": schema,
        }

    def graph(self, path: Path) -> Json:
        scope = scope_at(self._index, path)
        return {
            "graph": self._find.place(scope),
            "label": scope.label,
            "inputs": [self._tensor(value) for value in scope.inputs if scope.overridable or not value.is_weight],
            "outputs": list(map(self._tensor, scope.outputs)),
            "metadata": [plain([entry.key, entry.value]) for entry in self._doc.proto.metadata_props],
            "passes": list(passes().items()),
        }

    def doomed(self, graph: list[str], names: list[str], mode: str) -> Json:
        """Return the nodes that a deletion would take."""
        index = self._index
        return {"nodes": [position_of(index, node) for node in doomed_nodes(self._edit_session, names, mode, graph)]}
