"""Keeps `interpolate` whole.

While PyTorch traces, it replaces most forms of it by indexing, before any table of decompositions is asked.
That is slow to trace, and makes the gradient a scatter.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import no_python_dispatcher
from torch.nn import functional

_OPS = {
    "nearest": "upsample_nearest{}d",
    "nearest-exact": "_upsample_nearest_exact{}d",
    **{mode: f"upsample_{mode}{{}}d" for mode in ("linear", "bilinear", "trilinear", "bicubic")},
}


def keep_interpolation_whole(module: fx.GraphModule) -> None:
    calls = module.graph.find_nodes(op="call_function", target=functional.interpolate)
    for call in calls:
        call.target = _interpolate
    if calls:
        module.recompile()


def _interpolate(
    input: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Dynamo has already run the real function on these arguments, so they are valid."""
    rank, given = input.ndim - 2, scale_factor if size is None else size
    numbers = list(given) if isinstance(given, Sequence) else [given] * rank
    is_plain = all(isinstance(n, int | float | torch.SymInt) for n in numbers) and input.is_floating_point()
    if mode not in _OPS or antialias or not is_plain or input.device.type != "cpu":
        return functional.interpolate(
            input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
        )
    if size is None and not all(isinstance(n, int | float) for n in numbers):
        return functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor)
    options: list[Any] = [] if "nearest" in mode else [bool(align_corners)]
    if size is None:
        options += [] if recompute_scale_factor else map(float, numbers)
        pairs = zip(input.shape[2:], numbers, strict=True)
        numbers = [n * int(factor) if factor % 1 == 0 else torch.sym_int(n * factor) for n, factor in pairs]
    with no_python_dispatcher():
        return getattr(torch.ops.aten, _OPS[mode].format(rank)).default(input, numbers, *options)
