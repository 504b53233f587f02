"""What many lowerings need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from assay.lowering.formulas import widened as widened
from assay.ops import Concatenate
from assay.tracing.arrays import is_traced, numpy_proxy
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.state import active
from assay.tracing.arrays.traced_array import new_array

if TYPE_CHECKING:
    from assay.onnx.scope import Lowering as Lowering
else:
    Lowering = Any

np: Any = numpy_proxy


def dtype_of(code: int) -> numpy.dtype[Any]:
    """For one of `TensorProto`'s data types."""
    from onnx.helper import tensor_dtype_to_np_dtype

    return numpy.dtype(tensor_dtype_to_np_dtype(code))


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for {rank} axes")
    return axis % rank


def int_tensor(numbers: Sequence[Any]) -> Any:
    """Ints and traced sizes as an int64 vector, from which `Lowering.ints` can read them again."""
    trace = active()
    if not any(map(is_traced, numbers)):
        return new_array(trace.data(numpy.array(numbers, numpy.int64)))
    parts = [trace.reshape(trace.size_value(as_dim(number)), (1,)) for number in numbers]
    return new_array(trace.add(Concatenate(0), *parts))
