"""Keeps `interpolate` whole.

While PyTorch traces, it replaces most forms of it by indexing, before any table of decompositions is asked.
That is slow to trace, and makes the gradient a scatter. So Dynamo's graph gets an op of Assay's own, which
stands for the ATen op that its `name` tells.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._prims_common import suggest_memory_format
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.nn import functional

from assay.torch.crossing import is_served

_OPS = {
    "nearest": "upsample_nearest{}d",
    "nearest-exact": "_upsample_nearest_exact{}d",
    **{mode: f"upsample_{mode}{{}}d" for mode in ("linear", "bilinear", "trilinear", "bicubic")},
}


_OPTIONS = "str name, bool[] aligns, float[] factors"
_LIBRARY = torch.library.Library("assay", "FRAGMENT")
_LIBRARY.define(f"upsample(Tensor x, SymInt[] size, {_OPTIONS}) -> Tensor")
_LIBRARY.define(f"upsample_backward(Tensor g, SymInt[] shape, {_OPTIONS}) -> Tensor")
UPSAMPLE, UPSAMPLE_BACKWARD = torch.ops.assay.upsample.default, torch.ops.assay.upsample_backward.default


@torch.library.impl(_LIBRARY, "upsample", "CPU")
@torch.library.impl(_LIBRARY, "upsample", "CUDA")
def _upsample(x: Any, size: Any, name: str, aligns: Any, factors: Any) -> Any:
    return getattr(torch.ops.aten, name).default(x, size, *aligns, *factors)


@torch.library.impl(_LIBRARY, "upsample_backward", "CPU")
@torch.library.impl(_LIBRARY, "upsample_backward", "CUDA")
def _upsample_backward(g: Any, shape: Any, name: str, aligns: Any, factors: Any) -> Any:
    return getattr(torch.ops.aten, f"{name}_backward").default(g, g.shape[2:], shape, *aligns, *factors)


@torch.library.register_fake("assay::upsample", lib=_LIBRARY)
@torch.library.register_fake("assay::upsample_backward", lib=_LIBRARY)
def _result(x: Any, size: Any, *options: Any) -> Any:
    shape = *x.shape[:2], *size[2 - x.ndim :]
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


class _Upsample(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Any, size: Any, options: Any) -> Any:
        context.arguments = x.shape, options
        return UPSAMPLE(x, size, *options)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return _UpsampleBackward.apply(*gradients, *context.arguments), None, None


class _UpsampleBackward(torch.autograd.Function):
    """A graph that calls `torch.autograd.grad` takes the gradient of a gradient."""

    @staticmethod
    def forward(context: Any, g: Any, shape: Any, options: Any) -> Any:
        context.arguments = g.shape[2:], options
        return UPSAMPLE_BACKWARD(g, shape, *options)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return _Upsample.apply(*gradients, *context.arguments), None, None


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
    kinds = (int, float) if size is None else (int, torch.SymInt)
    if (
        mode not in _OPS
        or antialias
        or not _is_plain(input)
        or not all(isinstance(n, kinds) for n in numbers)
    ):
        return functional.interpolate(
            input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
        )
    factors = [] if size is not None or recompute_scale_factor else [float(n) for n in numbers]
    if size is None:
        pairs = zip(input.shape[2:], numbers, strict=True)
        numbers = [n * int(factor) if factor % 1 == 0 else torch.sym_int(n * factor) for n, factor in pairs]
    aligns = [] if "nearest" in mode else [bool(align_corners)]
    return _Upsample.apply(input, numbers, (_OPS[mode].format(rank), aligns, factors))


def _is_plain(x: torch.Tensor) -> bool:
    """Subclasses and transforms have no rule for Assay's op."""
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return (
        type(x) is FunctionalTensor and x.is_floating_point() and is_served(x.device) and not is_transformed
    )
