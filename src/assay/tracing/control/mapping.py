"""A function applied to each element of a batch, in a trace or outside one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.ops import Broadcast, Reshape
from assay.tracing.arrays import TracedArray, current_trace, traceable
from assay.tracing.arrays.regions import Region
from assay.tracing.arrays.state import active, mistake, refuse, user_location
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.eager import Declined, interpreted
from assay.tracing.control.effects import without_effects
from assay.tracing.control.forms import (
    Form,
    common_size,
    form_of,
    graph_value,
    in_trace,
    is_in_order,
    leaf_of,
    memory_of,
)
from assay.tracing.control.live import is_live_here, live, seen_size
from assay.tracing.control.state import Stack
from assay.tracing.control.trees import Mismatch, Tree, class_of, flatten
from assay.transforms.vmap import batch


@traceable
def mapped(
    fn: Callable[..., Any], in_axes: Any, out_axes: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    elements = _Batch(in_axes, args, kwargs)
    if is_live_here() and elements.size:
        return _looped(live(fn), elements, out_axes)
    if current_trace() is not None:
        return _traced(fn, elements, out_axes)
    try:
        return interpreted(mapped, fn=fn, in_axes=in_axes, out_axes=out_axes, args=args, kwargs=kwargs)
    except Declined as declined:
        if not elements.size:
            problem = (
                "vmap: with an empty batch, only tracing the function could show the types of its results"
            )
            raise mistake(ValueError, f"{problem}, and that failed: {declined.cause}") from None
    return _looped(fn, elements, out_axes)


class _Argument(NamedTuple):
    tree: Tree | None  # None if it is passed on whole
    leaves: list[Any]
    places: list[int]  # of the leaves that are mapped


class _Batch:
    """The arguments, and in `stacks` those of their leaves that are mapped, with that axis first."""

    def __init__(self, in_axes: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not isinstance(in_axes, tuple | list):
            in_axes = [in_axes] * len(args)
        if len(in_axes) != len(args):
            problem = (
                f"vmap: in_axes has {len(in_axes)} items, but the call has {len(args)} positional arguments"
            )
            raise mistake(ValueError, problem)
        self._keywords = list(kwargs)
        self._arguments: list[_Argument] = []
        self.stacks: list[Any] = []
        self.shared: list[Any] = []
        sizes: dict[str, Dim] = {}
        names = [*range(len(args)), *map(repr, kwargs)]
        for name, value, prefix in zip(
            names, (*args, *kwargs.values()), [*in_axes, *[0] * len(kwargs)], strict=True
        ):
            tree, leaves = (None, [value]) if prefix is None else flatten(value)
            axes = [None] if tree is None else _axes(tree, prefix, "in_axes", f"argument {name}")
            self._arguments.append(_Argument(tree, leaves, [p for p, a in enumerate(axes) if a is not None]))
            for path, leaf, axis in zip(tree.paths() if tree else [""], leaves, axes, strict=True):
                if axis is None:
                    self.shared.append(leaf)
                    continue
                shape = form_of(leaf, "vmap", f"argument {name}{path}").shape
                axis = _within(axis, len(shape), "in_axes", f"argument {name}{path}")
                sizes[f"axis {axis} of argument {name}{path}"] = seen_size(shape[axis])
                self.stacks.append(np.moveaxis(leaf, axis, 0) if axis else leaf)
        if not sizes:
            raise mistake(ValueError, "vmap: no argument is mapped; in_axes must name an axis of some array")
        self.size = common_size("vmap", sizes)

    def arguments(self, rows: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """For one element, given a row of each stack."""
        values, remaining = [], iter(rows)
        for tree, leaves, places in self._arguments:
            leaves = list(leaves)
            for place in places:
                leaves[place] = next(remaining)
            values.append(leaves[0] if tree is None else tree.build(leaves))
        count = len(values) - len(self._keywords)
        return values[:count], dict(zip(self._keywords, values[count:], strict=True))


def _axes(tree: Tree, prefix: Any, option: str, name: str) -> list[int | None]:
    try:
        axes = tree.spread(prefix)
    except Mismatch as mismatch:
        path, found, given = mismatch.args
        raise mistake(ValueError, f"vmap: {name}{path} is {found}, but {option} has {given} there") from None
    for axis in axes:
        if axis is not None and (class_of(axis) is bool or not hasattr(class_of(axis), "__index__")):
            raise mistake(
                TypeError, f"vmap: {option} must hold ints and None, not a {class_of(axis).__name__}"
            )
    return [None if axis is None else operator.index(axis) for axis in axes]


def _within(axis: int, rank: int, option: str, name: str) -> int:
    if not -rank <= axis < rank:
        advice = "; None passes it whole to each element" if option == "in_axes" else ""
        raise mistake(
            ValueError, f"vmap: {option} names axis {axis} of {name}, which has {rank} axes{advice}"
        )
    return axis % rank


def _placed(stack: Any, axis: int, path: str) -> Any:
    axis = _within(axis, stack.ndim, "out_axes", f"the result{path}")
    return np.moveaxis(stack, 0, axis).copy() if axis else stack


def _varies(path: str) -> Exception:
    problem = f"vmap: out_axes is None for the result{path}, which is not the same for all elements"
    return mistake(ValueError, f"{problem}; give it an axis")


def _looped(fn: Callable[..., Any], elements: _Batch, out_axes: Any) -> Any:
    assert isinstance(elements.size, int)
    results = Stack("vmap", "result", elements.size)
    for position in range(elements.size):
        args, kwargs = elements.arguments([stack[position] for stack in elements.stacks])
        result = fn(*args, **kwargs)
        results.put(position, result)
    tree, stacks = flatten(results.build())
    axes, leaves = _axes(tree, out_axes, "out_axes", "the result"), tree.match(result)
    for place, (path, stack, axis) in enumerate(zip(tree.paths(), stacks, axes, strict=True)):
        if axis is not None:
            leaves[place] = _placed(stack, axis, path)
        elif not ((stack == stack[0]) | (stack != stack)).all():
            raise _varies(path)
    return tree.build(leaves)


def _traced(fn: Callable[..., Any], elements: _Batch, out_axes: Any) -> Any:
    trace, size = active(), elements.size
    stacks: list[TracedArray] = list(map(in_trace, elements.stacks))
    starts = [trace.reshape(x.read(), (size, *x.dims[1:])) for x in stacks]
    with Region("vmap") as region:
        rows = [
            new_array(region.input(value, is_stack=True), None, is_in_order(stack), is_scalar=True)
            for value, stack in zip(starts, stacks, strict=True)
        ]
        args, kwargs = elements.arguments(rows)
        result = without_effects("vmap", lambda *given: fn(*given, **kwargs), *args, shared=elements.shared)
        tree, leaves = flatten(result)
        paths, axes = tree.paths(), _axes(tree, out_axes, "out_axes", "the result")
        forms = [form_of(leaf, "vmap", f"the result{path}") for path, leaf in zip(paths, leaves, strict=True)]
        updated = [
            (stack, row)
            for stack, row in zip(stacks, rows, strict=True)
            if row.storage.value not in region.inputs
        ]
        for value in (*map(graph_value, leaves, forms), *(row.read() for _, row in updated)):
            region.output(value)
    captured = region.captured()
    if region.written or any(_is_shared(stack, stacks, captured) for stack, _ in updated):
        refuse("the function given to assay.vmap updates an array that other elements can see")
    trace.builder.location = user_location()
    flags = [True] * len(starts) + [False] * len(captured)
    values = batch(trace.builder, region.graph(captured), [*starts, *captured], flags, size)
    for (stack, _), value in zip(updated, values[len(leaves) :], strict=True):
        stack.write(trace.reshape(value, stack.dims))
    return tree.build(map(_result, values, forms, axes, paths))


def _is_shared(stack: TracedArray, stacks: Sequence[TracedArray], captured: Sequence[Value]) -> bool:
    memory = memory_of(stack)
    is_read = any(storage.value in captured for storage in memory)
    return is_read or sum(other.storage in memory for other in stacks) > 1


def _result(stack: Value, form: Form, axis: int | None, path: str) -> Any:
    if axis is not None:
        return _placed(new_array(stack), axis, path)
    # Batching ends by stretching what is the same for all elements.
    node = stack.node
    if (
        node is None
        or not isinstance(node.op, Broadcast | Reshape)
        or node.inputs[0].shape != stack.shape[1:]
    ):
        raise _varies(path)
    return leaf_of(node.inputs[0], form)
