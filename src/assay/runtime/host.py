"""The steps of a program that run in Python: host calls, errors, and allocations that depend on data."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.counters import count
from assay.errors import AssayError
from assay.interpret import run_node
from assay.ir.graph import Array, Graph, Node, TensorType
from assay.ir.size import Symbol, evaluate, symbols
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import (
    Allocate,
    CallNative,
    CallPython,
    Place,
    Program,
    Raise,
    RunOnHost,
    Step,
    buffers_used,
)
from assay.ops import Exchange, NativeCall, Require
from assay.runtime.frame import HELD, Frame
from assay.runtime.stopwatch import Stopwatch


class _Memory:
    """Lets NumPy see memory, and keeps its owner alive for as long as any view of it lives."""

    def __init__(self, owner: object, **interface: Any) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, **interface}


class HostSteps:
    """Called with the address of some words: the number of a step, the frame's address, and its operands."""

    stopwatch: Stopwatch  # once the program is linked

    def __init__(self, graph: Graph, program: Program, frame: Frame) -> None:
        self.frame = frame
        self.steps: list[Step] = []
        self.results = {p.buffer: (v.type, p) for v, p in zip(graph.outputs, program.outputs, strict=True)}
        self.keep: list[object] = []  # whatever the native code points to

    def add(self, step: Step) -> int:
        """The step's number. Gives a word of the frame to all that it needs."""
        if isinstance(step, RunOnHost):
            node = step.node
            dims = [
                *node.op.sizes(),
                *(dim for value in (*node.inputs, *node.outputs) for dim in value.shape),
            ]
            places = (*step.inputs, *step.outputs)
            self._reserve(
                [place.buffer for place in places], [*dims, *(s for p in places for s in p.strides)]
            )
        elif isinstance(step, Allocate):
            result = self.results.get(step.buffer)
            self._reserve([step.buffer], [step.buffer.count, *(result[0].shape if result else ())])
        elif isinstance(step, Raise | CallNative):
            self._reserve(buffers_used(step), ())
        self.steps.append(step)
        return len(self.steps) - 1

    def _reserve(self, buffers: Sequence[Buffer], dims: Sequence[Any]) -> None:
        for buffer in buffers:
            self.frame.address(Element(buffer, 0))
            self.frame.slot(("owner", self.frame.home(buffer)))
        for symbol in frozenset().union(*map(symbols, dims)):
            self.frame.slot(symbol.dim)

    def __call__(self, operands: int) -> None:
        number, address = (ctypes.c_int64 * 2).from_address(operands)
        step, call = self.steps[number], _Call(self, address)
        if isinstance(step, Raise):
            assert isinstance(step.node.op, Require)
            raise step.node.op.failure(step.node.location, [*map(call.number, step.numbers)])
        if isinstance(step, CallNative):  # Python hears of it only when it has failed
            assert isinstance(step.node.op, NativeCall)
            raise step.node.op.failure(int(call.number(step.status)), step.node.location)
        if isinstance(step, Allocate):
            call.allocate(step.buffer)
        elif isinstance(step, CallPython):
            count("host_calls")
            step.function(*(ctypes.c_int64 * len(step.operands)).from_address(operands + 16))
        else:
            call.run(step)


def run_host_node(node: Node, inputs: Sequence[Array], sizes: dict[Symbol, int]) -> list[Array]:
    if not isinstance(node.op, Exchange):
        count("host_calls")
    try:
        return run_node(node, inputs, sizes)
    except Exception as problem:
        if node.location and not isinstance(problem, AssayError):
            problem.add_note(f"in {node.op.label}, called at {node.location}")
        raise


class _Sizes(dict[Symbol, int]):
    """Reads sizes from the frame as they are asked for."""

    def __init__(self, call: _Call) -> None:
        self.call = call

    def __missing__(self, symbol: Symbol) -> int:
        return int(self.call.words[self.call.frame.slots[symbol.dim]])


class _Call:
    def __init__(self, steps: HostSteps, address: int) -> None:
        self.frame, self.results = steps.frame, steps.results
        self.words = ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))
        self.sizes = _Sizes(self)

    def object_at(self, name: Any) -> Any:
        address = self.words[self.frame.slots[name]]
        return ctypes.cast(address, ctypes.py_object).value if address else None

    def view(self, place: Place, type: TensorType, writable: bool) -> Array:
        buffer, dtype = place.buffer, type.dtype.numpy
        shape = tuple(evaluate(dim, self.sizes) for dim in type.shape)
        if 0 in shape:
            return np.empty(shape, dtype)
        first, second, third = self.frame.address(Element(buffer, 0))
        memory = _Memory(
            self.object_at(("owner", self.frame.home(buffer))) if buffer.data is None else buffer.data,
            shape=shape,
            typestr=f"|V{dtype.itemsize}",
            data=(self.words[first] + self.words[second] + third, not writable),
            strides=tuple(evaluate(stride, self.sizes) * dtype.itemsize for stride in place.strides),
        )
        view = np.asarray(memory).view(dtype)
        return view if writable or memory.owner is not None else view.copy()  # a scalar in the frame has none

    def number(self, buffer: Buffer) -> Array:
        return self.view(Place(buffer, ()), TensorType(buffer.dtype, ()), False)

    def allocate(self, buffer: Buffer) -> None:
        if buffer in self.results:
            type, place = self.results[buffer]
            shape = [evaluate(dim, self.sizes) for dim in type.shape]
            strides = [evaluate(stride, self.sizes) * buffer.dtype.size for stride in place.strides]
            array = np.ndarray(shape, buffer.dtype.numpy, strides=None if 0 in shape else strides)
        else:
            array = np.empty(evaluate(buffer.count, self.sizes), buffer.dtype.numpy)
        self.object_at(HELD)[self.frame.memory.late[buffer]] = array
        self.words[self.frame.slots[buffer]] = array.ctypes.data
        self.words[self.frame.slots["owner", buffer]] = id(array)

    def run(self, step: RunOnHost) -> None:
        node = step.node
        inputs = [
            self.view(place, value.type, False) for place, value in zip(step.inputs, node.inputs, strict=True)
        ]
        for symbol in {s for size in node.op.sizes() for s in size.symbols}.difference(node.op.defines):
            self.sizes[symbol] = self.sizes[symbol]
        results = run_host_node(node, inputs, self.sizes)
        for symbol in node.op.defines:
            self.words[self.frame.slots[symbol.dim]] = self.sizes[symbol]
        for place, value, result in zip(step.outputs, node.outputs, results, strict=True):
            if place.buffer in self.frame.memory.late:
                self.allocate(place.buffer)
            self.view(place, value.type, True)[...] = result
