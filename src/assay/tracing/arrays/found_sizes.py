"""Sizes that come from data. No guard can speak of them, so the graph compares them during the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from assay.ir.dtypes import I64
from assay.ir.graph import Value
from assay.ir.size import Dim, Shape
from assay.ops import Constant, Convert, DefineSize, Elementwise, Gather, Iota, Reduce, SizeValue, View
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.state import active
from assay.tracing.arrays.storage import inverse

# An exception class, a message, and what takes the place of each `{}` in it: a size, a shape or a 0-d value.
Problem: TypeAlias = tuple[type[Exception], str, *tuple[Dim | Shape | Value, ...]]

_COMPARED_OPS = (Elementwise, Convert, View, Constant, Iota, SizeValue, Reduce, Gather)


def representative(value: Value) -> Value:
    """One value that stands for all that are computed alike, such as two spellings of `x > 0`."""
    memo, pending = active().memo, [value]
    while pending:
        current = pending.pop()
        node = current.node
        if ("representative", current) in memo:
            continue
        if node is None or not isinstance(node.op, _COMPARED_OPS):
            memo["representative", current] = current
        elif missing := [x for x in node.inputs if ("representative", x) not in memo]:
            pending += [current, *missing]
        else:
            recipe = ("recipe", node.op, *(memo["representative", x] for x in node.inputs))
            memo["representative", current] = memo.setdefault(recipe, current)
    return memo["representative", value]


def found_size(value: Value, guess: Dim) -> Dim:
    """A 0-d int64 that is known not to be negative, as a size. The guess steers only the schedules."""
    trace = active()
    key = ("found size", representative(value))
    if key not in trace.memo:
        size = trace.memo[key] = trace.sizes.new(FOUND, max(trace.sizes.typical(guess), 0))
        trace.memo["definition", size] = value
        trace.add_node(DefineSize(repr(size)), value)
    return trace.memo[key]


def size_as_value(dim: Dim) -> Value:
    """Where the size came from a value, that one: kernels can then use it with no step in between."""
    trace = active()
    return trace.memo.get(("definition", dim)) or trace.size_value(dim)


def is_found(*dims: Dim) -> bool:
    return any(mentions(dim, FOUND) for dim in dims)


def require(condition: Value, problem: Problem) -> None:
    """Raise in each call in which the condition is false."""
    kind, message, *parts = problem
    numbers: list[Value] = []

    def spelled(part: Dim | Shape | Value) -> str:
        if isinstance(part, tuple):
            return f"({','.join(map(spelled, part))}{',' if len(part) == 1 else ''})"
        if isinstance(part, int):
            return str(part)
        numbers.append(part if isinstance(part, Value) else size_as_value(part))
        return f"{{{len(numbers) - 1}}}"

    message = message.format(*map(spelled, parts))
    active().require(condition, kind, message, *numbers)


def failure(problem: Problem) -> Exception:
    """The error for the example's sizes."""
    kind, message, *parts = problem
    sizes = active().sizes
    return kind(message.format(*(sizes.show(x) if isinstance(x, tuple) else sizes.typical(x) for x in parts)))  # type: ignore[arg-type]


def require_equal(left: Dim, right: Dim, problem: Problem) -> None:
    """After this, a reshape may give a value the one size in place of the other."""
    trace = active()
    if is_found(left - right):
        require(trace.apply("equal", size_as_value(left), size_as_value(right)), problem)
    elif not trace.sizes.equal(left, right):
        raise failure(problem)


def require_same_shape(left: Shape, right: Shape, problem: Problem) -> None:
    for pair in zip((len(left), *left), (len(right), *right), strict=False):
        require_equal(*pair, problem)


def clash(shapes: Sequence[Shape]) -> bool:
    """Whether only the data can tell how these shapes broadcast."""
    if not any(is_found(*shape) for shape in shapes):
        return False
    return any(len(column) > 1 and is_found(*column) for column in _columns(shapes))


def _columns(shapes: Sequence[Shape]) -> list[list[Dim]]:
    """For each axis of the broadcast shape, the distinct sizes on it other than 1."""
    rank = max(map(len, shapes))
    rows = [(1,) * (rank - len(shape)) + active().sizes.resolve_all(shape) for shape in shapes]
    return [[dim for dim in dict.fromkeys(column) if dim != 1] for column in zip(*rows, strict=True)]


def broadcast_found(values: Sequence[Value], problem: Problem) -> list[Value]:
    """The values with their found axes stretched as NumPy would, so that the rest can be left to guards."""
    trace = active()
    goal: list[Dim | None] = []
    for column in _columns([value.shape for value in values]):
        found = [dim for dim in column if is_found(dim)]
        known = [dim for dim in column if found and dim not in found and not trace.sizes.equal(dim, 1)]
        size = known[0] if known else found[0] if found else None
        for other in () if known else found[1:]:
            assert size is not None
            first = size_as_value(size)
            longer = trace.apply("where", trace.apply("equal", first, 1), size_as_value(other), first)
            size = size if trace.sizes.always_at_least(size, 2) else found_size(longer, size)
        goal.append(size)
    results = []
    for value in values:
        for axis, size in enumerate(goal[len(goal) - len(value.shape) :]):
            if size is not None and is_found(value.shape[axis]):
                value = _stretched_axis(value, axis, size, problem)
        results.append(value)
    return results


def stretch_found(value: Value, dims: Shape, problem: Problem) -> Value:
    """A value that is to be broadcast to `dims`, with each axis stretched where either size is found."""
    for axis in range(-min(len(value.shape), len(dims)), 0):
        if value.shape[axis] != 1 and is_found(value.shape[axis], dims[axis]):
            value = _stretched_axis(value, axis + len(value.shape), dims[axis], problem)
    return value


def _stretched_axis(value: Value, axis: int, size: Dim, problem: Problem) -> Value:
    trace, own = active(), value.shape[axis]
    dims = (*value.shape[:axis], size, *value.shape[axis + 1 :])
    if trace.sizes.always_equal(own, size):
        return trace.reshape(value, dims)
    if trace.sizes.always_at_least(own, 2):
        require_equal(own, size, problem)
        return trace.reshape(value, dims)
    length = size_as_value(own)
    fits = trace.apply("equal", length, size_as_value(size)), trace.apply("equal", length, 1)
    require(trace.apply("bitwise_or", *fits), problem)
    # Gather clips its indices, so an axis of size 1 is repeated and any other is left as it is.
    order = (axis, *(a for a in range(len(dims)) if a != axis))
    rows = trace.add(Gather(), trace.transpose(value, order), trace.shared(Iota(size)))
    return trace.transpose(rows, inverse(order))


def as_count(value: Value, problem: Problem) -> Dim:
    """A 0-d integer from data as a size. It must not be negative."""
    trace = active()
    value = trace.convert(value, I64)
    require(trace.apply("greater_equal", value, 0), problem)
    return found_size(value, 256)
