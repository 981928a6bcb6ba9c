"""Graph surgery that leaves the weights where they are: extract, split, edit and diff."""
