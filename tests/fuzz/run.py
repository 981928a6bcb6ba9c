"""Fuzz one parser with atheris: `python tests/fuzz/run.py TARGET -max_total_time=300`."""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

with tempfile.TemporaryDirectory() as scratch, atheris.instrument_imports(include=["pzkm"]):
    import fuzz_targets

    folder, target = Path(scratch), fuzz_targets.TARGETS[sys.argv[1]]
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(fuzz_targets.seeds(target, folder)):
        (corpus / str(number)).write_bytes(seed)
        target(seed, folder)
    options = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=32768", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], str(corpus), *options], lambda data: target(data, folder))
    atheris.Fuzz()
