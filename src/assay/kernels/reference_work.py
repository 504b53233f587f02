"""How long a kernel's reference takes, which decides the sizes at which the kernel is checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Apply, Element, Lookup, Pick, Reduction, extent, op_cost
from assay.kernels.integer import IntegerProduct
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage

CHECKED_WORK = 600_000  # what the reference does in a few milliseconds
_PRODUCTS_FOR_EACH_UNIT = 64  # the reference of a contraction is a BLAS
_ELEMENTS_FOR_EACH_UNIT = 4
_UNITS_TO_ORDER = 8  # for each element that is sorted, searched for or scattered
_FROZEN_FOR_EACH_UNIT = 64  # a constant matrix can only be packed if its sizes stay fixed


def reference_work(kernel: Kernel, sizes: Mapping[Symbol, int]) -> float:
    """About how many elements the reference goes through."""
    return work_at(kernel, lambda axis: max(evaluate(extent(axis), sizes), 0))


def work_at(kernel: Kernel, length_of: Callable[[Symbol], int]) -> float:
    return sum(
        _stage_work(stage, {axis: length_of(axis) for axis in stage.all_axes}) for stage in kernel.stages
    )


def _stage_work(stage: Stage, lengths: Mapping[Symbol, int]) -> float:
    def count(axes: Iterable[Symbol]) -> float:
        return math.prod((lengths[axis] for axis in axes), start=1.0)

    total = count(stage.axes) * (6 if stage.scanned else 2 if stage.combine else 1)
    product = stage.contraction and stage.contraction.body
    terms = product.args if product else ()
    factors = stage.contraction.factors if isinstance(stage.contraction, IntegerProduct) else terms
    for node in stage.expressions:
        if node is product:
            total += count(node.axes) / _PRODUCTS_FOR_EACH_UNIT
        elif node in terms and isinstance(stage.contraction, IntegerProduct):
            continue  # its factors count, as those of any product do
        elif isinstance(node, Element) and node in factors:
            total += count(node.axes) / (
                _FROZEN_FOR_EACH_UNIT if node.buffer.frozen else _ELEMENTS_FOR_EACH_UNIT
            )
        elif isinstance(node, Reduction) and not node.contraction:
            total += count(node.axes | set(node.over))
        elif isinstance(node, Lookup):
            work = count(node.axes) + count(node.body.axes)
            total += work * (2 if isinstance(node, Pick) else _UNITS_TO_ORDER)
        elif isinstance(node, Apply):
            total += count(node.axes) * (1 if op_cost(node.op) < 4 else 4)
    return total
