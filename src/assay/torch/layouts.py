"""How the tensors that compiled code makes lie in memory."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from assay.ir.size import dense_strides
from assay.torch.editing import ANY_SIZE
from assay.torch.plan import meta
from assay.tracing.arrays.storage import Order


def expected_order(fake: torch.Tensor) -> Order:
    """The axes by their strides, outermost first."""
    sizes, strides = ([optimization_hint(n, ANY_SIZE) for n in xs] for xs in (fake.shape, fake.stride()))
    return tuple(sorted(range(fake.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def layout_of(node: fx.Node) -> tuple[Order, Callable[[torch.Tensor], torch.Tensor] | None]:
    """The order of a stored node's axes, and what then gives it PyTorch's exact strides, if it lacks them."""
    fake = meta(node)
    order, shape, strides = expected_order(fake), tuple(fake.shape), fake.stride()
    if not all(type(n) is int for n in (*shape, *strides)):
        return order, None
    dense = dense_strides(shape, order)
    if strides == dense and 0 not in shape:
        return order, None
    if 0 in shape or all(a == b for a, b, size in zip(strides, dense, shape, strict=True) if size > 1):
        return order, lambda x: x.as_strided_(shape, strides)
    return order, lambda x: torch.empty_strided(shape, strides, dtype=x.dtype, device=x.device).copy_(x)
