"""Ops with no inputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from assay.errors import error
from assay.ir.dtypes import I64, DType, from_numpy
from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import Way
from assay.ir.size import Dim
from assay.locks import cached_property
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Batching
    from assay.ops.sharding import Shard, Sharding

_LARGEST_COMPARED_BYTES = 1024


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """Frozen data. Whoever builds the graph must never change the array afterwards."""

    name = "constant"
    value: Array

    @staticmethod
    def scalar(value: float, dtype: DType) -> Constant:
        return Constant(np.array(value, dtype.numpy))

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(not inputs, "takes no inputs", *inputs)
        dtype = from_numpy(self.value.dtype)
        if dtype is None:
            raise error(TypeError, f"constant: graphs can't hold the dtype {self.value.dtype}")
        return TensorType(dtype, self.value.shape)

    def reference(self, *inputs: Array) -> Array:
        return self.value

    @cached_property
    def _key(self) -> Hashable:
        # Bytes tell 0.0 from -0.0. Reading all of a large array would slow every compile.
        small = self.value.nbytes <= _LARGEST_COMPARED_BYTES
        return self.value.dtype, self.value.shape, self.value.tobytes() if small else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, ..., length - 1."""

    name = "iota"
    length: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(not inputs, "takes no inputs", *inputs)
        return TensorType(I64, (self.length,))

    def reference(self, *inputs: Array) -> Array:
        assert isinstance(self.length, int)
        return np.arange(self.length, dtype=np.int64)

    def ways(self, s: Sharding) -> Iterator[Way]:
        return s.along()

    def sharded(self, s: Shard) -> Value:
        own, start = s.add(Iota(s.shape[0])), s.start(s.node.output, s.given[0], 0)
        return s.apply("add", own, start) if start else own


@dataclass(frozen=True)
class SizeValue(Op):
    """A symbolic size as a 0-d array."""

    name = "size_value"
    size: Dim

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(not inputs, "takes no inputs", *inputs)
        return TensorType(I64, ())

    def reference(self, *inputs: Array) -> Array:
        return np.array(self.size, np.int64)

    def batched(self, b: Batching) -> Value:
        return b.size_values(self.size)


def constant_of(value: Value) -> Array | None:
    return value.node.op.value if value.node and isinstance(value.node.op, Constant) else None
