"""Locks between processes, and scratch folders that a later run removes if their process was killed."""

from __future__ import annotations

import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

_SCRATCH = re.compile(r"\.pzkm-[0-9a-f]{16}\.scratch")

if sys.platform == "win32":

    def _acquire(path: str, wait: bool) -> int:
        while True:
            try:  # the system deletes the file when its process ends, however it ends
                return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            except FileExistsError:
                if not wait:
                    raise
            time.sleep(0.02)

else:
    import fcntl

    def _acquire(path: str, wait: bool) -> int:
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError:
                if wait:  # the file system has no locks, which should not stop all writing
                    return descriptor
                os.close(descriptor)
                raise
            # The last holder removes the file, and a lock on a removed file excludes nobody.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    return descriptor
            os.close(descriptor)


@contextmanager
def _holding(path: str, *, wait: bool = True) -> Iterator[None]:
    descriptor = _acquire(path, wait)
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(descriptor)


def publishing(path: str) -> AbstractContextManager[None]:
    """Keep other pzkm processes from publishing `path`, and the files that go with it, during the block."""
    folder, name = os.path.split(path)
    return _holding(os.path.join(folder, f".pzkm-{zlib.crc32(os.fsencode(name.casefold())):08x}.lock"))


@contextmanager
def scratch_folder(parent: str) -> Iterator[str]:
    """Yield a private hidden folder in `parent`, and remove it afterwards, along with any that were abandoned."""
    import shutil

    with suppress(OSError):
        for name in filter(_SCRATCH.fullmatch, os.listdir(parent)):
            abandoned = os.path.join(parent, name)
            with suppress(OSError), _holding(f"{abandoned}.lock", wait=False):
                shutil.rmtree(abandoned)
    folder = os.path.join(parent, f".pzkm-{os.urandom(8).hex()}.scratch")
    with _holding(f"{folder}.lock"):
        try:
            os.mkdir(folder, 0o700)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
