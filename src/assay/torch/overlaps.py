"""Arguments that share memory with one that the graph updates.

AOTAutograd moves updates to the end, which is wrong if another argument would have shown them. It allows for
that only where it sees the overlap while compiling, and Dynamo does not guard later calls against one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch

from assay.counters import count
from assay.errors import error, warn
from assay.torch.crossing import require_plain
from assay.tracing.arrays.state import NoLowering

Tensors: TypeAlias = Sequence[torch.Tensor]

_storage_of = torch._C._storage_address  # type: ignore[attr-defined]
_EFFORT = 10_000  # candidate solutions that NumPy may try, as an exact answer can take exponential time


def with_overlaps_in_eager(
    compiled: Callable[..., Any],
    eager: Callable[..., Any],
    examples: Sequence[Any],
    metadata: Any,
    name: str,
    strict: bool,
) -> Callable[..., Any]:
    """`compiled`, or a function that calls `eager` in its place when that would be wrong."""
    places = [place for place, x in enumerate(examples) if _is_array(x)]
    updated = [given.mutates_data for given in metadata.input_info] if metadata else []
    if len(places) < 2 or not any(updated):
        return compiled
    if len(updated) == len(examples):
        fits = _test_of_apartness([updated[place] for place in places])
    else:  # AOTAutograd has merged what overlaps, and the graph holds their offsets
        fits = _test_of_sharing([examples[place] for place in places])
    has_told = False

    def call(*args: Any) -> Any:
        nonlocal has_told
        if fits([args[place] for place in places]):
            return compiled(*args)
        message = f"{name} runs in PyTorch when it updates a tensor that shares memory with another"
        if strict:
            raise error(RuntimeError, f"{message}; the option strict forbids that")
        if not has_told:
            has_told = True
            warn(message)
        count("fallbacks")
        return eager(*args)

    return call


def _is_array(x: Any) -> bool:
    if type(x) not in (torch.Tensor, torch.nn.Parameter):
        return False
    try:
        require_plain(x)
    except NoLowering:
        return False
    return True


def _test_of_sharing(examples: Tensors) -> Callable[[Tensors], bool]:
    def sharing(tensors: Tensors) -> list[tuple[int, int] | None]:
        storages = list(map(_storage_of, tensors))
        return [
            (storages.index(storage), int(x.storage_offset())) if storages.count(storage) > 1 else None
            for x, storage in zip(tensors, storages, strict=True)
        ]

    expected = sharing(examples)
    return lambda tensors: sharing(tensors) == expected


def _test_of_apartness(written: Sequence[bool]) -> Callable[[Tensors], bool]:
    harmless: list[Any] = []  # the last layout in which tensors shared a storage, but no updated element

    def are_apart(tensors: Tensors) -> bool:
        nonlocal harmless
        if len(set(map(_storage_of, tensors))) == len(tensors):
            return True
        layout = [(x.data_ptr(), x.shape, x.stride()) for x in tensors]
        if layout != harmless and _overlap(tensors, written):
            return False
        harmless = layout
        return True

    return are_apart


def _in_storage(x: torch.Tensor) -> Any:
    """An array with the tensor's address and strides, for NumPy to compare. It must never be read."""
    layout = {"shape": tuple(x.shape), "strides": tuple(step * x.itemsize for step in x.stride())}
    interface = {"version": 3, "typestr": f"|V{x.itemsize}", "data": (x.data_ptr() or 1, True), **layout}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _overlap(tensors: Tensors, written: Sequence[bool]) -> bool:
    by_storage: dict[int, list[tuple[Any, bool]]] = {}
    for x, is_written in zip(tensors, written, strict=True):
        by_storage.setdefault(_storage_of(x), []).append((_in_storage(x), is_written))
    try:
        return any(
            (is_written or is_too) and np.shares_memory(one, other, max_work=_EFFORT)  # type: ignore[arg-type]
            for group in by_storage.values()
            for place, (one, is_written) in enumerate(group)
            for other, is_too in group[:place]
        )
    except np.exceptions.TooHardError:
        return True
