"""Cuts a network at the layers that it returns, as a forward pass does for its backward one.

Each layer then starts from the compiled code's own results, which are compared in their turn. Otherwise,
after a batch norm, any one element would need the whole batch of every layer before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.check.program.cells import Cell
from assay.check.program.differences import WrongElement
from assay.check.program.ties import distance
from assay.check.program.unrolling import Unrolling
from assay.ir.graph import Array
from assay.ops import Conv, Matmul, Transpose

_LEAST_LAYERS = 12


def cut_at_results(unrolling: Unrolling, cells: Sequence[Cell], arrays: Sequence[Array]) -> list[Cell] | None:
    """The cells to compare in place of these, if it is such a network."""
    chains = {position: chain for position, cell in enumerate(cells) if (chain := _from_layer(cell))}
    if len({chain[0] for chain in chains.values()}) < _LEAST_LAYERS:
        return None
    twins = list(cells)
    for position, chain in chains.items():
        inputs = list(chain[0].inputs)
        for cell in chain:
            assert cell.op is not None
            inputs = [unrolling.computed(cell.op, inputs, cell.dtype, cell.shape, cell.location)]
        twins[position] = inputs[0]
    for position, (layer, *turns) in chains.items():
        data = arrays[position]
        for cell in reversed(turns):
            assert isinstance(cell.op, Transpose)
            data = data.transpose(np.argsort(cell.op.axes))
        layer.data, layer.op, layer.inputs = data, None, ()
    return twins


def for_other_runs(wrong: WrongElement) -> WrongElement:
    """Their earlier layers round differently, so it is enough that most of the error goes."""
    if wrong.tolerance is None or not (error := float(distance(wrong.got, wrong.expected))) < float("inf"):
        return wrong
    return replace(wrong, tolerance=max(wrong.tolerance, error / 4))


def _from_layer(cell: Cell) -> list[Cell]:
    """A contraction and the transposes that lead to this cell, or nothing.

    Other ops may be computed anew where they are read, and round differently there.
    """
    chain = [cell]
    while isinstance(chain[0].op, Transpose):
        chain.insert(0, chain[0].inputs[0])
    return chain if isinstance(chain[0].op, Conv | Matmul) else []
