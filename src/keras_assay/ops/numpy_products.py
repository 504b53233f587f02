"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from assay.errors import error
from keras_assay.ops.common import array, np, promoted, widened
from keras_assay.ops.options import plain
from keras_assay.ops.table import NUMPY, provides


def _product(function: Callable[..., Any], operands: list[Any], **options: Any) -> Any:
    """16-bit floats accumulate in float32."""
    return array(function(*map(widened, operands), **options), operands[0].dtype)


def _factors(*given: Any) -> list[Any]:
    """A product of quantised tensors has 32 bits."""
    operands = [array(x) for x in given]
    return (
        [x.astype("int32") for x in operands]
        if all(x.dtype == "int8" for x in operands)
        else promoted(*given)
    )


def _as_in_numpy(name: str) -> Callable[..., Any]:
    return lambda x1, x2: _product(getattr(np, name), promoted(x1, x2))


for _name in ("dot", "vdot", "inner", "outer", "kron"):
    provides(NUMPY, _name)(_as_in_numpy(_name))


@provides(NUMPY)
def matmul(x1: Any, x2: Any) -> Any:
    return _product(np.matmul, _factors(x1, x2))


@provides(NUMPY)
def einsum(subscripts: str, *operands: Any, optimize: Any = True, precision: Any = None) -> Any:
    """Products always have full precision."""
    return _product(lambda *xs: np.einsum(subscripts, *xs, optimize=True), _factors(*operands))


@provides(NUMPY)
def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Any:
    return _product(np.tensordot, promoted(x1, x2), axes=plain(axes))


@provides(NUMPY)
def cross(x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x1, x2 = promoted(x1, x2)
    a, b = np.moveaxis(x1, axisa, -1), np.moveaxis(x2, axisb, -1)
    sizes = a.shape[-1], b.shape[-1]
    if not all(size in (2, 3) for size in sizes):
        raise error(
            ValueError, f"cross: the vectors must have 2 or 3 elements, and not {sizes[0]} and {sizes[1]}"
        )
    if sizes == (2, 2):
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    spatial = [np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in (a, b)]
    return _product(np.cross, spatial, axisc=axisc)
