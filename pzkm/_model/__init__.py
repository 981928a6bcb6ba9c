"""`pzkm.open`, and the read-only objects that it gives."""
