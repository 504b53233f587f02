"""The heart of attention. A pass finds it in a graph, after the transforms have run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.ir.graph import Array, Op, TensorType
from assay.ops.contraction import Matmul


@dataclass(frozen=True)
class Attend(Op):
    """`softmax(scores) @ values`, with the softmax along the last axis.

    Fusion computes the scores inside its kernel, their own matmul included, so they are never stored.
    """

    name = "attention"

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(inputs[0].dtype.is_float, "takes floats", *inputs)
        return Matmul().infer(*inputs)

    def reference(self, *inputs: Array) -> Any:
        scores, values = inputs
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-np.inf))
        return (weights / weights.sum(axis=-1, keepdims=True)) @ values
