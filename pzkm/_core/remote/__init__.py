"""Models at URLs, read by ranges through fsspec."""
