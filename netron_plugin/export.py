"""Writing the viewer out: as a static site, or as the plugin alone."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pzkm._core.atomic import replacing, writing
from pzkm._core.errors import StrPath, file_error, warn
from pzkm.converters.formats import open_any
from pzkm.netron_plugin import assets


def _write(path: Path, content: bytes) -> None:
    with writing(path):
        path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        file.write(content)


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Make `folder`, and remove it again if the block fails before it has written anything."""
    if folder.exists() and not folder.is_dir():
        raise file_error(folder, "cannot write here: it is a file, not a folder")
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in new:
                path.rmdir()
        raise


def write_plugin(folder: StrPath) -> list[Path]:
    """Write the plugin's modules, whose entry point is pzkm.js, and return their paths."""
    paths = {Path(folder, source.name): source for source in assets.plugin_files()}
    with _made(Path(folder)):
        for path, source in paths.items():
            _write(path, source.read_bytes())
    return list(paths)


def _add_model(model: StrPath, path: Path) -> None:
    with open_any(model) as opened:
        # A 2021 file keeps its own layers, which saving would lower to ONNX's. It has no checksums to check.
        if opened.format == "pzkm" and opened.contents().is_2021:
            with open(model, "rb") as source, replacing(path) as file:
                shutil.copyfileobj(source, file)
        else:
            opened.save(path, compress=opened.compressed)


def build_site(folder: StrPath, model: StrPath | None = None) -> None:
    """Write Netron with the overlay into `folder`, with `model` as the one that it opens.

    An earlier build is replaced. No other file is: a clash is an error, and nothing is written.
    """
    root = Path(folder)
    # Netron's package declares the MIT licence but does not carry its text.
    files = {**assets.site_files(), "LICENSE": assets.TEMPLATES / "site-license.txt"}
    page = assets.page(None if model is None else Path(model).name)
    model_path = root / assets.MODEL_URL
    if not (root / "overlay" / "overlay.css").is_file():
        foreign_model = model is not None and model_path.resolve() != Path(model).resolve()
        for name in ["index.html", *files, *([assets.MODEL_URL] if foreign_model else [])]:
            if (root / name).exists():
                raise file_error(root / name, "this file would be overwritten; choose a new or empty folder")
    elif model is None and model_path.exists():
        warn(f"{model_path} is left from an earlier build; delete it unless you mean to publish it")
    with _made(root):
        if model is not None:
            _add_model(model, model_path)
        # The overlay goes first, since it marks the folder as a build, and the page last.
        for name in sorted(files, key=lambda name: name != "overlay/overlay.css"):
            _write(root / name, files[name].read_bytes())
        _write(root / "index.html", page.encode())
