"""A contraction's epilogue, and whether it can be applied to sums that are still in registers."""

from __future__ import annotations

from dataclasses import replace

from assay.cpu.vectorise import body_cost
from assay.ir.size import Symbol, coefficient
from assay.kernels.expr import Buffer, Element, Expr, Nested, with_node
from assay.kernels.stage import Stage

_MOST_COPIED_COST = 24  # each vector of the tile gets a copy of the code


def with_product(stage: Stage, product: Expr) -> Stage:
    """The epilogue: the stage with its contraction replaced."""
    assert stage.contraction is not None
    return replace(stage, value=with_node(stage.value, stage.contraction, product))


def suits_registers(stage: Stage, n: Symbol) -> bool:
    """Whether the epilogue is short, and moves whole vectors along `n`."""
    assert stage.contraction is not None
    epilogue = with_product(stage, Element(Buffer(stage.contraction.dtype, 0), n.dim))
    return (
        isinstance(n.extent, int)
        and coefficient(stage.target.offset, n) == 1
        and all(coefficient(offset, n) in (0, 1) for offset in epilogue.offsets)
        and not any(isinstance(node, Nested) for node in epilogue.expressions)
        and body_cost(epilogue.value) <= _MOST_COPIED_COST
    )
