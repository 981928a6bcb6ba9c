"""Reading inputs as people have them: arrays by name, .npz, .npy and text files, folders of those, and URLs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pzkm._core.errors import PzkmError, StrPath, errors_in_file, file_error, name_of, option, printable, warn
from pzkm._core.guard import protect
from pzkm._core.source import ModelLike
from pzkm._running import feeds
from pzkm._running.feeds import Inputs, InputSource, Values
from pzkm._running.omitted import completed
from pzkm._running.ports import Ports
from pzkm.converters.nearby import read_file
from pzkm.converters.weights import npz

if TYPE_CHECKING:
    from pzkm._running.tokenizing import Tokenizer


# A folder gives its files of the first of these kinds that it has.
_EXTENSIONS = (".npz", ".npy", ".txt")


class InputSet(NamedTuple):
    #: Its file, with the line if that is text.
    name: str | None
    read: Callable[[], Values]


def check_options(inputs: object, shapes: object, tokenizer: object) -> None:
    if inputs is not None and shapes:
        raise PzkmError("input shapes are for made-up inputs; give either the shapes or the inputs")
    if inputs is None and tokenizer is not None:
        raise PzkmError(f"{option('tokenizer')} is for a text file, given as {option('inputs')}")


def read(inputs: Inputs, ports: Ports, model: ModelLike | None, tokenizer: StrPath | None = None) -> list[InputSet]:
    """Return the sets, fitted to the ports when they are read. An error names the file."""
    say = cache(warn)

    def feeds_of(name: str | None, arrays: Callable[[], Mapping[str, Any]]) -> Values:
        with errors_in_file(name):
            return feeds.checked(completed(arrays(), ports, say), ports)

    @cache
    def text_reader() -> Tokenizer:
        from pzkm._running.tokenizing import Tokenizer

        return Tokenizer(tokenizer, model, ports)

    found: list[InputSet] = []
    for source in sources(inputs):
        if not isinstance(source, Mapping) and (name := name_of(source) or "").lower().endswith(".txt"):
            found += [InputSet(f"{name}:{line}", arrays) for line, arrays in text_reader().sets(source)]
        else:
            found.append(arrays_in(source))
    return [InputSet(each.name, partial(feeds_of, *each)) for each in found]


def arrays_in(source: InputSource) -> InputSet:
    """A local file is read each time, and any other once."""
    if isinstance(source, Mapping):
        return InputSet(None, partial(dict, source))
    name = name_of(source) or ""
    return InputSet(name, partial(npz.read, name, None if os.path.lexists(source) else read_file(source)))


def read_first(inputs: Inputs, ports: Ports, model: ModelLike | None, tokenizer: StrPath | None = None) -> Values:
    """Return the set for a command that takes only one."""
    first, *others = read(inputs, ports, model, tokenizer)
    if others:
        warn(f"of the {len(others) + 1:,} sets of inputs, only {printable(first.name or 'the first')} is used")
    return first.read()


def sources(inputs: Inputs) -> list[InputSource]:
    found: list[InputSource] = []
    for item in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, Mapping | str) else [inputs]:
        if not isinstance(item, Mapping | str | os.PathLike):
            kind = type(item if isinstance(inputs, list | tuple) else inputs).__name__
            raise PzkmError(f"expected the inputs as a dict of arrays by name, a file or a folder, not {kind}")
        found += _files_in(item) if not isinstance(item, Mapping) and os.path.isdir(item) else [item]
    if not found:
        raise PzkmError("the list of inputs is empty")
    for source in found:
        if not isinstance(source, Mapping):
            protect(source, "inputs")
    return found


def _files_in(folder: StrPath) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if name[0] != ".")
    except OSError as error:
        raise file_error(folder, error) from None
    for extension in _EXTENSIONS:
        if files := [os.path.join(folder, name) for name in names if name.lower().endswith(extension)]:
            return files
    raise file_error(folder, "the folder holds no .npz, .npy or .txt file")
