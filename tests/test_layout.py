"""The checkout and the wheel hold the same packages."""

import tomllib
from pathlib import Path

from pzkm._core import elements
from pzkm.schema.records import DataType

ROOT = Path(__file__).parent.parent
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_folder_is_a_listed_package():
    found = set()
    for package, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            parts = path.relative_to(ROOT / folder).parts[:-1]
            if path.is_file() and "__pycache__" not in parts:
                found.add(".".join((package, *parts)))
    assert found == set(SETUPTOOLS["packages"])


def test_the_checkout_links_each_mapped_folder_into_the_package():
    for package, folder in SETUPTOOLS["package-dir"].items():
        assert ROOT.joinpath(*package.split(".")).resolve() == (ROOT / folder).resolve()


def test_element_codes_are_the_schemas():
    names = {code: name for name, code in vars(DataType).items() if name.isupper()}
    assert set(elements.BY_PZKM) == set(names) - {DataType.UNDEFINED}
    for element in elements.ALL:
        plain = element.name.upper().replace("_", "").replace("BFLOAT", "BF").replace("FLOAT", "FP")
        assert plain.startswith(names[element.pzkm])
