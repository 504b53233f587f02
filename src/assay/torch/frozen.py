"""Which parameters become constants, and the guard that keeps them from going stale."""

from __future__ import annotations

import functools
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from assay.torch.crossing import require_plain, to_array
from assay.torch.plan import Plan, aten

MOST_CHANGES = 2  # then a parameter is read anew in each call, since each change costs a compile
MOST_INSTANCES = 32
_SAMPLE_BYTES = 64

_version = operator.attrgetter("_version")
_frozen: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()  # by id


class Freezer:
    """`static` are the places of the parameters and buffers among a graph's inputs."""

    def __init__(self, plan: Plan, static: Iterable[int]) -> None:
        written = {plan.inputs.get(node.args[0]) for node in plan.work if node.target is aten.copy_.default}
        # For each place, its living tensors, each with the states in which it has been frozen.
        self._states = {place: WeakIdKeyDictionary() for place in set(static) - written}
        self._met: Counter[int] = Counter()  # the tensors that each place has had, deleted ones too
        self._instances = 1  # the most that a parameter's place has had

    def takes(self, place: int, tensor: torch.Tensor) -> bool:
        if place not in self._states or tensor.is_inference():  # which has no version counter
            return False
        if tensor.is_cuda:  # the guard would wait for the card in each call, and a copy would take its room
            return False
        if tensor not in self._states[place] and not self._admits(place, tensor):
            return False
        require_plain(tensor)
        states, state = self._states[place].setdefault(tensor, set()), _state(tensor)
        if len(states) < MOST_CHANGES:
            states.add(state)
        return state in states

    def _admits(self, place: int, tensor: torch.Tensor) -> bool:
        """A buffer that is new more often than the parameters are is a state, which the model replaces."""
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        most = MOST_INSTANCES if is_parameter else min(self._instances - 1 + MOST_CHANGES, MOST_INSTANCES)
        if self._met[place] >= most:
            return False
        self._met[place] += 1
        if is_parameter:
            self._instances = max(self._instances, self._met[place])
        return True


class Guard:
    """Whether a call's inputs are the tensors that were frozen, unchanged. `gone` hears when one is deleted.

    Batch norm's statistics and writes through `.data` move no version counter, so it also looks at both
    ends of each tensor's data.
    """

    def __init__(self, held: Mapping[int, torch.Tensor], gone: Callable[[], object]) -> None:
        self._places, tensors = list(held), list(held.values())
        self._references = [weakref.ref(x, lambda _: gone()) for x in tensors]
        self._pick = operator.itemgetter(*self._places, self._places[0])  # a tuple even for one place
        self._ids = list(map(id, (*tensors, tensors[0])))
        self._marks = _marks((*tensors, tensors[0]))
        # These also keep the memory, so that no other data can come to lie at a guarded address.
        self._ends = [end for x in tensors for end in _ends(x)]
        self._sampled = b"".join(self._ends)
        _frozen.update(zip(self._ids, tensors, strict=False))
        _hear_of_optimisers()

    def __call__(self, args: list[Any]) -> bool:
        tensors = self._pick(args)
        return (
            list(map(id, tensors)) == self._ids
            and _marks(tensors) == self._marks
            and b"".join(self._ends) == self._sampled
        )

    def is_stale(self) -> bool:
        """Whether its program is of no more use."""
        tensors = [x for reference in self._references if (x := reference()) is not None]
        return (
            len(tensors) < len(self._references)
            or _marks((*tensors, tensors[0])) != self._marks
            or b"".join(self._ends) != self._sampled
        )


@functools.cache
def _hear_of_optimisers() -> None:
    register_optimizer_step_post_hook(torch.compiler.disable(_after_step))


def _after_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    """A fused step moves no version counter, and may leave both ends as they were, as of an embedding."""
    stepped = (x for group in optimiser.param_groups if group.get("fused") for x in group["params"])
    torch.autograd.graph.increment_version([x for x in stepped if x.grad is not None and id(x) in _frozen])


def _state(tensor: torch.Tensor) -> tuple[int, int, bytes]:
    return tensor.data_ptr(), tensor._version, b"".join(_ends(tensor))


def _marks(tensors: tuple[torch.Tensor, ...]) -> tuple[list[int], list[int]]:
    return list(map(torch.Tensor.data_ptr, tensors)), list(map(_version, tensors))


def _ends(tensor: torch.Tensor) -> tuple[memoryview, memoryview]:
    """The first and the last bytes that it spans."""
    span = tensor.numel() and 1 + sum(
        (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    data = to_array(tensor.detach().as_strided((span,), (1,))).view(np.uint8).data
    return data[:_SAMPLE_BYTES], data[-_SAMPLE_BYTES:]
