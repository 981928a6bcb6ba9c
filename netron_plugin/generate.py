"""Render the plugin's JavaScript from its templates: `python -m pzkm.netron_plugin.generate [OUT_DIR]`."""

from __future__ import annotations

import sys
from pathlib import Path

import jinja2

from pzkm._core import elements, traits
from pzkm._format import attributes2021, codecs, header
from pzkm._graph import modules
from pzkm.netron_plugin.assets import EXTENSIONS, STATIC, TEMPLATES
from pzkm.schema import limits
from pzkm.schema.reflect import load_schema


def generate(folder: Path = STATIC) -> None:
    """Write one module into `folder` for each JavaScript template. Needs the pinned flatc."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    facts = {
        "schema": load_schema(),
        "attributes2021": attributes2021,
        "codecs": codecs,
        "elements": elements.BY_PZKM,
        "extensions": EXTENSIONS,
        "header": header,
        "limits": limits,
        "modules": modules,
        "traits": traits,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for template in TEMPLATES.glob("*.js.j2"):
        text = environment.get_template(template.name).render(facts, template=template.name)
        (folder / template.stem).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    generate(*map(Path, sys.argv[1:2]))
