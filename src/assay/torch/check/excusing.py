"""Which differences from one of eager's results may be eager's own doing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_leaves, tree_map_only

from assay.check.program.ties import computable, distance, is_inexact
from assay.ir.graph import Array
from assay.locks import cached_property
from assay.torch.check.comparing import relative_errors, rounding
from assay.torch.check.reference import call
from assay.torch.check.unspecified import either_is_right
from assay.torch.crossing import to_array, to_tensor

_UNMEASURED = 256  # times `rounding`, for eager's own error where no wider float can show it
_HUGE = 2.0**15  # larger numbers may be a mask's


class EagerResult:
    """One result of a node in PyTorch. `pick` takes it from all that the op returns."""

    def __init__(
        self, node: fx.Node, args: Any, kwargs: Any, tensor: torch.Tensor, pick: Callable[[Any], Any]
    ) -> None:
        self._node, self._arguments, self._pick = node, (args, kwargs), pick
        self._tensor, self.array = tensor, to_array(tensor.detach())

    def excuses(self, ours: Array, key: Any) -> Array:
        """Which differences in a window may be eager's own rounding, or its free choice."""
        eager, other = self.array[key], self._tensor.clone()
        other[key] = to_tensor(np.array(ours))
        free = either_is_right(self._node.target, *self._arguments, other, self._tensor)
        excused = np.asarray(free is not False and to_array(free)[key])
        if is_inexact(ours):
            excused = excused | (distance(ours, eager) <= self._cancelled)
        if not self._precise:
            unmeasured = is_inexact(ours) and relative_errors(ours, eager) <= _UNMEASURED * rounding(
                ours.dtype
            )
            return np.asarray(excused | unmeasured)
        exact, *shaken = (x[key] for x in self._precise)
        allowed = 4 * distance(computable(eager).astype(exact.dtype), exact)
        # Its weights are rounded constants, to which noise does nothing, and eager may be right by luck.
        if "upsample" in str(self._node.target):
            errors = distance(computable(self.array).astype(exact.dtype), self._precise[0])
            allowed = allowed + 4 * np.max(errors, where=np.isfinite(errors), initial=0)
        for moves in (distance(x, exact) for x in shaken):
            allowed = allowed + 4 * (moves + np.mean(moves, where=np.isfinite(moves)))
        return np.asarray(excused | (distance(ours, eager) <= allowed))

    @cached_property
    def _cancelled(self) -> float:
        """What eager may lose even in float64, as in the tail of `gelu`."""
        sizes = [x.abs() for x in tree_leaves(self._arguments) if _is_float(x) and x.numel()]
        largest = max((float(x.where(x < _HUGE, 0).max()) for x in sizes), default=0.0)
        return largest * rounding(np.dtype(np.float64))

    @cached_property
    def _precise(self) -> list[Array]:
        """In float64, if that is wider. A lowering may compute anew a 16-bit operand, so those are shaken."""
        floats = [x for x in tree_leaves(self._arguments) if _is_float(x)]
        if all(x.dtype == torch.float64 for x in (*floats, *filter(_is_float, [self._tensor]))):
            return []
        generator = torch.Generator().manual_seed(0)

        def widened(x: Any, shakes: bool) -> Any:
            if isinstance(x, torch.dtype):
                return torch.float64 if x.is_floating_point else x
            if _is_float(x) and shakes and x.itemsize == 2:
                signs = torch.randint(2, x.shape, generator=generator, device="cpu") - 0.5
                return x.double() * (1 + signs.to(x.device) * torch.finfo(x.dtype).eps)
            return x.double() if _is_float(x) else x

        runs = (False, True)[: 1 + (_is_float(self._tensor) and any(x.itemsize == 2 for x in floats))]
        kinds = torch.Tensor, torch.dtype
        try:
            arguments = (
                tree_map_only(kinds, functools.partial(widened, shakes=x), self._arguments) for x in runs
            )
            found = [to_array(self._pick(call(self._node, *each)).detach()) for each in arguments]
        except Exception:  # PyTorch has no such kernel
            return []
        return found if found[0].shape == self.array.shape else []


def _is_float(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point()
