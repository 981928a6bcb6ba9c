"""The signatures of ONNX Runtime's own operators, from a table, so that the runtime need not be installed.

`python -m pzkm._graph.runtime_schemas` writes the table from the installed runtime.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from onnx import defs

TABLE = Path(__file__).with_suffix(".json")
_Option = defs.OpSchema.FormalParameterOption
#: What follows the name of a port in the table.
_MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}
_MIXED = "+"  # after a variadic port whose tensors may differ in type


@cache
def _table() -> dict[str, Any]:
    return dict(json.loads(TABLE.read_bytes())["domains"])


def runtime_names(domain: str) -> list[str]:
    return list(_table().get(domain, ()))


def runtime_schema(op_type: str, domain: str) -> defs.OpSchema | None:
    entry = _table().get(domain, {}).get(op_type)
    if entry is None:
        return None

    def port(text: str) -> defs.OpSchema.FormalParameter:
        marked, _, kind = text.partition(":")
        option = _Option.Optional if "?" in marked else _Option.Variadic if "*" in marked else _Option.Single
        name, same = marked.rstrip("?*+"), _MIXED not in marked
        return defs.OpSchema.FormalParameter(name, kind, param_option=option, is_homogeneous=same)

    return defs.OpSchema(
        op_type,
        domain,
        1,
        "An operator of ONNX Runtime.",
        inputs=list(map(port, entry["inputs"])),
        outputs=list(map(port, entry["outputs"])),
        type_constraints=[(name, kinds.split(), "") for name, kinds in entry["types"].items()],
        attributes=[
            defs.OpSchema.Attribute(name.rstrip("?"), getattr(defs.OpSchema.AttrType, kind), required="?" not in name)
            for name, kind in entry["attributes"].items()
        ],
    )


def _entry(schema: Any) -> dict[str, Any]:
    def port(formal: Any) -> str:
        mark = _MARKS[formal.option.name]
        return f"{formal.name}{mark}{_MIXED * (mark == '*' and not formal.isHomogeneous)}:{formal.typeStr}"

    attributes = sorted(schema.attributes.items())
    return {
        "inputs": list(map(port, schema.inputs)),
        "outputs": list(map(port, schema.outputs)),
        "attributes": {name if formal.required else f"{name}?": formal.type.name for name, formal in attributes},
        "types": {each.type_param_str: " ".join(each.allowed_type_strs) for each in schema.type_constraints},
    }


def generate() -> None:
    import onnxruntime
    from onnxruntime.capi import _pybind_state

    standard = {(schema.domain, schema.name, schema.since_version) for schema in defs.get_all_schemas_with_history()}
    rows: dict[str, list[str]] = {"": [], "com.microsoft": []}
    for schema in _pybind_state.get_all_operator_schema():
        if schema.domain in rows and schema.since_version == 1 and (schema.domain, schema.name, 1) not in standard:
            rows[schema.domain].append(f'"{schema.name}": {json.dumps(_entry(schema))}')
    domains = ",\n".join(f'"{domain}": {{\n' + ",\n".join(sorted(found)) + "\n}" for domain, found in rows.items())
    origin = f"by pzkm._graph.runtime_schemas, from ONNX Runtime {onnxruntime.__version__}"
    TABLE.write_text(f'{{"generated": "{origin}", "domains": {{\n{domains}\n}}}}\n')


if __name__ == "__main__":
    generate()
