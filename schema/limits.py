"""What a FlatBuffer may ask of its reader (docs/limits.md). The packer keeps within the same bounds."""

MAX_LENGTH = 2**31 - 1
# A subgraph takes four tables and three protobuf messages, so this admits all that protobuf can parse.
MAX_DEPTH = 140
# The size that a table counts for in an expansion, beside its strings and vectors.
TABLE_SIZE = 64
# Of a bundle.
MAX_MEMBERS = 100_000


def max_expanded(length: int) -> int:
    """Return how large a FlatBuffer may be once everything shared is written out in full."""
    return 32 * 2**20 + 64 * length


def least_length(expanded: int) -> int:
    """Return the length from which a FlatBuffer may expand to `expanded` bytes."""
    return -((max_expanded(0) - expanded) // (max_expanded(1) - max_expanded(0)))


def max_decoded(length: int) -> int:
    """Return how many bytes a reader may decode. More than `length` means that objects overlap."""
    return 2**16 + 2 * length
