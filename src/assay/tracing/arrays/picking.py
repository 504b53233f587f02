"""The elements that a key with arrays in it picks: reading them, and writing or combining into them."""

from __future__ import annotations

from assay.ir.graph import Value
from assay.ir.size import Dim, Shape, product
from assay.ops import Gather, Scatter
from assay.tracing.arrays.broadcasting import broadcast_dims, broadcastable, stretches_to
from assay.tracing.arrays.found_sizes import Problem, failure, require_equal, stretch_found
from assay.tracing.arrays.keys import Parts, basic_view, is_index_array, is_mask, keeps_axes
from assay.tracing.arrays.layout import copy_layout, is_plain
from assay.tracing.arrays.positions import check, wrapped
from assay.tracing.arrays.selection import Selection, selected_by
from assay.tracing.arrays.shapes import transposed
from assay.tracing.arrays.state import active
from assay.tracing.arrays.storage import inverse
from assay.tracing.arrays.traced_array import TracedArray, new_array


class Picked:
    """Gather and Scatter index the leading axes, so `view` has the axes that arrays index in front.

    The axes of a mask count as one, which its positions index.
    """

    def __init__(self, x: TracedArray, parts: Parts) -> None:
        self._arrays: list[TracedArray] = []
        self._axes: list[int] = []  # of `x`, for messages
        self._sizes: list[Dim] = []
        selections: list[Selection] = []
        front: list[int] = []
        rest: list[int] = []
        for item, axes in parts:
            first = len(front) + len(rest)
            if keeps_axes(item):
                rest += range(first, first + (1 if item is None else len(axes)))
            elif is_index_array(item):
                front += range(first, first + len(axes))
                if is_mask(item):
                    selections.append(_matched(item, x, axes))
                self._arrays.append(new_array(selections[-1].positions) if is_mask(item) else item)
                self._sizes.append(selections[-1].length if is_mask(item) else x.dims[axes[0]])
                self._axes.append(axes.start)
        self.view = transposed(basic_view(x, parts), (*front, *rest))
        self._rest = self.view.dims[len(front) :]
        self._selection = selections[0] if selections and len(self._arrays) == 1 else None
        problem = "shape mismatch: indexing arrays could not be broadcast together with shapes "
        self._arrays = broadcastable(self._arrays, IndexError, problem)
        try:
            self._chosen = broadcast_dims([array.dims for array in self._arrays])
        except ValueError:
            shown = " ".join(active().sizes.show(array.dims) for array in self._arrays)
            raise IndexError(problem + shown) from None
        before, count = _axes_before(parts), len(self._chosen)
        # The result's axes, as axes of what Gather gives.
        self._order = (
            *range(count, count + before),
            *range(count),
            *range(count + before, count + len(rest)),
        )
        self.dims: Shape = tuple((*self._chosen, *self._rest)[axis] for axis in self._order)

    def read(self) -> TracedArray:
        trace = active()
        rows = trace.add(Gather(), self.base(), *self._positions())
        self._check()
        # In memory NumPy puts the picked axes outermost, and keeps the order of the others.
        count, skipped = len(self._chosen), self.view.ndim - len(self._rest)
        strides = self.view.element_strides()[skipped:]
        order, is_sure = copy_layout(self.view.derive(None, self._rest, strides))
        outermost_first = (*range(count), *(count + axis for axis in order or range(len(self._rest))))
        return new_array(
            trace.transpose(rows, self._order),
            tuple(map(self._order.index, outermost_first)),
            is_sure and all(map(is_plain, self._arrays)),
        )

    def base(self) -> Value:
        return active().reshape(self.view.read(), (*self._sizes, *self._rest))

    def indices(self) -> list[Value]:
        """For a scatter, which then runs only if all are in range."""
        self._check()
        return self._positions()

    def _positions(self) -> list[Value]:
        pairs = zip(self._arrays, self._sizes, strict=True)
        return [active().broadcast(wrapped(array.read(), size), self._chosen) for array, size in pairs]

    def _check(self) -> None:
        for array, size, axis in zip(self._arrays, self._sizes, self._axes, strict=True):
            check(array.read(), size, axis, product(self._chosen))

    def updates(self, value: Value, problem: Problem) -> Value:
        """A value that must broadcast to the result's shape, as Scatter takes it."""
        trace = active()
        value = stretch_found(value, self.dims, problem)
        if not stretches_to(value.shape, self.dims):
            raise failure(problem)
        return trace.transpose(trace.broadcast(value, self.dims), inverse(self._order))

    def assign(self, updates: Value) -> None:
        trace, selection, base = active(), self._selection, self.base()
        if selection and (whole := selection.unselected(updates, 0)) is not None:
            whole = trace.reshape(whole, base.shape)
            self.write(trace.apply("where", selection.spread(base.shape, 0), whole, base))
        else:
            self.write(trace.add(Scatter("set"), base, updates, *self.indices()))

    def write(self, base: Value) -> None:
        self.view.write(active().reshape(base, self.view.dims))


def _matched(mask: TracedArray, x: TracedArray, axes: range) -> Selection:
    for own, axis in zip(mask.dims, axes, strict=True):
        message = (
            f"boolean index did not match indexed array along axis {axis}; size of axis is {{}} but size of "
            "corresponding boolean axis is {}"
        )
        require_equal(own, x.dims[axis], (IndexError, message, x.dims[axis], own))
    return selected_by(mask.read())


def _axes_before(parts: Parts) -> int:
    """How many axes of the result precede the picked ones: none, if those are not side by side in the key."""
    places = [place for place, (item, _) in enumerate(parts) if not keeps_axes(item)]
    if places[-1] - places[0] >= len(places):
        return 0
    return sum(1 if item is None else len(axes) for item, axes in parts[: places[0]])
