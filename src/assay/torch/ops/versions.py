"""Where versions of PyTorch give different answers, asks the one that is installed.

Call these while lowering, never on import, when tensors may be fake.
"""

from __future__ import annotations

import functools

import torch


def _one(value: float, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(value, dtype=dtype, device="cpu")


@functools.cache
def rounds_float64_once() -> bool:
    """Whether it goes straight to a 16-bit float, and not by way of float32."""
    just_past_a_tie = 1 + 2.0**-8 + 2.0**-30
    return _one(just_past_a_tie, torch.float64).bfloat16().item() > 1


@functools.cache
def negative_zero_has_an_angle() -> bool:
    return _one(-0.0, torch.float32).angle().item() > 0


@functools.cache
def ignores_far_bounds() -> bool:
    """Whether `clamp` drops a bound that no integer of the dtype passes. If not, it wraps it or raises."""
    return _one(0, torch.uint8).clamp(min=-1).item() == 0
