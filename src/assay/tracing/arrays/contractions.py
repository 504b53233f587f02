"""Matrix products. All of them come down to `contract`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.ir.dtypes import BOOL, F32
from assay.ir.graph import Value
from assay.ir.size import product
from assay.ops import Matmul, Reduce
from assay.tracing.arrays.arguments import as_axes
from assay.tracing.arrays.broadcasting import broadcast_dims, deliver, spread
from assay.tracing.arrays.layout import common_layout, is_plain
from assay.tracing.arrays.operands import as_array, common_type, element_type
from assay.tracing.arrays.shapes import flatten, moveaxis
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.ufuncs import call_ufunc, loop_types


class Term(NamedTuple):
    """A value with a distinct label for each axis. Axes of two terms with one label have equal sizes."""

    value: Value
    labels: tuple[Hashable, ...]

    def arranged(self, labels: Sequence[Hashable]) -> Value:
        return active().transpose(self.value, tuple(map(self.labels.index, labels)))


def summed(term: Term, kept: Collection[Hashable]) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    if not axes:
        return term
    value = active().add(Reduce("max" if term.value.dtype is BOOL else "sum", axes), term.value)
    return Term(value, tuple(label for label in term.labels if label in kept))


def contract(a: Term, b: Term, kept: Collection[Hashable]) -> Term:
    """The product of two terms, summed over the labels that they share and that are not `kept`."""
    trace = active()
    size = dict(zip((*b.labels, *a.labels), (*b.value.shape, *a.value.shape), strict=True))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not inner or not (rows or columns):  # no element is used twice, or none is summed: let it fuse
        labels = (*a.labels, *columns)
        dims = tuple(size[label] for label in labels)

        def stretched(term: Term) -> Value:
            if not term.labels:
                return term.value
            value = term.arranged([label for label in labels if label in term.labels])
            return spread(
                trace.reshape(value, tuple(size[x] if x in term.labels else 1 for x in labels)), dims
            )

        left, right = (trace.convert(v, F32) if v.dtype.is_half else v for v in (stretched(a), stretched(b)))
        result = summed(Term(trace.apply("multiply", left, right), labels), {*labels} - {*inner})
        return Term(trace.convert(result.value, a.value.dtype), result.labels)
    leading = tuple(size[label] for label in batch)
    m, k, n = (product(size[label] for label in group) for group in (rows, inner, columns))
    left = trace.reshape(a.arranged(batch + rows + inner), (*leading, m, k))
    right = trace.reshape(b.arranged(batch + inner + columns), (*leading, k, n))
    labels = (*batch, *rows, *columns)
    return Term(
        trace.reshape(trace.add(Matmul(), left, right), tuple(size[label] for label in labels)), labels
    )


@implements(np.matmul)
def matmul(
    x1: Any, x2: Any, out: Any = None, dtype: Any = None, casting: Any = "same_kind", /
) -> TracedArray:
    trace, a, b = active(), as_array(x1), as_array(x2)
    for number, x in enumerate((a, b)):
        if not x.dims:
            raise ValueError(
                f"matmul: Input operand {number} does not have enough dimensions (has 0, requires 1)"
            )
    wanted = None if dtype is None else np.dtype(dtype)
    element = element_type(loop_types(np.matmul, (a.dtype, b.dtype, None), wanted, casting)[0])
    inner = b.dims[max(b.ndim - 2, 0)]
    if not trace.sizes.equal(a.dims[-1], inner):
        raise ValueError(
            "matmul: Input operand 1 has a mismatch in its core dimension 0, with gufunc signature "
            f"(n?,k),(k,m?)->(n?,m?) (size {trace.sizes.typical(inner)} "
            f"is different from {trace.sizes.typical(a.dims[-1])})"
        )
    batch = broadcast_dims([a.dims[:-2], b.dims[:-2]])
    left, right = trace.convert(a.read(), element), trace.convert(b.read(), element)
    # A stack of matrices times one matrix is one tall product, so only the other cases broadcast.
    if b.ndim > 2 and a.ndim > 1:
        left, right = trace.broadcast(left, batch + a.dims[-2:]), trace.broadcast(right, batch + b.dims[-2:])

    def term(value: Value, core: tuple[str, ...]) -> Term:
        return Term(value, (*range(len(value.shape) - len(core)), *core))

    first, second = term(left, ("m", "k")[-a.ndim :]), term(right, ("k", "n")[: b.ndim])
    labels = [*range(len(batch)), *"m"[: a.ndim - 1], *"n"[: b.ndim - 1]]
    result = contract(first, second, labels).arranged(labels)
    # NumPy orders several batch axes as the operands do.
    is_sure = len(batch) < 2 or all(_has_ordered_batch(x) for x in (a, b))
    return deliver(new_array(result, None, is_sure, is_scalar=True), out)


def _has_ordered_batch(x: TracedArray) -> bool:
    order, is_sure = common_layout([x], x.ndim)
    batch = [axis for axis in order or () if axis < x.ndim - 2]
    return is_sure and batch == sorted(batch)


implements(np.linalg.matmul)(lambda x1, x2, /: matmul(x1, x2))


def _vector_product(
    ufunc: np.ufunc, cores: Sequence[str], x1: Any, x2: Any, out: Any, dtype: Any, casting: Any
) -> TracedArray:
    """`cores` labels the last axes of each operand, of which "k" is summed."""
    trace, operands = active(), [as_array(x1), as_array(x2)]
    pairs, name = list(zip(operands, cores, strict=True)), ufunc.__name__
    for number, (x, core) in enumerate(pairs):
        if x.ndim < len(core):
            raise ValueError(
                f"{name}: Input operand {number} does not have enough dimensions "
                f"(has {x.ndim}, requires {len(core)})"
            )
    wanted = None if dtype is None else np.dtype(dtype)
    element = element_type(loop_types(ufunc, (*(x.dtype for x in operands), None), wanted, casting)[0])
    if element.kind == "c":
        raise NoLowering("complex numbers are not compiled")
    first, second = (dict(zip(core, x.dims[-len(core) :], strict=True)) for x, core in pairs)
    if not trace.sizes.equal(first["k"], second["k"]):
        raise ValueError(
            f"{name}: Input operand 1 has a mismatch in its core dimension 0, with gufunc signature "
            f"{ufunc.signature} (size {trace.sizes.typical(second['k'])} "
            f"is different from {trace.sizes.typical(first['k'])})"
        )
    batch = broadcast_dims([x.dims[: -len(core)] for x, core in pairs])
    size: dict[Any, Any] = {**dict(enumerate(batch)), **second, **first}

    def term(x: TracedArray, core: str) -> Term:
        # An axis that would be stretched is left out, so that the product can be one large matmul.
        own = trace.sizes.resolve_all(x.dims[: -len(core)])
        labels = (*(axis for axis, dim in enumerate(own, len(batch) - len(own)) if dim != 1), *core)
        return Term(
            trace.reshape(trace.convert(x.read(), element), tuple(map(size.__getitem__, labels))), labels
        )

    kept = [label for label in size if label != "k"]
    result = contract(term(*pairs[0]), term(*pairs[1]), kept)
    value = result.arranged([label for label in kept if label in result.labels])
    value = trace.reshape(value, tuple(size[label] for label in kept))
    return deliver(
        new_array(value, None, len(batch) < 2 or all(map(is_plain, operands)), is_scalar=True), out
    )


for _name, _cores in {"vecdot": ("k", "k"), "matvec": ("mk", "k"), "vecmat": ("k", "km")}.items():
    if _ufunc := getattr(np, _name, None):  # the last two came with NumPy 2.2
        implements(_ufunc)(functools.partial(_vector_product, _ufunc, _cores))


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> TracedArray:
    return call_ufunc(np.vecdot, *(moveaxis(as_array(x), axis, -1) for x in (x1, x2)))


def _tensordot(a: TracedArray, b: TracedArray, of_a: Sequence[int], of_b: Sequence[int]) -> Value:
    trace, element = active(), common_type([a, b])
    for i, j in zip(of_a, of_b, strict=True):
        if not trace.sizes.equal(a.dims[i], b.dims[j]):
            show, typical = trace.sizes.show, trace.sizes.typical
            raise ValueError(
                f"shapes {show(a.dims)} and {show(b.dims)} not aligned: "
                f"{typical(a.dims[i])} (dim {i}) != {typical(b.dims[j])} (dim {j})"
            )
    shared = dict(zip(of_b, of_a, strict=True))
    first = Term(trace.convert(a.read(), element), tuple(range(a.ndim)))
    second = Term(trace.convert(b.read(), element), tuple(shared.get(j, a.ndim + j) for j in range(b.ndim)))
    labels = [label for label in (*first.labels, *second.labels) if label not in of_a]
    return contract(first, second, labels).arranged(labels)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    a, b = as_array(a), as_array(b)
    if not isinstance(axes, list | tuple | np.ndarray):
        count = operator.index(axes)
        axes = range(-count, 0), range(count)
    given_a, given_b = axes
    of_a, of_b = as_axes(given_a, a.ndim), as_axes(given_b, b.ndim)
    if len(of_a) != len(of_b):
        raise ValueError("shape-mismatch for sum")
    return new_array(_tensordot(a, b, of_a, of_b))


def _product(a: Any, b: Any, from_end: int) -> TracedArray:
    a, b = as_array(a), as_array(b)
    if not a.dims or not b.dims:
        result = call_ufunc(np.multiply, a, b)
        return new_array(result.read(), None, False, is_scalar=True)
    return new_array(_tensordot(a, b, [a.ndim - 1], [max(b.ndim - from_end, 0)]), is_scalar=True)


@implements(np.dot, np.ndarray.dot)
def dot(a: Any, b: Any, out: Any = None) -> TracedArray:
    return deliver(_product(a, b, 2), out)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> TracedArray:
    return _product(a, b, 1)


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> TracedArray:
    if as_array(a).element.kind == "c":
        raise NoLowering("complex numbers are not compiled")
    return _product(flatten(a), flatten(b), 1)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> TracedArray:
    return call_ufunc(np.multiply, flatten(a)[:, None], flatten(b), out=out)
