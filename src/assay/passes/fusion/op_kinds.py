"""How fusion treats each op."""

from __future__ import annotations

from assay.ops import (
    Attend,
    Bitcast,
    Concatenate,
    Constant,
    Conv,
    Convert,
    Elementwise,
    Gather,
    Iota,
    Matmul,
    Ordering,
    Reduce,
    Scan,
    Scatter,
    SearchSorted,
    SizeValue,
    Update,
    View,
)

LEAVES = (Constant, Iota, SizeValue)
POINTWISE = (Elementwise, Convert, Bitcast)
LOOKUPS = (Gather, SearchSorted)  # they read their first input from memory, and are pointwise in the others
PRODUCTS = (Matmul, Conv, Attend)  # a stage holds at most one, and the rest of it is the epilogue
ALWAYS_STORED = (Scan, Update, Concatenate, Scatter, Ordering)
# Any other op is a step of its own, which takes its inputs whole from memory.
IN_STAGES = (*LEAVES, *POINTWISE, *LOOKUPS, *PRODUCTS, *ALWAYS_STORED, View, Reduce)
