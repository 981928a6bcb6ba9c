"""What the built-in passes stand on: what a rewrite may touch, and the loop that runs rewrites."""
