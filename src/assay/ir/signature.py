"""How a graph meets its caller: what the arguments look like in memory, and where results go."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

import numpy as np

from assay.ir.dtypes import DType
from assay.ir.graph import Graph
from assay.ir.size import Condition, Dim, Shape, Symbol, as_symbol, evaluate
from assay.records import dataclass

_CLASSES: dict[str, type[Any]] = {"array": np.ndarray, "float": float, "int": int, "bool": bool}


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

    def python_type(self, dtype: DType) -> type[Any]:
        """The exact class of what is passed for an input of this dtype."""
        return dtype.numpy.type if self.kind == "scalar" else _CLASSES[self.kind]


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

    @property
    def written(self) -> list[int]:
        """The positions of the inputs that are written over."""
        return sorted({result.into for result in self.results if result.into is not None})

    @staticmethod
    def plain(graph: Graph) -> Signature:
        """C-ordered arrays in, new C-ordered arrays out."""
        return Signature((Parameter(),) * len(graph.inputs), (Result(),) * len(graph.outputs))


def bind_sizes(graph: Graph, signature: Signature, args: Sequence[Any]) -> dict[Symbol, int] | None:
    """The values of the symbols, or None if a type or shape is off. The entry point decides the rest."""
    count = len(graph.inputs)
    if len(args) != count + len(signature.sizes) or not all(isinstance(n, int) for n in args[count:]):
        return None
    sizes, dims = dict(zip(signature.sizes, args[count:], strict=True)), list[tuple[Dim, int]]()
    for value, parameter, x in zip(graph.inputs, signature.parameters, args, strict=False):
        if not isinstance(x, np.generic if parameter.kind == "scalar" else _CLASSES[parameter.kind]):
            return None
        wanted = value.dtype.numpy, value.type.rank
        if isinstance(x, np.ndarray | np.generic) and (x.dtype, x.ndim) != wanted:
            return None
        if isinstance(x, np.ndarray):
            dims += zip(value.shape, x.shape, strict=True)
    for dim, length in dims:
        if symbol := as_symbol(dim):
            sizes.setdefault(symbol, length)
    for parameter, x in zip(signature.parameters, args, strict=False):
        for axis, stride in enumerate(parameter.strides or ()):
            if symbol := as_symbol(stride) or as_symbol(-stride):
                sizes.setdefault(symbol, abs(x.strides[axis]) // x.itemsize)
    return sizes if all(evaluate(dim, sizes) == length for dim, length in dims) else None
