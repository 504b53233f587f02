"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy

from assay.torch.ops.common import Lowering, aten, np, widened
from assay.torch.ops.promotion import cast, fitted, is_plain, promoted
from assay.torch.ops.table import lowers
from assay.tracing.arrays.state import NoLowering


def _require_alike(first: Any, *others: Any) -> None:
    """PyTorch's fake tensors let some of what it refuses through."""
    if first.dtype == bool or any(x.dtype != first.dtype for x in others):
        raise NoLowering("PyTorch multiplies only numbers of one dtype")


@lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot)
def _product(node: Lowering, a: Any, b: Any) -> Any:
    _require_alike(a, b)
    return a @ b


@lowers(aten._int_mm)
def _integer_product(node: Lowering, a: Any, b: Any) -> Any:
    return cast(a, numpy.int32) @ cast(b, numpy.int32)


def _added(x: Any, product: Any, beta: Any, alpha: Any) -> Any:
    def scaled(term: Any, factor: Any) -> Any:
        return term if is_plain(factor) and factor == 1 else fitted(factor, product.dtype) * term

    if beta == 0:  # then not even a NaN in x counts
        return scaled(product, alpha)
    return scaled(product, alpha) + scaled(x, beta)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def _product_added(node: Lowering, x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    _require_alike(x, a, b)
    return _added(widened(x), widened(a) @ widened(b), beta, alpha)


@lowers(aten.addbmm)
def _products_added(node: Lowering, x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    _require_alike(x, a, b)
    return _added(widened(x), np.tensordot(widened(a), widened(b), ((0, 2), (0, 1))), beta, alpha)


@lowers(aten.addr)
def _outer_added(node: Lowering, x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    x, a, b = promoted(node.dtype, x, a, b)
    return _added(x, a[:, None] * b, beta, alpha)
