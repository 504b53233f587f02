"""The direct convolution's innermost loop, where a stray instruction halves the speed."""

import re

import numpy as np
from algorithm_cases import assembly_for, symbolic_program


def test_symbolic_sizes_leave_the_loop_in_one_piece():
    graph, signature = symbolic_program(np.ones((3, 3, 256, 512), np.float32))
    blocks = re.split(r"\n\.LBB", next(assembly_for("avx2", "direct", graph, signature)))
    (loop,) = (block for block in blocks if "vfmadd" in block)
    assert "div" not in loop and not re.search(r"ymm.*%rsp|%rsp.*ymm", loop)
