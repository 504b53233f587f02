"""Kernels do no complex arithmetic. They copy complex numbers, as into a loop's state, as pairs of floats."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from assay.ir.dtypes import BOOL, C64, F32, F64
from assay.ir.size import Symbol
from assay.kernels.expr import Apply, Buffer, Element, Expr, Index, Literal
from assay.kernels.kernel import Kernel
from assay.kernels.stage import Stage
from assay.ops import Convert, Elementwise


def as_floats(kernel: Kernel, outside: dict[Buffer, Element]) -> tuple[Kernel, dict[Buffer, Element]]:
    """Takes and gives what `abstract` gives."""
    floats = {
        buffer: Buffer(F32 if buffer.dtype is C64 else F64, 2 * buffer.count)
        for buffer in (*outside, *kernel.local)
        if buffer.dtype.kind == "c"
    }
    if not floats:
        return kernel, outside

    def copied(number: int, stage: Stage) -> Stage:
        if stage.target.buffer not in floats:
            return stage
        part, source = Symbol(f"_part{number}", 2), stage.value
        target = Element(floats[stage.target.buffer], 2 * stage.target.offset + part.dim)
        if isinstance(source, Element):
            value: Expr = Element(floats[source.buffer], 2 * source.offset + part.dim)
        else:
            assert isinstance(source, Literal)
            parts = (Literal(np.array(x), target.dtype) for x in (source.value.imag, source.value.real))
            value = Apply(
                Elementwise("where"), target.dtype, Apply(Convert(BOOL), BOOL, Index(part.dim)), *parts
            )
        return replace(stage, axes=(*stage.axes, part), target=target, value=value)

    stages = tuple(copied(*numbered) for numbered in enumerate(kernel.stages))
    local = frozenset(floats.get(buffer, buffer) for buffer in kernel.local)
    return Kernel(stages, kernel.depth, local), {floats.get(b, b): place for b, place in outside.items()}
