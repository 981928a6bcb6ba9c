"""JSON dumps."""
