"""Which parameters become constants, and the guard that keeps them from going stale."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from assay.torch.plan import Plan, aten


class Freezer:
    """`static` are the places of the parameters and buffers among a graph's inputs."""

    def __init__(self, plan: Plan, static: Iterable[int]) -> None:
        written = {plan.inputs.get(node.args[0]) for node in plan.work if node.target is aten.copy_.default}
        self._places = set(static) - written

    def takes(self, place: int, tensor: torch.Tensor) -> bool:
        return place in self._places and not tensor.is_inference()  # which has no version counter

    def guard(self, held: Mapping[int, torch.Tensor]) -> Guard:
        return Guard(held)


class Guard:
    """Whether a call's inputs are the tensors that were frozen, unchanged."""

    def __init__(self, held: Mapping[int, torch.Tensor]) -> None:
        self._marks = [(place, x, x.data_ptr(), x._version) for place, x in held.items()]

    def __call__(self, args: list[Any]) -> bool:
        return all(
            args[place] is x and x.data_ptr() == address and x._version == version
            for place, x, address, version in self._marks
        )
