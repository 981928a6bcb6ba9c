"""The operation `load_weights`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from onnx import TensorProto

from pzkm._core.casts import ValueDoesNotFit
from pzkm._core.errors import PzkmError, name_of, option, quoted
from pzkm._core.guard import forced
from pzkm._edits.checkpoints.by_values import ByValues
from pzkm._edits.checkpoints.placement import Origin, Placement, Use, Weights, by_names, uses_of
from pzkm._edits.checkpoints.tensors import blob_as, is_finite
from pzkm._edits.fields import Flag, Path
from pzkm._edits.session import EditSession
from pzkm._edits.weights import overwrite
from pzkm._graph.index import Value
from pzkm.converters.weights.checkpoint import MERGE_ADAPTER, Checkpoint, checkpoint_file, open_checkpoint

# BatchNorm counts its training steps, which no exported model holds.
_COUNTER = "num_batches_tracked"
_MOST_LINES = 50
_ADAPTER = re.compile(r"(?:^|[._])lora[._](?:[AB]|embedding_[AB]|down|up)(?:\.|$)")


def load_weights(
    session: EditSession, file: Path, exported_from: Path | None = None, allow_unplaced: Flag | None = None
) -> None:
    """Put the checkpoint `file` into the model: by the values of the one that it was exported from, or by names."""
    file = checkpoint_file(file)
    new, weights = _opened(file), Weights(session.committed(), session.graph)
    old = {} if exported_from is None else _opened(exported_from)
    _check_not_an_adapter(file, new, (*weights.names, *old))
    session.checkpoints.append(name_of(file) or file)
    if exported_from is None:
        placement = by_names(weights, new)
        hint = (
            f"Exporters rename, transpose and fold weights; give the checkpoint that was exported as "
            f"{option('exported_from')}, or load by name and shape alone with {option('force', True)}."
        )
        session.warnings.append(
            "the weights were matched by name and resemblance, which is unproved; "
            f"{option('exported_from')} proves each match"
        )
    else:
        search = ByValues(weights, old, new)
        if not search.origins:
            raise PzkmError(f"the model was not exported from {_label(exported_from)}: they have no tensor in common")
        placement = search.placement()
        hint = "An exporter may fold a tensor into others, as BatchNorm into Conv; then export again without folding."
    if placement.unplaced:
        lines = [f"{quoted(name)} {reason}" for name, reason in placement.unplaced.items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]
        count = f"{len(placement.unplaced):,} of the {len(new):,} tensors of {_label(file)}"
        listing = "\n  ".join([f"found no place for {count}:", *lines])
        if not allow_unplaced:
            raise PzkmError(
                f"{listing}\n{hint}\nTo load the others all the same, give {option('allow_unplaced', True)}."
            )
        session.warnings.append(listing)
    _apply(session, weights, placement, new)


def _label(path: str) -> str:
    return quoted(name_of(path))


def _opened(path: str) -> Checkpoint:
    tensors = open_checkpoint(path)
    return {name: each for name, each in tensors.items() if each.blob.size and not name.endswith(_COUNTER)}


def _check_not_an_adapter(file: str, new: Checkpoint, known: Iterable[str]) -> None:
    """A model that was exported with its adapter unmerged can take another."""
    if (name := next(filter(_ADAPTER.search, new), None)) and not any(map(_ADAPTER.search, known)):
        raise PzkmError(f"{_label(file)} holds a LoRA adapter, such as {quoted(name)}; {MERGE_ADAPTER}")


def _apply(session: EditSession, weights: Weights, placement: Placement, new: Checkpoint) -> None:
    """A weight whose readers get different values is parted. Those that keep the old values keep the weight."""
    changed = 0
    for weight in dict.fromkeys(use.weight for use in placement.uses):
        stored = weights.tensors[weight]
        groups: dict[bytes | None, list[Use]] = defaultdict(list)
        for use in sorted(uses_of(weight), key=lambda use: (use.reader is not None, use.alias is not None)):
            origin = placement.uses.get(use)
            groups[None if origin is None else _outcome(weights, weight, origin, new)].append(use)
        for outcome, uses in groups.items():
            if outcome is None:
                continue
            origin = placement.uses[uses[0]]
            if not forced() and not is_finite(new[origin.name]) and is_finite(stored):
                raise PzkmError(
                    f"tensor {quoted(origin.name)} holds NaN or infinity, as after training that diverged; "
                    f"to load it all the same, give {option('force', True)}"
                )
            blob = blob_as(new[origin.name], stored.element, origin.transposed)
            tensor = TensorProto(data_type=stored.element.onnx, dims=stored.shape)
            session.doc.fill(tensor, blob)
            if None not in groups and outcome == next(iter(groups)):
                target = weight
                overwrite(session, weight, tensor)
            else:
                target = _parted(session, uses, tensor, origin.name)
            changed += 1
            cast = new[origin.name].element != stored.element
            session.replaced.append(
                {"weight": target.name, "tensor": origin.name, "transposed": origin.transposed, "cast": cast}
            )
    if not changed:
        session.warnings.append("no weight was replaced: the model holds the checkpoint's values already")


def _outcome(weights: Weights, weight: Value, origin: Origin, new: Checkpoint) -> bytes | None:
    """Return the digest of the weight's new values, or `None` if they are its old ones."""
    stored, compare = weights.tensors[weight], weights.compare
    try:
        found = compare.digest(new[origin.name], stored.element, origin.transposed)
    except ValueDoesNotFit as error:
        raise PzkmError(f"tensor {quoted(origin.name)} cannot become weight {quoted(weight.name)}: {error}") from None
    return None if compare.gives(new[origin.name], stored, origin.transposed) else found


def _parted(session: EditSession, uses: list[Use], tensor: TensorProto, stem: str) -> Value:
    graph, weight = session.graph, uses[0].weight
    tensor.name = graph.names.fresh(stem)
    value = graph.add_constant(weight.scope, tensor, next(iter(weight.scope.nodes), None))
    for _, reader in uses:
        if reader is None:
            raise PzkmError(f"weight {quoted(weight.name)} is an output, and its other readers need other values")
        graph.set_inputs(reader, [value if each is weight else each for each in reader.inputs])
    return value
