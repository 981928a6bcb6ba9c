"""What a comparison of two schemas cannot tell: the changes of an operator's form or meaning."""

from pzkm._graph.opset.adapters import arithmetic, axes, experimental, layers, resize, shaping  # noqa: F401
from pzkm._graph.opset.adapters.table import DOWN, UP

__all__ = ["DOWN", "UP"]
