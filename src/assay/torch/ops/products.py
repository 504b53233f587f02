"""Matrix products."""

from __future__ import annotations

from typing import Any

from assay.torch.ops.common import Lowering, aten, widened
from assay.torch.ops.table import lowers


@lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def _product(node: Lowering, a: Any, b: Any) -> Any:
    return a @ b


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def _product_added(node: Lowering, x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    product = widened(a) @ widened(b)
    product = product if alpha == 1 else alpha * product
    if beta == 0:  # then not even a NaN in x counts
        return product
    return product + (widened(x) if beta == 1 else beta * widened(x))
