"""The PzkM schema, the code generated from it, and the generator."""
