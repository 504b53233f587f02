"""The heart of attention. A pass finds it in a graph, after the transforms have run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.errors import Location
from assay.ir.graph import Array, Op, TensorType
from assay.ir.layouts import Way
from assay.ops.contraction import Matmul
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.sharding import Sharding


@dataclass(frozen=True)
class Attend(Op):
    """`softmax(scores) @ values`, with the softmax along the last axis.

    Fusion computes the scores inside its kernel, their own matmul included, so they are never stored.
    With `zeroes_nan`, a row of the softmax that is NaN, as when all its keys are masked, counts as zeros.
    """

    name = "attention"
    zeroes_nan: bool = False
    absorbed: tuple[Location, ...] = field(default=(), compare=False)  # the softmax's lines, for reports

    def attributes(self) -> dict[str, Any]:
        return {"zeroes_nan": self.zeroes_nan}

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(inputs[0].dtype.is_float, "takes floats", *inputs)
        return Matmul().infer(*inputs)

    def reference(self, *inputs: Array) -> Any:
        scores, values = inputs
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-np.inf))
        weights = weights / weights.sum(axis=-1, keepdims=True)
        return (np.where(np.isnan(weights), 0, weights) if self.zeroes_nan else weights) @ values

    def ways(self, s: Sharding) -> Iterator[Way]:
        """Batches, heads and queries. A split of the values' columns would repeat the softmax."""
        rows = s.node.output.type.rank - 2
        yield from s.along(range(rows))
        yield Way((rows, None), (rows,))
