"""Hands the bare op of a kernel to a user's function. The epilogue becomes a kernel of its own."""

from __future__ import annotations

import ctypes
import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from assay.cpu.finish import with_product
from assay.ir.graph import Array
from assay.ir.size import Symbol, coefficient, evaluate, substitute
from assay.kernels.convolution import Direction, geometry
from assay.kernels.distinct import Distinct, Use
from assay.kernels.expr import Buffer, Convolution, Element, dense_element, extent, step_of
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.kernels.steps import CallPython, Step
from assay.ops.convolution import Conv

Sizes = Mapping[Symbol, int]


class View(NamedTuple):
    """An element as an array, each of whose axes runs through some loops."""

    element: Element
    axes: tuple[tuple[Symbol, ...], ...]

    @property
    def loops(self) -> list[Symbol]:
        return [axis for group in self.axes for axis in group]

    def array(self, address: int, sizes: Sizes) -> Array:
        dtype, size = self.element.dtype.numpy, self.element.dtype.size
        lengths = {axis: evaluate(extent(axis), sizes) for axis in self.loops}
        shape = [math.prod(lengths[axis] for axis in group) for group in self.axes]
        if 0 in shape:
            return np.empty(shape, dtype)
        steps = [size * evaluate(step_of(self.element, axis), sizes) for axis in lengths]
        reaches = [(count - 1) * step for count, step in zip(lengths.values(), steps, strict=True)]
        low, high = sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + size
        first = address + size * evaluate(self.element.start, sizes)
        memory = memoryview((ctypes.c_char * (high - low)).from_address(first + low))
        return np.ndarray([*lengths.values()], dtype, memory, -low, steps).reshape(shape)


@dataclass(frozen=True)
class BareOp:
    """A matmul or, with `directions`, a convolution, in the layout that a user's function gets."""

    out: View
    inputs: tuple[View, View]
    directions: tuple[Direction, ...] = ()

    def arguments(self, addresses: Sequence[int], sizes: Sizes) -> tuple[Array, Array, Array, dict[str, Any]]:
        out, a, b = (
            view.array(address, sizes)
            for view, address in zip((self.out, *self.inputs), addresses, strict=True)
        )
        if not self.directions or not (out.size and b.size):
            return out, a, b, {}
        padding, kept = [], []
        for way, length, count, taps in zip(
            self.directions, a.shape[2:], out.shape[2:], b.shape[2:], strict=True
        ):
            before = evaluate(way.before, sizes)
            after = (count - 1) * way.stride + (taps - 1) * way.dilation + 1 - length - before
            # Within a stride, more padding adds no result.
            after = next((usual for usual in (before, 0) if 0 <= usual - after < way.stride), after)
            # Negative padding crops the input, perhaps to nothing.
            padding.append((max(before + min(length + after, 0), 0), max(after + min(length + before, 0), 0)))
            kept.append(slice(max(-before, 0), max(length + min(after, 0), 0)))
        attributes = {
            "stride": tuple(way.stride for way in self.directions),
            "padding": tuple(padding),
            "dilation": tuple(max(way.dilation, 1) for way in self.directions),
            "groups": a.shape[1] // b.shape[1],
        }
        return out, a[:, :, *kept], b, attributes

    def reference(self, shape: tuple[int, ...], a: Array, b: Array, attributes: dict[str, Any]) -> Array:
        if not self.directions:
            return np.asarray(a @ b)
        before = tuple(pair[0] for pair in attributes["padding"])
        op = Conv(shape[2:], attributes["stride"], attributes["dilation"], before, attributes["groups"])
        return np.moveaxis(op.reference(np.moveaxis(a, 1, -1), np.moveaxis(b, (1, 0), (-2, -1))), -1, 1)


def bare_op(kernel: Kernel) -> BareOp | None:
    """None if the operands are not arrays with strides."""
    stage = kernel.stages[0]
    assert stage.contraction is not None
    if isinstance(stage.contraction, Convolution):
        parts = geometry(stage)
        if parts is None or any(way.stride < 1 or way.dilation < 0 for way in parts.directions):
            return None
        ways, outputs = parts.directions, (*parts.groups, *parts.outputs)
        x = View(parts.x, (parts.batch, (*parts.groups, parts.channel), *((way.source,) for way in ways)))
        w = View(parts.w, (outputs, (parts.channel,), *((way.tap,) for way in ways)))
        positions = ((way.position,) if way.position else () for way in ways)
        op = BareOp(_result(stage, (parts.batch, outputs, *positions)), (x, w), ways)
    else:
        a, b = stage.contraction.body.args
        if not isinstance(a, Element) or not isinstance(b, Element):
            return None
        m, n = (
            tuple(axis for axis in stage.axes if axis in own)[-1:]
            for own in (a.axes - b.axes, b.axes - a.axes)
        )
        batch, k = [(axis,) for axis in stage.axes if axis not in m + n], stage.contraction.over
        op = BareOp(_result(stage, (*batch, m, n)), (View(a, (*batch, m, k)), View(b, (*batch, k, n))))
    for view in op.inputs:
        offset = view.element.offset
        if not view.element.axes <= {*view.loops} or any(coefficient(offset, x) is None for x in view.loops):
            return None
    return op


def _result(stage: Stage, axes: tuple[tuple[Symbol, ...], ...]) -> View:
    """It is C-contiguous: the stage's own target if that will do, or else a new buffer."""
    assert stage.contraction is not None
    dense = dense_element(stage.contraction.dtype, [axis for group in axes for axis in group])
    is_bare = stage.value is stage.contraction and stage.target.offset == dense.offset
    return View(stage.target if is_bare else dense, axes)


class Handover:
    """The step that calls the function. It gets the addresses of `out` and the inputs, and then the sizes."""

    def __init__(self, distinct: Distinct, op: BareOp, function: Callable[..., Any]) -> None:
        self.distinct, self.op, self.function = distinct, op, function
        (stage,) = distinct.kernel.stages
        self.epilogue: Distinct | None = None
        if (product := op.out.element) is not stage.target:
            rest = with_product(stage, product)
            buffers = tuple(dict.fromkeys(element.buffer for element in (*rest.reads, rest.target)))
            self.epilogue = replace(distinct, kernel=Kernel((rest,), len(rest.axes)), buffers=buffers)

    def steps(self, use: Use) -> list[Step]:
        """What takes the place of a use of the kernel."""
        fixed, product = use.distinct.fixed, self.op.out.element.buffer
        places = dict(zip(self.distinct.buffers, use.places, strict=True))
        places.setdefault(product, Element(Buffer(product.dtype, substitute(product.count, fixed)), 0))
        operands = (places[view.element.buffer] for view in (self.op.out, *self.op.inputs))
        sizes = (fixed.get(symbol, symbol.dim) for symbol in self.distinct.kernel.sizes)
        call = CallPython(self, (*operands, *sizes))
        if self.epilogue is None:
            return [call]
        return [
            call,
            Use(self.epilogue, tuple(places[buffer] for buffer in self.epilogue.buffers), use.nodes),
        ]

    def __call__(self, *operands: int) -> None:
        sizes = dict(zip(self.distinct.kernel.sizes, operands[3:], strict=True))
        out, a, b, attributes = self.op.arguments(operands[:3], sizes)
        if not (out.size and a.size and b.size):
            out[...] = 0
        elif self.function(out, a, b, **attributes) is NotImplemented:  # at sizes that it was not tuned for
            out[...] = self.op.reference(out.shape, a, b, attributes)

    def __reduce__(self) -> Any:
        raise pickle.PicklingError("a program that calls a user's candidate is never stored")
