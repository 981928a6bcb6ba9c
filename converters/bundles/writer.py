"""Writing a bundle from a folder, or with one member added or replaced."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from pzkm._core.atomic import check_local, writing
from pzkm._core.errors import StrPath, errors_in_file, file_error, listed, quoted, warn_of_file
from pzkm._core.guard import refuse
from pzkm._core.links import entry
from pzkm._core.locks import publishing, scratch_folder
from pzkm._core.source import FileSource
from pzkm._format import bundle_writer
from pzkm._format.bundle import BundleReader, Member
from pzkm._format.member_paths import check_paths
from pzkm.converters.bundles.folder import EXCLUDED, HIDDEN, Folder, LeftOut
from pzkm.converters.bundles.importer import FolderImporter
from pzkm.converters.bundles.paths import holds_bundle
from pzkm.converters.onnx.link import renewing


def write(members: Sequence[Member], dst: StrPath, *, compress: bool) -> None:
    with renewing(dst, compress=compress) as path:
        bundle_writer.write(members, path, compress=compress)


def _leave_out_target(folder: Folder, dst: StrPath) -> list[str]:
    """Take `dst` out of the folder's files, if it is among them, and return its names there."""
    if not os.path.exists(dst):
        return []
    status = os.stat(dst)
    alike = [file for file in folder.files.values() if file.stamp.file == (status.st_dev, status.st_ino)]
    names = [file.name for file in alike if entry(dst) in (entry(file.path), os.path.realpath(file.path))]
    if names and not holds_bundle(dst):
        refuse(dst, "it is one of the files to pack, and no earlier bundle")
        return []
    for name in names:
        del folder.files[name]
    return names


def pack(path: StrPath, dst: StrPath, exclude: Sequence[str], *, compress: bool) -> list[LeftOut]:
    """Write the folder at `path` as a bundle, and return what was left out."""
    with closing(Folder(path, exclude)) as folder:
        own_names = _leave_out_target(folder, dst)
        if not folder.files:
            raise file_error(path, "there is no file to pack" + (": all are left out" if folder.left_out else ""))
        with errors_in_file(path):
            check_paths(folder.files)
        members = FolderImporter(folder).members()
        if links := [name for name, file in folder.files.items() if set(own_names).intersection(file.neighbours)]:
            cause = f"it holds the weights of {listed(links)}"
            raise file_error(dst, f"refusing to replace it: {cause}; choose another name")
        write(members, dst, compress=compress)
    for pattern in sorted(folder.unused_patterns):
        warn_of_file(path, f"nothing matches {quoted(pattern)}, which was to be excluded")
    if unasked := [item.path for item in folder.left_out if item.reason not in (HIDDEN, EXCLUDED)]:
        warn_of_file(path, f"links or special files are left out: {listed(unasked)}")
    return folder.left_out


def _open_existing(path: str, stack: ExitStack) -> BundleReader | None:
    if not os.path.exists(path):
        return None
    if (bundle := BundleReader.of(stack.enter_context(closing(FileSource(path))))) is None:
        raise file_error(path, "this is neither a folder nor a bundle, so nothing can be added to it")
    return bundle


def check_member(path: str, name: str) -> None:
    """Refuse now a member that the bundle at `path`, which may not exist yet, could not take."""
    check_local(path)
    with ExitStack() as stack, errors_in_file(path):
        bundle = _open_existing(path, stack)
        check_paths({name, *(bundle.records if bundle else ())})


def _merged(old: Sequence[Member], new: Sequence[Member], path: str) -> list[Member]:
    """Return the members after `new` ones have come. A replaced model takes its own data files with it."""
    names = {member.path for member in new}
    kept = [member for member in old if member.path not in names]
    for member in kept:
        for name in names.intersection(member.data_files):
            raise file_error(path, f"refusing to replace {quoted(name)}: it holds the weights of {quoted(member.path)}")
    unused = {name for member in old if member.path in names for name in member.data_files}
    unused -= {name for member in kept for name in member.data_files}
    return [member for member in kept if member.path not in unused or member.graph is not None] + list(new)


@contextmanager
def adding(path: str, name: str, *, compress: bool) -> Iterator[str]:
    """Yield where to write a file that then becomes the member `name`, along with any data file beside it.

    A bundle that is compressed stays so.
    """
    with writing(path), scratch_folder(os.path.dirname(path) or ".") as scratch, ExitStack() as stack:
        file = os.path.join(scratch, *name.split("/"))
        os.makedirs(os.path.dirname(file), exist_ok=True)
        yield file
        new = FolderImporter(stack.enter_context(closing(Folder(scratch)))).members()
        # Without the lock, of two commands that add a member each, one would undo the other.
        stack.enter_context(publishing(f"{path}.members"))
        bundle = _open_existing(path, stack)
        members = _merged(list(bundle.members()) if bundle else [], new, path)
        write(members, path, compress=compress or bool(bundle and bundle.compressed))
