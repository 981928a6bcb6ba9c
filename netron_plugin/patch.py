"""Adding the plugin to a copy of Netron: a source checkout, or the folder of its Python package."""

from __future__ import annotations

import json
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pzkm._core.atomic import Draft, writing
from pzkm._core.errors import StrPath, file_error, printable
from pzkm._format.header import IDENTIFIER
from pzkm.netron_plugin import assets


class _Insertion(NamedTuple):
    """`text` goes at the end of the one match of `anchor`. A leading line break takes the anchor's indent."""

    file: str
    purpose: str
    anchor: str
    text: str


# The plugin alone needs less of Netron than the overlay does.
_OLDEST = "9.2.1"
_BARE = [extension[1:] for extension in assets.EXTENSIONS]
_SOURCE = (
    _Insertion(
        "view.js",
        "the list of formats",
        r"this\.register\('\./message',.*\);",
        f"\nthis.register('./pzkm', {list(assets.EXTENSIONS)}, [], [/^[^]{{4}}{IDENTIFIER.decode()}/]);",
    ),
    # Two of Netron's signatures match anywhere near the start of a file, even inside a tensor's name.
    _Insertion(
        "view.js",
        "the check of signatures",
        r"await this\._openSignature\(context\)",
        f".catch((error) => /\\.({'|'.join(_BARE)})$/i.test(context.identifier) "
        "&& /GGML|encrypted/.test(error.message) ? null : Promise.reject(error))",
    ),
    _Insertion("base.js", "the list of extensions", r"'ptl', 't7',", "\n" + " ".join(f"'{e}'," for e in _BARE)),
)
_DESKTOP = _Insertion(
    "electron-builder.json",
    "the file associations",
    r'\{ "ext": "pth",.*\},',
    "".join(f'\n{{ "ext": "{extension}", "name": "PzkM Model" }},' for extension in _BARE),
)


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8", "surrogateescape")
    except OSError as error:
        raise file_error(path, error) from None


def _find_source(root: Path) -> Path:
    for folder in (root, root / "source", root / "netron"):
        if (folder / "view.js").is_file() and (folder / "index.html").is_file():
            return folder
    cause = "this is not a Netron checkout or package: it has no view.js and index.html"
    raise file_error(root, cause if root.exists() else "no such folder: it does not exist")


def _version(source: Path) -> str:
    version = assets.version_of(_read(source / "index.html"))
    # A checkout's page gets its version only when it is built.
    if version == "0.0.0":
        with suppress(OSError, ValueError, KeyError, TypeError):
            version = str(json.loads((source.resolve().parent / "package.json").read_bytes())["version"])
    return version


def _insert(path: Path, text: str, insertion: _Insertion) -> str:
    matches = list(re.finditer(rf"^([ \t]*){insertion.anchor}", text, re.MULTILINE))
    if len(matches) != 1:
        raise file_error(path, f"cannot find {insertion.purpose} in this Netron; nothing was changed")
    addition = insertion.text.replace("\n", ("\r\n" if "\r\n" in text else "\n") + matches[0][1])
    end = matches[0].end()
    return text if addition in text else text[:end] + addition + text[end:]


def patch_netron(checkout: StrPath) -> list[Path]:
    """Add the plugin, and return the files that changed: none on a second run, or on an error."""
    source = _find_source(Path(checkout))
    version = _version(source)
    if not assets.is_between(version, _OLDEST, assets.NEWEST):
        raise file_error(
            checkout,
            f"this is Netron version {printable(version)}, and pzkm recognises {_OLDEST} to "
            f"{assets.NEWEST}; nothing was changed (`pzkm netron plugin` writes the files to add by hand)",
        )
    texts = {source / path.name: _read(path) for path in assets.plugin_files()}
    insertions = [(source / insertion.file, insertion) for insertion in _SOURCE]
    desktop = source.resolve().parent / "publish" / _DESKTOP.file
    if source.resolve().name == "source" and desktop.is_file():
        insertions.append((desktop, _DESKTOP))
    for path, insertion in insertions:
        texts[path] = _insert(path, texts.get(path) or _read(path), insertion)
    changed = [path for path, text in texts.items() if not path.exists() or _read(path) != text]
    with ExitStack() as stack:
        drafts = [stack.enter_context(Draft(path)) for path in changed]
        for draft, path in zip(drafts, changed, strict=True):
            with writing(path):
                draft.file.write(texts[path].encode("utf-8", "surrogateescape"))
            draft.finish()
        for draft in drafts:
            draft.publish()
    return changed
