"""The steps of a device's program that run on the host: their operands are copied there, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from assay.counters import count
from assay.devices.array import DeviceArray, span
from assay.devices.call import Call
from assay.devices.native import call_on_device
from assay.devices.transfer import memory_of
from assay.ir.graph import Array, TensorType
from assay.ir.size import Symbol, evaluate
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import CallNative, CallPython, Place, RunOnHost
from assay.ops import NativeCall
from assay.runtime.host import run_host_node

Define: TypeAlias = Callable[[Call, Mapping[Symbol, int]], None]


def run_on_host(step: RunOnHost, define: Define, call: Call) -> None:
    node, sizes = step.node, dict(call.sizes)
    inputs = [_read(call, place, value.type) for place, value in zip(step.inputs, node.inputs, strict=True)]
    results = run_host_node(node, inputs, sizes)
    define(call, {symbol: sizes[symbol] for symbol in node.op.defines})
    for place, value, result in zip(step.outputs, node.outputs, results, strict=True):
        if place.buffer in call.frame.memory.late:
            call.allocate(place.buffer)
        _write(call.view(place, value.type), result)


def call_native(step: CallNative, call: Call) -> None:
    node, op = step.node, step.node.op
    assert isinstance(op, NativeCall)
    types = [value.type for value in (*node.inputs, *node.outputs)]
    places = [Place(buffer, Place.new(t).strides) for buffer, t in zip(step.buffers, types, strict=True)]
    views, first = [*map(call.view, places, types)], len(node.inputs)
    sizes = [dim for view in views for dim in view.shape]
    if op.function.takes_device_memory and op.function.goes_straight(sizes):
        if status := call_on_device(op.function, [x.address for x in views], sizes, call.device):
            raise op.failure(status, node.location)
        return
    if not op.function.takes_device_memory:
        count("host_calls")
    results = [np.empty(view.shape, view.dtype) for view in views[first:]]
    if status := op.function(*(view.numpy() for view in views[:first]), *results):
        raise op.failure(status, node.location)
    for view, result in zip(views[first:], results, strict=True):
        _write(view, result)


def call_python(step: CallPython, call: Call) -> None:
    """The reference of a kernel that failed its check. It may touch any part of its buffers."""
    count("host_calls")
    buffers = dict.fromkeys(item.buffer for item in step.operands if isinstance(item, Element))
    copies = {buffer: _Copy(call, buffer) for buffer in buffers if buffer.data is None}

    def address(element: Element) -> int:
        data = element.buffer.data
        first = copies[element.buffer].first if data is None else data.ctypes.data
        return int(first + evaluate(element.offset, call.sizes) * element.dtype.size)

    step.function(*(address(x) if isinstance(x, Element) else evaluate(x, call.sizes) for x in step.operands))
    for copy in copies.values():
        if not np.array_equal(copy.memory, copy.before):
            call.device.copy_in(copy.start, copy.memory)


class _Copy:
    def __init__(self, call: Call, buffer: Buffer) -> None:
        if isinstance(x := call.given.get(buffer), np.ndarray | DeviceArray):
            low, high = span(x.shape, x.strides, buffer.dtype.size)
        else:
            low, high = 0, evaluate(buffer.size, call.sizes)
        self.start, self.memory = call.address(buffer) + low, np.empty(high - low, np.uint8)
        if high > low:
            call.device.copy_out(self.memory, self.start)
        self.first, self.before = self.memory.ctypes.data - low, self.memory.copy()


def _read(call: Call, place: Place, type: TensorType) -> Array:
    array = call.view(place, type).numpy()
    array.flags.writeable = False
    return array


def _write(view: DeviceArray, result: Array) -> None:
    if not view.size:
        return
    if view.strides != result.strides or memory_of(result)[0].size != result.nbytes:
        low, high = span(view.shape, view.strides, view.dtype.itemsize)
        is_dense = high - low == result.nbytes
        room = np.empty(high - low, np.uint8)
        laid_out = np.ndarray(view.shape, view.dtype, room, -low, view.strides) if is_dense else view.numpy()
        laid_out[...], result = result, laid_out
    memory, start = memory_of(result)
    view.device.copy_in(view.address - start, memory)
