"""Which parameters become constants, and the guard that keeps them from going stale."""

from __future__ import annotations

import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from assay.torch.crossing import to_array
from assay.torch.plan import Plan, aten

MOST_CHANGES = 2  # then a parameter is read anew in each call, since each change costs a compile
MOST_INSTANCES = 32
_SAMPLE_BYTES = 64

_version = operator.attrgetter("_version")


class Freezer:
    """`static` are the places of the parameters and buffers among a graph's inputs."""

    def __init__(self, plan: Plan, static: Iterable[int]) -> None:
        written = {plan.inputs.get(node.args[0]) for node in plan.work if node.target is aten.copy_.default}
        self._places = set(static) - written
        self._changes: Counter[tuple[int, int]] = Counter()  # by a place and a tensor's id
        self._instances: dict[int, set[int]] = {}  # the ids that each place has had

    def takes(self, place: int, tensor: torch.Tensor) -> bool:
        if place not in self._places or tensor.is_inference():  # which has no version counter
            return False
        met = self._instances.setdefault(place, set())
        if len(met) < MOST_INSTANCES:
            met.add(id(tensor))
        return id(tensor) in met and self._changes[place, id(tensor)] < MOST_CHANGES

    def is_stale(self, guard: Guard) -> bool:
        """Whether a guard's program is of no more use. Counts the changes that have made it so."""
        changed = guard.changed()
        self._changes.update(changed)
        return bool(changed)


class Guard:
    """Whether a call's inputs are the tensors that were frozen, unchanged. `gone` hears when one is deleted.

    Fused optimisers, batch norm's statistics and writes through `.data` move no version counter, so it also
    looks at both ends of each tensor's data.
    """

    def __init__(self, held: Mapping[int, torch.Tensor], gone: Callable[[], object]) -> None:
        self._places, tensors = list(held), list(held.values())
        self._references = [weakref.ref(x, lambda _: gone()) for x in tensors]
        self._pick = operator.itemgetter(*self._places, self._places[0])  # a tuple even for one place
        self._ids = list(map(id, (*tensors, tensors[0])))
        self._marks = _marks((*tensors, tensors[0]))
        # These also keep the memory, so that no other data can come to lie at a guarded address.
        self._ends = [end for x in tensors for end in _ends(x)]
        self._sampled = [end.tobytes() for end in self._ends]
        self._all_sampled = b"".join(self._sampled)

    def __call__(self, args: list[Any]) -> bool:
        tensors = self._pick(args)
        return (
            list(map(id, tensors)) == self._ids
            and _marks(tensors) == self._marks
            and b"".join(self._ends) == self._all_sampled
        )

    def changed(self) -> list[tuple[int, int]]:
        """The place and the id of each tensor that is not as it was."""

        def is_intact(number: int) -> bool:
            tensor, ends = self._references[number](), slice(2 * number, 2 * number + 2)
            return (
                tensor is not None
                and (tensor.data_ptr(), tensor._version) == (self._marks[0][number], self._marks[1][number])
                and list(map(bytes, self._ends[ends])) == self._sampled[ends]
            )

        return [(place, self._ids[n]) for n, place in enumerate(self._places) if not is_intact(n)]


def _marks(tensors: tuple[torch.Tensor, ...]) -> tuple[list[int], list[int]]:
    return list(map(torch.Tensor.data_ptr, tensors)), list(map(_version, tensors))


def _ends(tensor: torch.Tensor) -> tuple[memoryview, memoryview]:
    """The first and the last bytes that it spans."""
    span = tensor.numel() and 1 + sum(
        (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    data = to_array(tensor.detach().as_strided((span,), (1,))).view(np.uint8).data
    return data[:_SAMPLE_BYTES], data[-_SAMPLE_BYTES:]
