"""Whether the steps of a trace that run in Python cost more than compiling the others saves.

It is estimated and not timed, so that the same calls give the same bits in every run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from assay.ir.graph import Node, Value
from assay.ir.size import Dim, Shape, Symbol, estimate, evaluate, product, substitute, symbols
from assay.ops import (
    FUNCTIONS,
    Constant,
    DefineSize,
    Elementwise,
    Gather,
    HostCall,
    Scan,
    Scatter,
    SizeValue,
    Update,
    View,
)
from assay.tracing.arrays import Recipe
from assay.tracing.arrays.sizes import Sizes

# Rough times, in picoseconds so that they can be the factors of a polynomial in the sizes.
_MICROSECOND = 10**6
TOLERATED = 2_000 * _MICROSECOND  # what a function may lose in all, before it runs as plain Python
_PYTHON_STEP = 40 * _MICROSECOND  # to leave compiled code and come back
_NUMPY_CALL = _MICROSECOND // 2
_NUMPY_SCALAR_CALL = _MICROSECOND // 10
_COPIED_BYTE = 100
_FUSED_BYTE = 80  # saved by an op whose result is never stored
_INDEXED_BYTE = 250  # NumPy takes these one at a time
_ELEMENTARY_BYTE = 25  # for each unit of the function's cost
_INTERPRETED = 10  # how much more is saved where plain Python is slower than NumPy


class Loss(NamedTuple):
    """How much longer a compiled call takes than plain Python. Below 0, it is a gain."""

    time: Dim  # in terms of the sizes that are known before the call
    dearest: Node

    def at(self, sizes: Sizes) -> int:
        return evaluate(self.time, sizes.hints)


class _Bill:
    """Times are summed by shape, since arithmetic on polynomials is slow."""

    def __init__(self) -> None:
        self.for_each_element: Counter[Shape] = Counter()

    def add(self, fixed: int, for_each_byte: int = 0, values: Iterable[Value] = ()) -> None:
        self.for_each_element[()] += fixed
        for value in values:
            self.for_each_element[value.shape] += for_each_byte * value.dtype.size

    def total(self) -> Dim:
        return sum(product(shape) * time for shape, time in self.for_each_element.items())


def loss_of(recipe: Recipe, sizes: Sizes, is_numpy: bool) -> Loss | None:
    """None if no step runs in Python. Unless `is_numpy`, plain Python would interpret the ops."""
    in_python = [node for node in recipe.graph.nodes if _runs_in_python(node)]
    if not in_python:
        return None

    def size(values: Iterable[Value]) -> int:
        return sum(value.dtype.size * estimate(product(value.shape), sizes.hints) for value in values)

    added, saved = _Bill(), _Bill()
    for node in recipe.graph.nodes:
        if _runs_in_python(node):
            added.add(_PYTHON_STEP, _COPIED_BYTE, _copied(node))
            added.add(0, _FUSED_BYTE, filter(_is_stored_for_python, node.inputs))
        elif not isinstance(node.op, View | Constant | SizeValue):
            touched = node.inputs[1:] if isinstance(node.op, Update) else (*node.inputs, *node.outputs)
            touched = node.outputs if isinstance(node.op, Gather | Elementwise) else touched
            largest = sorted(touched, key=lambda value: size([value]))[-1:]
            is_scalar = not any(value.shape for value in largest)
            saved.add(_NUMPY_SCALAR_CALL if is_scalar else _NUMPY_CALL, _saved_on_a_byte(node), largest)
    time = added.total() - saved.total() * (1 if is_numpy else _INTERPRETED)
    return Loss(
        substitute(time, _found_sizes(time, recipe, sizes)),
        max(in_python, key=lambda node: size(_copied(node))),
    )


def _found_sizes(time: Dim, recipe: Recipe, sizes: Sizes) -> dict[Symbol, Dim]:
    """Those that are not known before the call are taken to grow with the inputs."""
    total = sum(product(value.shape) for value in recipe.graph.inputs) + 1
    found = symbols(time) - sizes.examples.keys()
    return {symbol: total * estimate(symbol.dim, sizes.hints) // sizes.typical(total) for symbol in found}


def _runs_in_python(node: Node) -> bool:
    """An array whose size comes from data is allocated there, and complex ops become host calls."""
    is_complex = any(value.dtype.kind == "c" for value in (*node.inputs, *node.outputs))
    return isinstance(node.op, HostCall | DefineSize) or (is_complex and not isinstance(node.op, Constant))


def _is_stored_for_python(value: Value) -> bool:
    """Whether a compiled op makes it, which then saves nothing by fusion."""
    node = value.node
    return node is not None and not isinstance(node.op, View | Constant) and not _runs_in_python(node)


def _saved_on_a_byte(node: Node) -> int:
    op = node.op
    if isinstance(op, Elementwise) and FUNCTIONS[op.function].is_elementary:
        return _FUSED_BYTE + _ELEMENTARY_BYTE * FUNCTIONS[op.function].cost
    return _INDEXED_BYTE if isinstance(op, Gather | Scatter | Scan) else _FUSED_BYTE


def _copied(node: Node) -> list[Value]:
    """Each result is copied into its place. What a call updates is first copied whole."""
    updated = getattr(getattr(node.op, "function", None), "updated", ())
    return [*(node.inputs[position] for position in updated), *node.outputs]
