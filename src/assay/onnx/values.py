"""What an ONNX value is while a graph is traced.

A lowering sees a tensor as a traced array, or as a `Narrow` if graphs can't hold its dtype. It sees a
sequence as a list, and an optional as its value or None. Between nodes, a `Value` stands for each array.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.ir.dtypes import from_numpy
from assay.ir.graph import Array
from assay.tracing.arrays.state import NoLowering


@dataclass(frozen=True)
class Narrow:
    """A tensor of a type from ml_dtypes that takes a byte in NumPy: float8, float4, int4 and the like."""

    bits: Any  # as uint8
    dtype: np.dtype[Any]


def map_tensors(function: Callable[[Any], Any], item: Any) -> Any:
    kind = type(item)
    if kind is list:
        return [map_tensors(function, part) for part in item]
    if kind is Narrow:
        return Narrow(function(item.bits), item.dtype)
    return None if item is None else function(item)


def has_narrow(item: Any) -> bool:
    return type(item) is Narrow or (type(item) is list and any(map(has_narrow, item)))


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 1 and dtype.type.__module__ == "ml_dtypes"


def entered(array: Array, enter: Callable[[Array], Any]) -> Any:
    """`enter(array)`, in a `Narrow` if the dtype calls for one."""
    if is_narrow(array.dtype):
        return Narrow(enter(array.view(np.uint8)), array.dtype)
    if from_numpy(array.dtype) is None:
        kind = "strings" if array.dtype.kind in "OUS" else f"the dtype {array.dtype}"
        raise NoLowering(f"compiled code can't hold {kind}")
    return enter(array)
