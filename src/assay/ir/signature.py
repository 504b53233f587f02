"""How a graph meets its caller: what the arguments look like in memory, and where results go."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from assay.ir.graph import Graph
from assay.ir.size import Condition, Shape, Symbol
from assay.records import dataclass


@dataclass(frozen=True)
class Parameter:
    """The Python object passed for one input of the graph.

    An "array" is exactly an `ndarray`, aligned, of the input's dtype and shape. A "scalar" is the NumPy
    scalar of a 0-d input's dtype; "float", "int" and "bool" are Python's, for 0-d f64, i64 and bool inputs.
    """

    kind: Literal["array", "scalar", "float", "int", "bool"] = "array"
    strides: Shape | None = None  # in elements; None for C order
    # x86-64 and AArch64 reach an array that is not aligned with the same instructions.
    may_be_unaligned: bool = False


@dataclass(frozen=True)
class Result:
    """What becomes of one output of the graph."""

    order: tuple[int, ...] | None = None  # a new array's axes in memory, outermost first; None for C order
    scalar: bool = False  # return a 0-d output as a NumPy scalar
    into: int | None = None  # write it over this input, of the same type, and return nothing for it
    is_fresh: bool = False  # that input is only room for it: nothing reads it, and nobody would miss its data


@dataclass(frozen=True)
class Signature:
    """A compiled graph takes one argument for each parameter, then a Python int for each of `sizes`.

    Every free symbol gets its value from `sizes`, from an axis whose size is that symbol alone, or from
    a stride that is the symbol or its negation. A call fits when all other axes and strides agree, no
    symbol is negative, the `conditions` hold, and each input that is written over is writable and shares
    no memory range with another argument.
    """

    parameters: tuple[Parameter, ...]
    results: tuple[Result, ...]
    sizes: tuple[Symbol, ...] = ()
    conditions: tuple[Condition, ...] = ()
    hints: Mapping[Symbol, int] = field(default_factory=dict)  # typical values; they steer speed only

    @staticmethod
    def plain(graph: Graph) -> Signature:
        """C-ordered arrays in, new C-ordered arrays out."""
        return Signature((Parameter(),) * len(graph.inputs), (Result(),) * len(graph.outputs))
