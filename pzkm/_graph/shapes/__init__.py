"""The one authority on the types and shapes of a model's tensors."""

from pzkm._graph.shapes.info import TensorInfo, Term, Terms, Trust, numbers
from pzkm._graph.shapes.service import Shapes

__all__ = ["Shapes", "TensorInfo", "Term", "Terms", "Trust", "numbers"]
