"""What the built-in passes stand on: a graph that is cheap to change, and facts about its tensors."""
