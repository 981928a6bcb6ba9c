"""The files of the viewer: the installed Netron's, and ours, which are laid over them."""

from __future__ import annotations

import html
import importlib.util
import os
import re
from pathlib import Path

from pzkm._core.errors import PzkmError, file_error, name_of, printable, warn

STATIC = Path(__file__).with_name("static")
TEMPLATES = Path(__file__).with_name("templates")
EXTENSIONS = (".pzkm", ".pmodelmeta")
MODEL_URL = "model.pzkm"
RESULTS_URL = "overlay/results.json"

# The range that pyproject.toml allows.
OLDEST, NEWEST = "9.3.0", "9.3.8"
_REMEDY = f'run `pip install "netron>={OLDEST},<={NEWEST}"`'

# Browsers refuse a module of another type, and Python's own table follows the Windows registry.
MEDIA_TYPES = {
    ".js": "text/javascript",
    ".json": "application/json",
    ".css": "text/css",
    ".png": "image/png",
    ".ico": "image/x-icon",
}

# No request may leave the page's own server. Netron styles its elements inline.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob: data:; "
    "connect-src 'self' blob: data:; frame-src 'none'; object-src 'none'; base-uri 'none'; form-action 'none'"
)
_POLICY_TAG = re.compile(r'<meta http-equiv="Content-Security-Policy"[^>]*>')
_VERSION_TAG = re.compile(r'<meta name="version" content="([^"]*)">')


def is_between(version: str, oldest: str, newest: str) -> bool:
    if not re.fullmatch(r"(\d{1,9}\.){2}\d{1,9}", version):
        return False
    low, found, high = ([int(part) for part in text.split(".")] for text in (oldest, version, newest))
    return low <= found <= high


def version_of(page: str) -> str:
    """Return the version that Netron's index.html declares."""
    match = _VERSION_TAG.search(page)
    return match[1] if match else "unknown"


def netron_folder() -> Path:
    # Importing netron would start its own server's machinery, which is not needed.
    spec = importlib.util.find_spec("netron")
    if spec is None or spec.origin is None:
        raise PzkmError(f"the viewer needs Netron; {_REMEDY}")
    return Path(spec.origin).parent


def plugin_files() -> list[Path]:
    """Return the modules that any Netron needs to read PzkM."""
    return sorted(STATIC.glob("pzkm*.js"))


def _our_files(editor: bool) -> dict[str, Path]:
    paths = [*plugin_files(), *sorted(STATIC.glob("overlay/*")), *(STATIC.glob("editor/**/*") if editor else ())]
    return {path.relative_to(STATIC).as_posix(): path for path in paths}


def site_files(*, editor: bool = False) -> dict[str, Path]:
    """Return every file of the viewer but its page, by relative URL."""
    files = {path.name: path for path in netron_folder().iterdir()}
    files.update(_our_files(editor))
    return {url: path for url, path in files.items() if path.suffix in MEDIA_TYPES}


def title_of(file: object) -> str:
    """Return what the page calls a model or a report."""
    return printable(os.path.basename(name_of(file) or "model"))


def page_title(model: object, diff: object = None) -> str | None:
    """Return the name of the model, or of the two that are compared; None for the file picker."""
    return " \u2192 ".join(title_of(item) for item in (model, diff) if item is not None) or None


def page(model_name: str | None, *, editor: bool = False, results: bool = False) -> str:
    """Return Netron's page with the overlay added. Given a name, it opens `MODEL_URL` under that title."""
    path = netron_folder() / "index.html"
    text = path.read_text(encoding="utf-8")
    policy = _POLICY_TAG.search(text)
    if not policy or "</head>" not in text:
        hook = "</head>" if policy else "Content-Security-Policy"
        raise file_error(path, f"pzkm cannot use this version of Netron: its page has no {hook}; {_REMEDY}")
    if not is_between(version_of(text), OLDEST, NEWEST):
        warn(f"pzkm is not tested with Netron {printable(version_of(text))}; if the viewer fails, {_REMEDY}")
    tags = [f'<link rel="stylesheet" href="overlay/{name}.css">' for name in ("overlay", "drawing", "results")]
    tags.append('<script type="module" src="overlay/main.js"></script>')
    # Left to itself, the browser would find these one level of imports, and one round trip, at a time.
    tags += [f'<link rel="modulepreload" href="{url}">' for url in _our_files(editor) if url.endswith(".js")]
    if model_name is not None:
        tags.append(f'<meta name="pzkm-model" content="{MODEL_URL}">')
        tags.append(f'<meta name="pzkm-name" content="{html.escape(printable(model_name))}">')
    if results:
        tags.append(f'<meta name="pzkm-results" content="{RESULTS_URL}">')
    if editor:
        tags += [
            '<meta name="pzkm-editor" content="on">',
            '<script type="module" src="editor/editor.js"></script>',
        ]
    text = text.replace(policy[0], f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">')
    return text.replace("</head>", "\n".join([*tags, "</head>"]), 1)
