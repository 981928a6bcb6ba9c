"""What every layer stands on: errors, sources, blobs, element types and atomic writes."""
