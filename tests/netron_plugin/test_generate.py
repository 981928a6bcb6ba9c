import tomllib

from models import ROOT
from tools import need

from pzkm.netron_plugin import assets


def test_the_generated_modules_are_current(tmp_path):
    need("flatc")
    from pzkm.netron_plugin.generate import generate

    generate(tmp_path)
    fresh = {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()}
    assert fresh.keys() == {"pzkm.js", "pzkm-schema.js", "pzkm-scopes.js", "pzkm-traits.js"}
    for name, text in fresh.items():
        assert text.startswith("// Generated")
        assert (assets.STATIC / name).read_text("utf-8") == text, "run `make generate`"


def test_the_supported_netron_versions_are_those_of_the_package():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    assert f"netron>={assets.OLDEST},<={assets.NEWEST}" in dependencies
