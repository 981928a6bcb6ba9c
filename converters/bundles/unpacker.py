"""From a bundle back to a folder: of its files, or of its small files and a link for each model."""

from __future__ import annotations

import os
import posixpath
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial

from pzkm._core import progress
from pzkm._core.blobs import Blob, Span, in_memory
from pzkm._core.copying import write_blobs
from pzkm._core.errors import SourceChangedError, StrPath, errors_in_file, file_error, listed, quoted, warn_of_file
from pzkm._core.source import FileSource
from pzkm._format import bundle_writer
from pzkm._format.bundle import BundleReader
from pzkm._format.member_paths import check_paths
from pzkm.converters.bundles.member_file import file_of
from pzkm.converters.bundles.paths import open_bundle
from pzkm.converters.bundles.target import Target
from pzkm.converters.onnx import link


class _WholeFile(Span):
    """The bundle itself, which gets a hard link rather than a copy where the file system allows."""

    source: FileSource

    def __init__(self, source: FileSource) -> None:
        super().__init__(source, 0, source.size)

    def link(self, path: str) -> bool:
        with suppress(OSError):
            os.link(os.path.realpath(self.source.absolute_path), path)
            if self.source.changed_file():
                raise SourceChangedError(self.source.path)
            return True
        return False


def _link_name(path: str, bundle: BundleReader) -> str:
    stem, ending = posixpath.splitext(path)
    if ending.lower() == ".onnx":
        return path
    return f"{path if f'{stem}.onnx' in bundle.records else stem}.onnx"


def _with_links(bundle: BundleReader, own_name: str, is_in_place: bool) -> dict[str, Blob]:
    """Return the files of a local, uncompressed bundle, with a link in place of each model and its data files.

    Runtimes look for weights only in or below a link's folder, so the bundle is put there unless it is already.
    """
    assert isinstance(bundle.source, FileSource)
    members = list(bundle.members())
    models = [member for member in members if member.graph is not None]
    if whole := [path for path in bundle.models if bundle.records[path].graph is None]:
        warn_of_file(bundle.source, f"compressed and 2021 models get no link: {listed(whole)}")
    linked = {name for model in models for name in (model.path, *model.data_files)}
    files = [(member.path, file_of(member)) for member in members if member.path not in linked]
    homes = [own_name] if is_in_place else []
    for model in sorted(models, key=lambda model: -model.path.count("/")):
        prefix = model.path[: model.path.rfind("/") + 1]
        home = next((home for home in homes if home.startswith(prefix)), None)
        if home is None:
            homes.append(home := prefix + posixpath.basename(own_name))
            files.append((home, _WholeFile(bundle.source)))
        with errors_in_file(bundle.name_of(model.path)):
            data = link.serialized(bundle.contents(model.path), bundle.source, home.removeprefix(prefix), model.path)
        files.append((_link_name(model.path, bundle), in_memory(data)))
    with errors_in_file(bundle.source):
        check_paths([name for name, _ in files])
    return dict(files)


def _stage(files: Mapping[str, Blob], bundle: BundleReader, scratch: str) -> None:
    for folder in {posixpath.dirname(name) for name in files}:
        os.makedirs(os.path.join(scratch, folder), exist_ok=True)
    paths = {name: os.path.join(scratch, name) for name in files}
    copied = {
        name: blob for name, blob in files.items() if not (isinstance(blob, _WholeFile) and blob.link(paths[name]))
    }
    size, free = sum(blob.size for blob in copied.values()), shutil.disk_usage(scratch).free
    if size > free:
        raise file_error(os.path.dirname(scratch), f"the files take {size:,} bytes, and the disk has {free:,} free")
    with progress.task("Writing", size) as advance:
        for name, blob in copied.items():
            mode = 0o777 if name in bundle.records and bundle.records[name].executable else 0o666
            with open(paths[name], "xb", 2**16, opener=partial(os.open, mode=mode)) as file:
                write_blobs(file, [blob], advance)


def unpack(bundle: BundleReader, folder: StrPath, *, links: bool) -> list[str]:
    """Write the bundle's files, and return their names, those that were there already included."""
    target = Target(folder)
    own_name = target.name_of(bundle.source)
    with target.staging() as scratch, ExitStack() as stack:
        if links:
            linkable = bundle
            if bundle.compressed or not isinstance(bundle.source, FileSource):
                bundle_writer.write(list(bundle.members()), plain := os.path.join(scratch, ".plain"))
                stack.callback(os.unlink, plain)
                linkable = stack.enter_context(closing(open_bundle(plain)))
            name = os.path.basename(bundle.source.path or "").lstrip(".") or "bundle.pzkm"
            in_place = own_name if linkable is bundle else None
            files = _with_links(linkable, in_place or name, in_place is not None)
        else:
            files = {member.path: file_of(member) for member in bundle.members()}
        if own_name in files:
            raise file_error(bundle.source, f"{quoted(own_name)} would be written over it; choose another folder")
        _stage(target.missing(files), bundle, scratch)
    return sorted(files)
