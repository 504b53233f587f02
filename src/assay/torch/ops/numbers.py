"""Sizes, and arithmetic on Python's numbers."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch

from assay.torch.ops.common import Lowering, aten
from assay.torch.ops.table import InPython, lowers
from assay.tracing.arrays import BUILTINS, stand_in

_OPERATORS = (
    "add sub mul truediv floordiv mod pow neg pos abs lshift rshift and_ or_ xor eq ne lt le gt ge getitem"
)
_ELEMENTARY = "sqrt sin cos tan asin acos atan sinh cosh tanh log2"
_FUNCTIONS: dict[Any, Any] = {
    **{getattr(operator, name): getattr(operator, name) for name in _OPERATORS.split()},
    **{f: stand_in(f) for f in (math.floor, math.ceil, math.trunc, math.sqrt, math.pow)},
    **{getattr(torch, f"_sym_{name}"): stand_in(getattr(math, name)) for name in _ELEMENTARY.split()},
    torch.sym_float: BUILTINS["float"],
    torch.sym_int: BUILTINS["int"],
    torch.sym_not: operator.not_,
    torch.sym_max: lambda a, b: _extreme("max", a, b),
    torch.sym_min: lambda a, b: _extreme("min", a, b),
    torch.sym_sum: sum,
    torch.sym_ite: lambda condition, chosen, other: chosen if condition else other,
    round: round,
}


def _extreme(name: str, a: Any, b: Any) -> Any:
    """Unlike Python's, it is a float if either is."""
    if isinstance(a, float) or isinstance(b, float):
        a, b = BUILTINS["float"](a), BUILTINS["float"](b)
    return BUILTINS[name](a, b)


@lowers(*_FUNCTIONS)
def _python(node: Lowering, *operands: Any) -> Any:
    return _FUNCTIONS[node.op](*operands)


@lowers(aten.sym_size.int)
def _size(node: Lowering, x: Any, dim: int) -> Any:
    return x.shape[dim]


@lowers(aten.sym_numel)
def _count(node: Lowering, x: Any) -> Any:
    return x.size


@lowers(aten._local_scalar_dense, aten.sym_stride.int, aten.sym_storage_offset)
def _in_python(node: Lowering, *operands: Any) -> Any:
    raise InPython("it takes a number from a tensor")
