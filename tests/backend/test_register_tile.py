"""One sum that LLVM keeps on the stack makes a whole matmul 40% slower, and no result shows it."""

import re

import pytest

from assay.cpu.tile import STEPS_IN_TURN, lanes_of, register_tile, tile_shapes
from assay.ir.dtypes import F32
from assay.llvm.machine import assembly
from assay.llvm.module import module_text
from assay.target import TARGETS

INNERMOST_LOOP = re.compile(r"^(\.LBB\w+):.*\n((?:[^.].*\n)*?).*\s\1$", re.MULTILINE)
MULTIPLY_ADD, STACK = re.compile(r"vfmadd|fmla"), re.compile(r"\(%rsp\)|\[sp")


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon"])
def test_the_largest_tiles_stay_in_registers(name):
    target = TARGETS[name]
    for rows, vectors in sorted(tile_shapes(target), key=lambda shape: shape[0] * shape[1])[-4:]:
        tile = register_tile(target, F32, rows, vectors, 1, vectors * lanes_of(target, F32))
        loops = [body for _, body in INNERMOST_LOOP.findall(assembly(module_text([tile], target), target))]
        (main,) = (
            body for body in loops if len(MULTIPLY_ADD.findall(body)) == STEPS_IN_TURN * rows * vectors
        )
        assert not STACK.search(main), (rows, vectors)
