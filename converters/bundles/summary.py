"""What a bundle holds and what its members share, from its list of members alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from pzkm._format.bundle import BundleReader
from pzkm.schema import records


def summary(bundle: BundleReader) -> dict[str, Any]:
    """A data file's weights count as its model's. Shared sizes are those of the raw bytes."""
    table, members = bundle.root.segments, bundle.root.members
    data_files = {index for member in members for index in member.data_files if members[index].graph is None}
    holders: dict[records.Segment, list[str]] = defaultdict(list)
    for index, member in enumerate(members):
        held = [] if index in data_files else [member.rest] if member.graph is None else member.weights
        for segment in {table[i] for i in held if table[i].raw_length}:
            holders[segment].append(member.path or "")
    groups: Counter[tuple[str, ...]] = Counter()
    shared: Counter[str] = Counter()
    for segment, paths in holders.items():
        if len(paths) > 1:
            groups[tuple(paths)] += segment.raw_length
    for group, size in groups.items():
        shared.update(dict.fromkeys(group, size))
    return {
        "format": "bundle",
        "format_version": bundle.head.version,
        "file_bytes": bundle.source.size,
        "compressed": bundle.compressed,
        "unpacked_bytes": sum(member.length for member in members),
        "members": [
            {
                "path": member.path,
                "kind": "data" if index in data_files else records.ENUMS["MemberKind"][member.kind].lower(),
                "bytes": member.length,
                "shared_bytes": shared[member.path or ""],
            }
            for index, member in enumerate(members)
        ],
        "shared": [{"members": list(group), "bytes": size} for group, size in groups.most_common()],
    }
