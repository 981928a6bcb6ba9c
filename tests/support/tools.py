"""Running the command, and finding the programs that some tests need."""

import os
import shutil
import subprocess
import sys

import pytest

_INSTALL = {
    "chromium": "apt-get install chromium",
    "firefox": "apt-get install firefox-esr",
    "flatc": "micromamba install -c conda-forge flatbuffers=25.12.19",
    "node": "apt-get install nodejs npm",
}
# The first is Chromium without its windows, in which the tests take a third less time.
_BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
# A child inherits its parent's peak, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def missing(what, install):
    """Skip for want of something, unless everything is supposed to be installed."""
    (pytest.fail if os.environ.get("PZKM_REQUIRE_TOOLS") else pytest.skip)(f"needs {what}: {install}")


def need(program):
    names = {"chromium": _BROWSERS, "firefox": ["firefox-esr", "firefox"]}.get(program, [program])
    found = [path for name in [os.environ.get(program.upper()), *names] if name and (path := shutil.which(name))]
    return found[0] if found else missing(program, _INSTALL[program])


def command(*arguments):
    return [sys.executable, "-m", "pzkm", *map(str, arguments)]


def cli(*arguments, **options):
    options.setdefault("timeout", 300)
    return subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", **options)


def peak_mib(*arguments):
    """Run the command, which must succeed, and return its peak resident memory."""
    pytest.importorskip("resource")
    result = subprocess.run([sys.executable, "-c", _MEASURE, *command(*arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return float(result.stdout)
