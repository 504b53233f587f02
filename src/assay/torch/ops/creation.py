"""Casts, and tensors that are made from numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay.torch.crossing import to_array
from assay.torch.ops.common import Lowering, aten, np, prims
from assay.torch.ops.promotion import arithmetic_type, cast, fitted, is_plain, is_tensor, with_dtype
from assay.torch.ops.table import lowers
from assay.tracing.arrays import concrete
from assay.tracing.arrays.operands import frozen
from assay.tracing.arrays.state import NoLowering

_MOST_FOLDED = 2**20  # elements, which the program then holds for good

# An empty tensor holds zeros, so that no result depends on what was in memory.
_FILLS = {aten.zeros: 0, aten.ones: 1, aten.empty: 0, aten._efficientzerotensor: 0}
_LIKE_FILLS = {aten.zeros_like: 0, aten.ones_like: 1, aten.empty_like: 0, aten.zero: 0}
_NEW_FILLS = {aten.new_zeros: 0, aten.new_ones: 1, aten.new_empty: 0}


@lowers(aten._to_copy, prims.convert_element_type)
def _cast(node: Lowering, x: Any, dtype: Any = None) -> Any:
    return cast(x, node.dtype)


@lowers(aten.full)
def _full(node: Lowering, size: Any, value: Any, dtype: Any = None) -> Any:
    return np.broadcast_to(fitted(value, node.dtype), tuple(size))


@lowers(aten.full_like, aten.fill)
def _full_like(node: Lowering, x: Any, value: Any, dtype: Any = None) -> Any:
    if is_tensor(value) and value.ndim:
        raise NoLowering("PyTorch fills a tensor with one value only")
    return _full(node, x.shape, value)


lowers(aten.scalar_tensor)(lambda node, value, dtype=None: _full(node, (), value))
lowers(aten.new_full)(lambda node, x, size, value, dtype=None: _full(node, size, value))
lowers(*_FILLS)(lambda node, size, dtype=None: _full(node, size, _FILLS[node.op.overloadpacket]))
lowers(*_LIKE_FILLS)(lambda node, x, dtype=None: _full(node, x.shape, _LIKE_FILLS[node.op.overloadpacket]))
lowers(*_NEW_FILLS)(lambda node, x, size, dtype=None: _full(node, size, _NEW_FILLS[node.op.overloadpacket]))
lowers(aten.empty_strided, aten.empty_permuted)(lambda node, size, order, dtype=None: _full(node, size, 0))
lowers(aten.new_empty_strided)(lambda node, x, size, stride, dtype=None: _full(node, size, 0))


@lowers(aten.arange)
def _range(node: Lowering, *bounds: Any, dtype: Any = None) -> Any:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if all(x.__class__ is int for x in (start, end, step)):
        return cast(np.arange(start, end, step), node.dtype)
    if node.dtype.kind in "iu":  # PyTorch truncates the bounds, and by rules of its own
        return _folded(node, *bounds)
    wide = numpy.float64 if arithmetic_type(node.dtype) == node.dtype else numpy.float32
    places = np.arange(math.ceil((end - start) / step)).astype(wide)
    return cast(start, wide) + cast(step, wide) * places


@lowers(prims.iota)
def _counted(node: Lowering, length: Any, start: Any, step: Any, dtype: Any, requires_grad: bool) -> Any:
    return start + step * np.arange(length)


@lowers(aten.eye)
def _identity(node: Lowering, rows: Any, columns: Any = None, dtype: Any = None) -> Any:
    return np.arange(rows)[:, None] == np.arange(rows if columns is None else columns)


@lowers(aten.linspace)
def _evenly_spaced(node: Lowering, start: Any, end: Any, steps: Any, dtype: Any = None) -> Any:
    """Each half is measured from its own end."""
    if all(map(is_plain, (start, end, steps))) and steps <= _MOST_FOLDED:
        return _folded(node, start, end, steps)
    if node.dtype.kind in "biu":
        raise NoLowering("which integers it gives depends on how PyTorch's own code rounds")
    return _spaced(with_dtype(node, start), with_dtype(node, end), steps)


def _spaced(start: Any, end: Any, steps: Any) -> Any:
    if steps <= 1:
        return np.broadcast_to(start, (steps,))
    places, step = np.arange(steps), (end - start) / cast(steps - 1, start.dtype)
    is_low = places < steps // 2
    offsets = np.where(is_low, places, places - (steps - 1))
    return np.where(is_low, start, end) + step * cast(offsets, step.dtype)


@lowers(aten.logspace)
def _powers(node: Lowering, start: Any, end: Any, steps: Any, base: Any = 10.0, dtype: Any = None) -> Any:
    if all(map(is_plain, (start, end, steps, base))) and steps <= _MOST_FOLDED:
        return _folded(node, start, end, steps, base)
    if node.dtype.kind in "biu":
        raise NoLowering("which integers it gives depends on how PyTorch's own code rounds")
    start, end = (cast(cast(x, node.dtype), numpy.float64) for x in (start, end))
    return cast(cast(base, numpy.float64) ** _spaced(start, end, steps), node.dtype)


FOLDED = (
    *(aten.bartlett_window, aten.blackman_window, aten.hamming_window, aten.hann_window, aten.kaiser_window),
    *(aten.fft_fftfreq, aten.fft_rfftfreq, aten.tril_indices, aten.triu_indices),
)


@lowers(*FOLDED)
def _folded(node: Lowering, *numbers: Any, dtype: Any = None) -> Any:
    """A table that depends on a few numbers alone. PyTorch makes it once, and it is a constant."""
    table = node.op(*concrete(numbers), dtype=node.expected.dtype, device="cpu")
    if table.numel() > _MOST_FOLDED:
        raise NoLowering("it makes too large a constant")
    return frozen(to_array(table))
