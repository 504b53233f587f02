"""Ops that cut, join and pad."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from assay.ir.dtypes import I64
from assay.ir.graph import Value
from assay.lowering.padding import added_widths, after_cuts
from assay.onnx.known import NeedsValue
from assay.onnx.ops.common import Lowering, axis_of, np
from assay.onnx.ops.moving import axes_of, moves, sizes_of, with_room
from assay.ops import Concatenate, Convert, Elementwise, Iota, Reshape
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.found_sizes import representative, require_equal
from assay.tracing.arrays.indexing import along
from assay.tracing.arrays.keys import pieces
from assay.tracing.arrays.state import active
from assay.tracing.arrays.taking import taken
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.arrays.value_ranges import lies_within


@moves("Slice")
def slice_(node: Lowering, x: Any, *given: Any, starts: Any = (), ends: Any = (), axes: Any = None) -> Any:
    steps = None
    if given:
        starts, ends, axes, steps = (*given, None, None)[:4]
    if starts is None or ends is None:
        raise ValueError("it needs starts and ends")
    count = int(starts.size) if given else len(starts)
    axes = axes_of(node, range(count) if axes is None else axes, x.ndim)
    steps = [1] * count if steps is None else node.value(steps).ravel().tolist()
    if not count == len(axes) == len(steps) == (ends.size if given else len(ends)):
        raise ValueError("its starts, ends, axes and steps differ in length")
    if given:
        try:
            starts, ends = node.ints(starts), node.ints(ends)
        except NeedsValue:
            if any(step != 1 for step in steps):
                raise
            for place, axis in enumerate(axes):
                x = _moving_window(node, x, axis, *(_element(bounds.read(), place) for bounds in given[:2]))
            return x
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and start < -x.shape[axis]:  # which Python would take for the place before the first
            start = 0
        x = along(x, axis, start, end, step)
    return x


def _element(vector: Value, place: int) -> Value:
    """As a value of its own, if the vector was joined from such."""
    if vector.type.count == 1:
        return vector
    if vector.node and isinstance(vector.node.op, Concatenate) and len(vector.shape) == 1:
        for part in vector.node.inputs:
            if place < (length := active().sizes.pin(part.shape[0])):
                return _element(part, place)
            place -= length
    value: Value = new_array(vector).reshape(-1)[place].read()
    return value


def _with_offset(node: Lowering, value: Value) -> tuple[Value, int]:
    """One number as another and a constant."""
    offset = 0
    while value.node:
        op, inputs = value.node.op, value.node.inputs
        if isinstance(op, Reshape) or (op == Convert(I64) and inputs[0].dtype.kind == "i"):
            value = inputs[0]
        elif op == Elementwise("add") and (fixed := node.constant(new_array(inputs[1]))) is not None:
            value, offset = inputs[0], offset + fixed.item()
        else:
            break
    return value, offset


def _moving_window(node: Lowering, x: Any, axis: int, start: Value, end: Value) -> Any:
    """`x[i : i + width]` needs no value if it is known to lie inside, as when `i` counts a loop's turns."""
    trace, (first, low), (last, high) = active(), _with_offset(node, start), _with_offset(node, end)
    width = high - low
    if (
        representative(first) is representative(last)
        and width > 0
        and lies_within(start, 0, x.dims[axis] - width)
    ):
        places = trace.apply("add", trace.shared(Iota(width)), trace.reshape(trace.convert(start, I64), ()))
        return new_array(taken(x.read(), places, axis))
    return along(x, axis, *(node.ints(new_array(bound))[0] for bound in (start, end)))


def cut_into(x: Any, axis: int, lengths: Sequence[Any]) -> list[Any]:
    dims = sizes_of(lengths)
    problem = ValueError, "the parts have {} elements in all, and the axis has {}", sum(dims), x.dims[axis]
    require_equal(sum(dims), x.dims[axis], problem)
    return pieces(x, axis, dims)


@moves("Split")
def split(
    node: Lowering, x: Any, given: Any = None, *, axis: int = 0, split: Any = (), num_outputs: int = 0
) -> Any:
    axis, count = axis_of(axis, x.ndim), num_outputs or node.output_count
    lengths, size = split if given is None else node.ints(given), x.shape[axis]
    if not lengths and num_outputs:
        longest = (size + count - 1) // count
        lengths = [longest] * (count - 1) + [size - longest * (count - 1)]
    lengths = lengths or [size // count] * count
    if len(lengths) != node.output_count:
        raise ValueError(f"it has {len(lengths)} parts for {node.output_count} outputs")
    return tuple(cut_into(x, axis, lengths))


@moves("Concat")
def concat(node: Lowering, *parts: Any, axis: int) -> Any:
    if len({x.dtype for x in parts}) > 1:
        raise ValueError(f"its inputs differ in type: {', '.join(str(x.dtype) for x in parts)}")
    # Exports start a cache as a placeholder whose other axes don't fit, which ONNX Runtime lets pass.
    filled = [x for x in parts if x.dims[axis_of(axis, x.ndim)] != 0]
    return np.concatenate(filled or parts[:1], axis)


@moves("Pad")
def pad(
    node: Lowering,
    x: Any,
    given: Any = None,
    fill: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    pads: Any = (),
    value: float = 0.0,
) -> Any:
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ValueError(f"there is no mode {mode!r}")
    axes = axes_of(node, range(x.ndim) if axes is None else axes, x.ndim)
    widths = pads if given is None else node.ints(given)
    if len(widths) != 2 * len(axes):
        raise ValueError(f"it has {len(widths)} pads for {len(axes)} axes")
    fill = x.dtype.type(value) if fill is None or 0 in fill.dims else fill.reshape(())
    return _padded(x, {axis: widths[place :: len(axes)] for place, axis in enumerate(axes)}, mode, fill)


def _padded(x: Any, widths: dict[int, Any], mode: str, fill: Any) -> Any:
    """Negative widths cut, which comes first."""
    pairs = [widths.get(axis, (0, 0)) for axis in range(x.ndim)]
    dims = with_room(sizes_of([n + sum(pair) for n, pair in zip(x.shape, pairs, strict=True)]), x.itemsize)
    x, pairs = after_cuts(x, pairs), added_widths(pairs)
    if 0 in x.dims:
        if mode != "constant" and 0 not in dims:
            raise ValueError(f"the mode {mode!r} can't pad an empty tensor")
        return new_array(active().broadcast(np.asarray(fill).read(), dims))
    if all(as_dim(width) == 0 for pair in pairs for width in pair):
        return x
    return np.pad(x, pairs, constant_values=fill) if mode == "constant" else np.pad(x, pairs, mode)


@moves("CenterCropPad")
def center_crop_pad(node: Lowering, x: Any, shape: Any, *, axes: Any = None) -> Any:
    sizes, axes, widths = node.ints(shape), axes_of(node, axes or range(x.ndim), x.ndim), {}
    if len(sizes) != len(axes):
        raise ValueError(f"it has {len(sizes)} sizes for {len(axes)} axes")
    for axis, size in zip(axes, sizes, strict=True):
        extra = size - x.shape[axis]
        before = extra // 2 if extra >= 0 else -(-extra // 2)
        widths[axis] = before, extra - before
    return _padded(x, widths, "constant", x.dtype.type(0))
