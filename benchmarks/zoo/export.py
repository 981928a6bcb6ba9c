"""Exporting a function of a PyTorch model."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


class _Wrapper(torch.nn.Module):
    """Holds the layers under their own names, so that the nodes and weights are named as in the checkpoint."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        for name, child in model.named_children():
            self.add_module(name, child)
        self._function = function

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self._function(*inputs)


def export(
    path: Path,
    model: torch.nn.Module,
    function: Callable[..., Any],
    inputs: dict[str, torch.Tensor],
    outputs: list[str],
    symbols: dict[str, dict[int, str]] | None = None,
) -> None:
    """Trace `function` on the sample `inputs`. `symbols` names the axes of inputs and outputs that may vary."""
    torch.onnx.export(
        _Wrapper(model, function).eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=symbols,
        opset_version=17,
        dynamo=False,
    )
