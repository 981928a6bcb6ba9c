"""Completing a set of inputs: naming a lone array, dropping a tokenizer's extras and filling in the rest."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pzkm._core.arrays import Array
from pzkm._core.errors import PzkmError, listed, plural
from pzkm._running import feeds
from pzkm._running.feeds import Values
from pzkm._running.ports import Port, Ports, is_cache
from pzkm.converters.weights.npz import UNNAMED

_TOKENIZER_EXTRAS = frozenset(
    {"attention_mask", "token_type_ids", "position_ids", "special_tokens_mask", "offset_mapping", "length"}
    | {"overflow_to_sample_mapping", "overflowing_tokens", "num_truncated_tokens", "labels"}
)
_CACHE_SWITCH = "use_cache_branch"


def _kind(port: Port) -> str | None:
    """Return which of the inputs that go with token ids it is, if any."""
    name = port.name.lower()
    if name == _CACHE_SWITCH:
        return "switch"
    if is_cache(name) and len(port.shape) > 2:
        return "cache"
    if len(port.shape) not in (0, 2) or port.element is None:
        return None
    kinds = {"encoder.*mask": "encoder mask", "mask": "mask", "position": "positions", "token_type|segment": "types"}
    return next((kind for pattern, kind in kinds.items() if re.search(pattern, name)), None)


def main_inputs(ports: Ports) -> list[Port]:
    """Return the inputs that cannot be filled in."""
    return [port for port in ports.required if _kind(port) is None] or ports.required


def is_token_ids(port: Port) -> bool:
    return (port.element or "").startswith(("int32", "int64")) and len(port.shape) <= 2 and _kind(port) is None


def token_types(ports: Ports) -> Port | None:
    return next((port for port in ports.required if _kind(port) == "types"), None)


def padding_mask(ports: Ports) -> Port | None:
    return next((port for port in ports.required if _kind(port) == "mask"), None)


def completed(arrays: Mapping[str, Any], ports: Ports, say: Callable[[str], object]) -> Mapping[str, Any]:
    """Return the arrays with what is certain added and what is needless dropped. `say` is told of both."""
    inputs, main = ports.inputs, main_inputs(ports)
    if list(arrays) == [UNNAMED] and UNNAMED not in inputs:
        if len(main) != 1:
            names = listed(port.name for port in main)
            raise PzkmError(f"its array has no name, and the model takes {names}; save them by name with numpy.savez")
        arrays = {main[0].name: arrays[UNNAMED]}
    ids = [port for port in main if is_token_ids(port) and port.name in arrays]
    if not ids:
        return arrays
    missing = [port for port in ports.required if port.name not in arrays]
    # One may be a missing input under another name, which the check of the feeds points out.
    is_misnamed = any(
        _kind(port) in ("mask", "types", "positions") and port.name not in _TOKENIZER_EXTRAS for port in missing
    )
    extras = [name for name in arrays if name in _TOKENIZER_EXTRAS and name not in inputs and not is_misnamed]
    if extras:
        say(f"the model does not take {listed(extras)}, so that is left out")
    given = {name: value for name, value in arrays.items() if name not in extras}
    if not missing or not given.keys() <= inputs.keys():
        return given
    given = feeds.fitted(given, ports)
    tokens = given[next((port for port in ids if "input_ids" in port.name), ids[0]).name]
    filled = _filled(given, tokens, ports) if tokens.ndim == 2 else {}
    if filled:
        caches = sum(_kind(inputs[name]) == "cache" for name in filled)
        named = [name for name in filled if _kind(inputs[name]) != "cache"]
        parts = [
            *([listed(named)] if named else []),
            *([plural(caches, "empty cache")] if caches else []),
        ]
        say(f"the inputs were filled in with {' and '.join(parts)}")
    return given | filled


def _filled(given: Values, ids: Array, ports: Ports) -> Values:
    batch, length = ids.shape
    caches = [port for port in ports.required if _kind(port) == "cache"]
    has_switch = _CACHE_SWITCH in ports.inputs
    filled: Values = {}
    if not any(port.name in given for port in caches):
        # Without a switch, a decoder reads the encoder's keys from its cache alone.
        shapes = {p.name: _empty_cache(p, batch) for p in caches if has_switch or "encoder" not in p.name}
        filled = {name: np.zeros(shape, np.float32) for name, shape in shapes.items() if shape}
    own = next((port for port in caches if port.name in given and "encoder" not in port.name), None)
    past = given[own.name].shape[_sequence_axis(own)] if own else 0
    mask_port, states = padding_mask(ports), given.get("encoder_hidden_states")
    mask = given.get(mask_port.name) if mask_port else None
    mask = np.ones((batch, past + length), np.int64) if mask is None or mask.ndim != 2 else mask
    values = {
        "mask": mask,
        "encoder mask": None if states is None else np.ones(states.shape[:2], np.int64),
        "positions": np.maximum(np.cumsum(mask != 0, axis=1) - 1, 0)[:, -length:],
        "types": np.zeros_like(ids),
        "switch": np.array([past > 0]),
    }
    for port in ports.required:
        # A mask of floats may as well be one that is added.
        is_ambiguous = "mask" in (_kind(port) or "") and "float" in (port.element or "")
        if port.name not in given and not is_ambiguous and (value := values.get(_kind(port) or "")) is not None:
            filled[port.name] = value
    return filled


def _sequence_axis(cache: Port) -> int:
    named = (axis for axis, size in enumerate(cache.shape) if re.search("seq|past|len", str(size)))
    return next(named, len(cache.shape) - 2)


def _empty_cache(port: Port, batch: int) -> list[int] | None:
    """Return its shape with no token in it, if the model leaves free nothing but that and the batch."""
    axis = _sequence_axis(port)
    free = [place for place, size in enumerate(port.shape) if not isinstance(size, int)]
    if axis not in free or free[:-1] not in ([], [0], [1]) or free[-1] != axis:
        return None
    return [0 if place == axis else size if isinstance(size, int) else batch for place, size in enumerate(port.shape)]
