"""Results to draw over a model: what differs from another, or a report of profile, compare or quantize."""
