"""The PzkM file: header, tables, segments and compression."""
