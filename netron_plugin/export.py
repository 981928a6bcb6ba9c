"""Writing the viewer out: as a static site, or as the plugin alone."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pzkm._core.atomic import check_local, replacing, writing
from pzkm._core.blobs import Span, digest
from pzkm._core.errors import PzkmError, StrPath, file_error, warn
from pzkm._core.guard import guarded
from pzkm._core.source import FileSource, ModelLike, Source
from pzkm._format import bundle_writer
from pzkm.converters.bundles.paths import MemberSource, as_bundle, holds_bundle, model_in, open_file
from pzkm.converters.formats import is_read_from, read_source
from pzkm.converters.sniff import source_format
from pzkm.netron_plugin import assets

if TYPE_CHECKING:
    from pzkm.netron_plugin.results.sources import Report

_MODEL_RECORD = "overlay/model.sha256"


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


def _fingerprint(path: Path) -> bytes:
    with closing(FileSource(path)) as source:
        return digest(Span(source, 0, source.size), "sha256").hex().encode()


def _is_from_a_build(root: Path) -> bool:
    """Whether the folder's model is, byte for byte, the one that a build wrote."""
    record = root / _MODEL_RECORD
    return record.is_file() and record.read_bytes() == _fingerprint(root / assets.MODEL_URL)


def _add_model(model: ModelLike, root: Path, *, lowered: bool) -> None:
    path = root / assets.MODEL_URL
    with closing(open_file(model)) as source:
        if is_read_from([source], path) and source_format(source) == "pzkm" and not isinstance(source, MemberSource):
            return
        if path.exists() and not _is_from_a_build(root):
            raise file_error(path, "this file would be overwritten; delete it, or choose another folder")
        if not lowered and (bundle := as_bundle(source)):
            bundle_writer.write(list(bundle.members()), path, compress=bundle.compressed)
        else:
            _save_model(model_in(source), path, lowered=lowered)
    _write(root / _MODEL_RECORD, _fingerprint(path))


def _save_model(source: Source, path: Path, *, lowered: bool) -> None:
    # What is at `path` is an earlier build's, so it may go even if it is a bundle.
    with read_source(source) as opened, guarded(path, force=holds_bundle(path)):
        opened.check_not_own_data(path)
        # A 2021 file keeps its own layers, which saving would lower to ONNX's. It has no checksums to check.
        if opened.format == "pzkm" and opened.contents().is_2021 and not lowered:
            with replacing(path) as file:
                file.writelines(source.chunks(0, source.size))
        else:
            opened.save(path, compress=opened.compressed)


def _results(model: ModelLike | None, diff: ModelLike | None, report: Report | None) -> bytes | None:
    if diff is None and report is None:
        return None
    if model is None:
        raise PzkmError("there is nothing to show the results on: name a model")
    from pzkm.netron_plugin.results.sources import results_json

    return results_json(model, diff, report)


def build_site(
    folder: StrPath, model: ModelLike | None = None, *, diff: ModelLike | None = None, report: Report | None = None
) -> None:
    """Write Netron with the overlay into `folder`, with `model` as the one that it opens.

    `diff` and `report` are those of `pzkm.view`. An earlier build is replaced.
    No other file is: a clash is an error, and nothing is written.
    """
    check_local(folder)
    root = Path(folder)
    # Netron's package declares the MIT licence but does not carry its text.
    files = {**assets.site_files(), "LICENSE": assets.TEMPLATES / "site-license.txt"}
    results = _results(model, diff, report)
    page = assets.page(assets.page_title(model, diff), results=results is not None)
    model_path = root / assets.MODEL_URL
    if not (root / "overlay" / "overlay.css").is_file():
        for name in ["index.html", *files]:
            if (root / name).exists():
                raise file_error(root / name, "this file would be overwritten; choose a new or empty folder")
    elif model is None and model_path.exists():
        warn(f"{model_path} is left from an earlier build; delete it unless you mean to publish it")
    with _made(root):
        if model is not None:
            _add_model(model if diff is None else diff, root, lowered=results is not None)
        # The overlay goes first, since it marks the folder as a build, and the page last.
        for name in sorted(files, key=lambda name: name != "overlay/overlay.css"):
            _write(root / name, files[name].read_bytes())
        if results is None:
            with writing(root / assets.RESULTS_URL):
                (root / assets.RESULTS_URL).unlink(missing_ok=True)
        else:
            _write(root / assets.RESULTS_URL, results)
        _write(root / "index.html", page.encode())
