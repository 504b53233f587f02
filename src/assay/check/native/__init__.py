"""The check of a custom op: its first call with each shape goes through a gate, beside its reference.

The reference is any Python function, which no key can describe, so this verdict is never stored.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from assay.check.faults import CheckError
from assay.check.native.trial import examine, reference_results
from assay.counters import count
from assay.errors import warn
from assay.ir.graph import Array, Graph, GraphBuilder, Node, Value, map_regions, rewrite
from assay.ops.native import C_FUNCTION, CHECKED_SHAPES, NativeCall, NativeFunction, shape_code

_RAISED = -1


class Gate(NativeFunction):
    """Python hears no more of a shape that has passed, nor of any once `CHECKED_SHAPES` have."""

    note = "it is compared with its reference when it first runs"

    def __init__(self, node: Node, op: NativeCall, strict: bool, always: bool) -> None:
        self._types = [value.type for value in (*node.inputs, *node.outputs)]
        self._op, self._location, self._strict, self._always = op, node.location, strict, always
        self._fault: str | None = None
        self._pending = threading.local()
        self._callback = C_FUNCTION(self._called)
        super().__init__(ctypes.cast(self._callback, ctypes.c_void_p).value or 0)
        self.words[1] = op.function.words[1]
        self.takes_device_memory = op.function.takes_device_memory
        self._passed: set[int] = set()

    def __call__(self, *arrays: Array) -> int:
        # The function's own address may be that of code for a device, and these arrays are on the host.
        return self._op.function(*arrays) if self.words[0] == self.words[1] else super().__call__(*arrays)

    def raise_pending(self) -> None:
        if "problem" in vars(self._pending):
            raise vars(self._pending).pop("problem")

    def _called(self, buffers: Any, sizes: Any, stream: Any) -> int:
        try:
            arrays, start = [], 0
            for number, type in enumerate(self._types):
                shape, start = sizes[start : start + type.rank], start + type.rank
                memory = ctypes.c_char * (math.prod(shape) * type.dtype.size)
                arrays.append(
                    np.ndarray(shape, type.dtype.numpy, memoryview(memory.from_address(buffers[number] or 0)))
                )
            return self._run(arrays[: -len(self._op.results)], arrays[-len(self._op.results) :])
        except BaseException as problem:  # it can't pass through C
            self._pending.problem = problem
            return _RAISED

    def _run(self, inputs: Sequence[Array], results: Sequence[Array]) -> int:
        op = self._op
        code = shape_code(dim for x in (*inputs, *results) for dim in x.shape)
        if self._fault is None and code in self._passed:
            return op.function(*inputs, *results)
        if self._fault is None:
            status, fault = examine(op, inputs, results)
            if fault is None:
                if status == 0 and not self._always:
                    self._let_pass(code)
                return status
            self.words[2:] = [0] * CHECKED_SHAPES  # it is trusted with no shape now
            where = f" at {self._location}" if self._location else ""
            self._fault = f"the custom op {op.title}{where} failed its check: {fault}"
            if not self._strict:
                warn(f"{self._fault}. Its reference runs in its place.", self._location)
        if self._strict:
            raise CheckError(f"{self._fault}.\nWithout strict=True, its reference would run in its place.")
        count("host_calls")
        for result, right in zip(results, reference_results(op, inputs, results), strict=True):
            result[...] = right
        return 0

    def _let_pass(self, code: int) -> None:
        self._passed.add(code)
        self.words[1 + min(len(self._passed), CHECKED_SHAPES)] = code
        if len(self._passed) >= CHECKED_SHAPES:
            self.words[0] = self.words[1]


def with_gates(graph: Graph, strict: bool, always: bool) -> Graph:
    """Calls of one function on the same types share a gate."""
    gates: dict[object, Gate] = {}

    def rule(builder: GraphBuilder, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        op = node.op
        if not isinstance(op, NativeCall) or op.function.reference is None:
            return None
        key = op, *(value.type for value in inputs)
        gate = gates.get(key) or gates.setdefault(key, Gate(node, op, strict, always))
        return builder.add_node(replace(op, function=gate), *inputs)

    def gated(region: Graph) -> Graph:
        return rewrite(map_regions(region, gated), rule)

    return gated(graph)
