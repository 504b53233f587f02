"""How far compiled code may differ from the reference in each op."""

from __future__ import annotations

from assay.check.floats import ELEMENTARY, EXTREMES
from assay.ir.dtypes import DType
from assay.ir.graph import Op
from assay.ops import Bitcast, Conv, Convert, Elementwise, Matmul, Reduce, Scan, Scatter

# A slack: not at all; only in a zero's sign or a NaN's bits; by rounding.
SAME_BITS, SAME_NUMBER, ROUNDED = range(3)
EXACT_ON_WHOLE_NUMBERS = ("add", "subtract", "multiply", "guarded_multiply", "multiply_add")
ARITHMETIC = {*EXACT_ON_WHOLE_NUMBERS, "divide", "guarded_divide", "sqrt", "floor_divide", "remainder"}


def slack_of(op: Op, source: DType, result: DType) -> int:
    """The freedom that an op adds. `source` is the dtype of its last input."""
    inexact = source.kind in "fc"
    if isinstance(op, Convert):
        widens = inexact and source.size < result.size and (source.kind, result.kind) != ("f", "c")
        return ROUNDED if result.kind in "fc" and not widens else SAME_NUMBER if inexact else SAME_BITS
    if isinstance(op, Scatter) and result.kind in "fc":
        return {"set": SAME_BITS, "max": SAME_NUMBER, "min": SAME_NUMBER}.get(op.kind, ROUNDED)
    if not inexact:
        return SAME_BITS
    if isinstance(op, Elementwise):
        if op.function in ARITHMETIC or op.function in ELEMENTARY:
            return ROUNDED
        return SAME_NUMBER if op.function in (*EXTREMES, "signbit", "copysign") else SAME_BITS
    if isinstance(op, Reduce | Scan):
        return ROUNDED if op.kind in ("sum", "prod") else SAME_NUMBER
    if isinstance(op, Matmul | Conv):
        return ROUNDED
    return SAME_NUMBER if isinstance(op, Bitcast) else SAME_BITS
