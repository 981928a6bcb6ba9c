"""What differs between the members of two bundles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from pzkm._core.blobs import digest
from pzkm._core.source import Source
from pzkm._diff.difference import Difference
from pzkm._format.bundle import BundleReader
from pzkm.converters.bundles.member_file import file_of
from pzkm.converters.bundles.paths import MemberSource
from pzkm.converters.bundles.summary import summary


def _sizes(bundle: BundleReader) -> dict[str, str]:
    """Data files are compared as their models' weights, since how those are stored makes no difference."""
    return {item["path"]: f"{item['bytes']:,} bytes" for item in summary(bundle)["members"] if item["kind"] != "data"}


def differences(
    one: BundleReader, other: BundleReader, diff_models: Callable[[Source, Source], list[Difference]]
) -> Iterator[Difference]:
    before, after = _sizes(one), _sizes(other)
    models = set(one.models).intersection(other.models)
    for path in sorted((before | after).keys() - models):
        old, new = before.get(path), after.get(path)
        if old is None or new is None:
            yield Difference("members", "added" if old is None else "removed", path, "", old, new)
        elif old != new:
            yield Difference("members", "changed", path, "size", old, new)
        else:
            old, new = (digest(file_of(bundle.member(path)), "sha256").hex() for bundle in (one, other))
            if old != new:
                yield Difference("members", "changed", path, "SHA-256", old, new)
    for path in sorted(models):
        for difference in diff_models(MemberSource(one, path), MemberSource(other, path)):
            yield replace(difference, member=path)
