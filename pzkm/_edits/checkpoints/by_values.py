"""Following each weight back to the checkpoint that the model was exported from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

from pzkm._core.errors import listed, quoted
from pzkm._edits.checkpoints.names import of_module, same_names
from pzkm._edits.checkpoints.placement import Origin, Placement, Use, Weights, described, uses_of
from pzkm._edits.checkpoints.resemblance import orientations
from pzkm._edits.checkpoints.tensors import can_cast, squeezed
from pzkm._graph.index import Value
from pzkm.converters.weights.checkpoint import Checkpoint, StoredTensor


class ByValues:
    """Finds each weight in the checkpoint that the model was exported from, and takes the new one in the same way.

    Where equal old tensors now differ, the names of the weight and of its readers must tell them apart.
    """

    def __init__(self, weights: Weights, old: Checkpoint, new: Checkpoint) -> None:
        self._weights, self._compare, self._old, self._new = weights, weights.compare, old, new
        self._new_names = same_names(old, new)
        self._named = same_names(weights.names, old)
        #: For each weight, the old tensors that it may have been made from.
        self.origins: dict[Value, list[Origin]] = defaultdict(list)
        for name, tensor in old.items():
            for weight, transposed in weights.made_from(tensor):
                self.origins[weight].append(Origin(name, transposed))
        self._placement = Placement()
        #: The old tensors whose successors have a place.
        self._placed: set[str] = set()

    def placement(self) -> Placement:
        uses = [use for weight in list(self.origins) for use in uses_of(weight)]
        told = {use: self._told_by_names(use) for use in uses}
        claimed = {origin.name for origins in told.values() for origin in origins}
        claimed |= {origin.name for weight in self.origins for origin in self._own_origins(weight)}
        nameless = {use.weight for use in uses if not told[use] and not self._own_origins(use.weight)}
        rivals = Counter(origin.name for weight in nameless for origin in self.origins[weight])
        for use in uses:
            self._place(use, told[use] or self._by_elimination(use, claimed, rivals))
        self._list_the_rest()
        self._list_folded_copies()
        return self._placement

    def _successor(self, name: str) -> StoredTensor | None:
        return self._new[self._new_names[name]] if name in self._new_names else None

    def _is_changed(self, name: str) -> bool:
        successor = self._successor(name)
        return successor is not None and not self._compare.equal(self._old[name], successor)

    def _called(self, weight: Value, name: str | None) -> list[Origin]:
        """Exporters rename what they transpose, so a symmetric matrix that has its name was not."""
        return [origin for origin in self.origins[weight] if origin.name == self._named.get(name or "")][:1]

    def _own_origins(self, weight: Value) -> list[Origin]:
        return self._called(weight, weight.name)

    def _told_by_names(self, use: Use) -> list[Origin]:
        origins, own = self.origins[use.weight], self._own_origins(use.weight)
        if by_alias := self._called(use.weight, use.alias):
            return by_alias
        readers = [other for other in uses_of(use.weight) if not self._called(use.weight, other.alias)]
        if own and len(readers) == 1:
            return own
        names = of_module(use.reader, (origin.name for origin in origins)) if use.reader else set()
        return own if own and own[0].name in names else [origin for origin in origins if origin.name in names]

    def _by_elimination(self, use: Use, claimed: set[str], rivals: Counter[str]) -> list[Origin]:
        """Return what a use may be of, given the tensors that have shown their place elsewhere."""
        origins, own = self.origins[use.weight], self._own_origins(use.weight)
        free = [origin for origin in origins if origin.name not in claimed]
        weight = self._weights.tensors[use.weight]
        if own or not self._compare.is_uniform(weight):
            return [*own, *free] or origins
        # A graph has zeros and ones of its own, so they must be the only ones that could be the tensor.
        if self._compare.is_round_number(weight):
            return []
        for origin in free:
            if rivals[origin.name] > 1 and self._is_changed(origin.name):
                self._refuse([origin], f"had the values of several weights, such as {quoted(use.weight.name)}")
                return []
        return free

    def _place(self, use: Use, origins: list[Origin]) -> None:
        weight = self._weights.tensors[use.weight]
        if any(origin.name not in self._new_names for origin in origins) and not self._compare.is_uniform(weight):
            origins = self._with_ties(use, origins)
        if not any(self._is_changed(origin.name) for origin in origins):
            return
        if not all(self._fits(origin.name, weight) for origin in origins):
            return
        if len(origins) > 1 and len({self._outcome(origin, weight) for origin in origins}) > 1:
            names = list(dict.fromkeys(origin.name for origin in origins))
            doubt = f"which of {listed(names, 3)} it is" if names[1:] else "whether it is transposed"
            self._refuse(origins, f"had the values of weight {quoted(use.weight.name)}, but nothing tells {doubt}")
            return
        present = [origin for origin in origins if origin.name in self._new_names]
        self._placement.uses[use] = Origin(self._new_names[present[0].name], present[0].transposed)
        self._placed.update(origin.name for origin in origins)

    def _with_ties(self, use: Use, origins: list[Origin]) -> list[Origin]:
        """Of tied tensors, a safetensors file holds only one. But a partial checkpoint also lacks what it froze."""
        present = [origin for origin in origins if origin.name in self._new_names]
        twins = present or [origin for origin in self.origins[use.weight] if origin.name in self._new_names]
        if self._lacks_only_twins:
            return twins
        missing = next(origin.name for origin in origins if origin not in present)
        self._refuse(twins, f"equalled {quoted(missing)}, which the new checkpoint lacks, and may be tied to it")
        return []

    @cached_property
    def _lacks_only_twins(self) -> bool:
        """Whether each tensor that the new checkpoint lacks equalled one that it has."""
        missing = (tensor for name, tensor in self._old.items() if name not in self._new_names)
        return all(any(self._compare.equal(each, self._old[name]) for name in self._new_names) for each in missing)

    def _fits(self, name: str, weight: StoredTensor) -> bool:
        old, new = self._old[name], self._successor(name)
        if new is None or (new.shape == old.shape and can_cast(new.element, weight.element)):
            return True
        self._placement.unplaced[self._new_names[name]] = f"is {described(new)}, but was {described(old)}"
        return False

    def _outcome(self, origin: Origin, weight: StoredTensor) -> bytes:
        tensor = self._successor(origin.name) or self._old[origin.name]
        return self._compare.digest(tensor, weight.element, origin.transposed)

    def _refuse(self, origins: Iterable[Origin], reason: str) -> None:
        for origin in origins:
            if self._is_changed(origin.name):
                self._placement.unplaced.setdefault(self._new_names[origin.name], reason)

    def _list_the_rest(self) -> None:
        unplaced, compare = self._placement.unplaced, self._compare
        for name in self._old:
            if name not in self._placed and self._is_changed(name) and not self._is_tied_to_placed(name):
                unplaced.setdefault(self._new_names[name], "changed, but no weight has its old values")
        known = set(self._new_names.values())
        for name, tensor in self._new.items():
            if name not in known and (
                compare.is_uniform(tensor) or not any(compare.equal(tensor, self._new[other]) for other in known)
            ):
                unplaced[name] = "is not in the old checkpoint"

    def _list_folded_copies(self) -> None:
        """An exporter may keep a tensor for one reader, and fold a scale into it for another, as into a tied head."""
        by_shape: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in self._old:
            if name in self._placed and len(shape := squeezed(self._old[name])) > 1:
                by_shape[tuple(sorted(shape))].append(name)
        for weight, tensor in self._weights.tensors.items():
            for name in () if self.origins.get(weight) else by_shape[tuple(sorted(squeezed(tensor)))]:
                if any(way.is_scaled_copy() for way in orientations(self._old[name], tensor).values()):
                    self._refuse([Origin(name)], f"changed, but weight {quoted(weight.name)} is a scaled copy of it")

    def _is_tied_to_placed(self, name: str) -> bool:
        """Whether it was and is equal to a tensor that has a place, and so shares that place."""
        old, new, compare = self._old[name], self._new[self._new_names[name]], self._compare
        return not compare.is_uniform(old) and any(
            compare.equal(old, self._old[other]) and compare.equal(new, self._successor(other) or self._old[other])
            for other in self._placed
        )
