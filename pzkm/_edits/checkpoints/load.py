"""The operation `load_weights`."""

from __future__ import annotations

from collections import defaultdict

from onnx import TensorProto

from pzkm._core.casts import ValueDoesNotFit
from pzkm._core.errors import PzkmError, name_of, quoted
from pzkm._edits.checkpoints.by_values import ByValues
from pzkm._edits.checkpoints.placement import Origin, Placement, Use, Weights, by_names, uses_of
from pzkm._edits.checkpoints.tensors import blob_as
from pzkm._edits.fields import Flag, Path
from pzkm._edits.session import EditSession
from pzkm._edits.weights import overwrite
from pzkm._graph.index import Value
from pzkm.converters.weights.checkpoint import Checkpoint, open_checkpoint

# BatchNorm counts its training steps, which no exported model holds.
_COUNTER = "num_batches_tracked"
_MOST_LINES = 50


def load_weights(
    session: EditSession, file: Path, exported_from: Path | None = None, allow_unplaced: Flag | None = None
) -> None:
    """Put the checkpoint `file` into the model: by the values of the one that it was exported from, or by names."""
    new, weights = _opened(file), Weights(session.committed(), session.graph)
    if exported_from is None:
        placement = by_names(weights, new)
        hint = "Exporters rename and transpose weights; give the checkpoint that was exported as --exported-from."
        session.warnings.append(
            "the weights were matched by name and shape, which is unproved: an exporter may have folded or "
            "transposed a weight and kept its name; --exported-from proves each match"
        )
    else:
        search = ByValues(weights, _opened(exported_from), new)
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
            raise PzkmError(f"{listing}\n{hint}\nTo load the others all the same, use --allow-unplaced.")
        session.warnings.append(listing)
    _apply(session, weights, placement, new)


def _label(path: str) -> str:
    return quoted(name_of(path))


def _opened(path: str) -> Checkpoint:
    tensors = open_checkpoint(path)
    return {name: each for name, each in tensors.items() if each.blob.size and not name.endswith(_COUNTER)}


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
