"""A program that shows a kernel's fault with NumPy and llvmlite alone, on the check's data."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from assay.check.scripts import COMPILING
from assay.ir.graph import Array
from assay.llvm.machine import llvm_version
from assay.target import Target


class Call(NamedTuple):
    function: str
    tasks: int
    arguments: tuple[int | tuple[int, int], ...]  # a number, or a region and a byte in it


class Region(NamedTuple):
    size: int
    content: bytes | memoryview  # repeated to fill it
    packing: tuple[Any, ...] | None = None  # or else the source and the layout of a packed matrix


_TEMPLATE = '''\
"""Exits with 1 if this kernel from Assay gives the wrong result that was seen with LLVM {version}."""
import base64, ctypes, sys, zlib
import numpy as np

MACHINE = {machine!r}
CALLS = {calls!r}
REGION, BYTE = {place!r}
DTYPE, EXPECTED, TOLERANCE = {dtype!r}, {expected!r}, float({tolerance!r})
REGIONS = {regions!r}
CODE = {code}

regions = []
for size, content, packing in REGIONS:
    if packing:
        source, start, item, shape, strides, width, depth_axes = packing
        matrix = np.ndarray(shape, f"u{{item}}", regions[source], start, [item * step for step in strides])
        matrix = np.pad(matrix, [(0, 0)] * (len(shape) - 1) + [(0, -shape[-1] % width)])
        matrix = np.moveaxis(matrix.reshape(*shape[:-1], -1, width), -2, -2 - depth_axes)
        regions.append(matrix.copy().ravel().view(np.uint8))
    else:
        regions.append(np.resize(np.frombuffer(zlib.decompress(base64.b64decode(content)), np.uint8), size))

{run}
if DTYPE == "bfloat16":
    import ml_dtypes
got, expected = (np.frombuffer(raw, DTYPE, 1) for raw in (regions[REGION][BYTE:], EXPECTED))
print("got", got[0], "expected", expected[0], "within", TOLERANCE)
is_right = got.tobytes() == EXPECTED or (got != got and expected != expected)
sys.exit(0 if is_right or (TOLERANCE and abs(float(got[0]) - float(expected[0])) <= TOLERANCE) else 1)
'''
_ON_CPU = f"""\
NAMES = [name for name, _, _ in CALLS]
{COMPILING}
for name, tasks, arguments in CALLS:
    words = [x if isinstance(x, int) else regions[x[0]].ctypes.data + x[1] for x in arguments]
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(library[name])
    for task in reversed(range(tasks)):
        function((ctypes.c_int64 * len(words))(*words), task, task % 2)
"""


def kernel_script(
    target: Target,
    regions: Sequence[Region],
    calls: Sequence[Call],
    place: tuple[int, int],
    expected: Array,
    tolerance: float,
    code: str,
    run: str = _ON_CPU,
) -> str:
    """`run` is the source that makes the calls."""
    return _TEMPLATE.format(
        run=run,
        version=llvm_version(),
        machine=(target.triple, target.cpu, target.features),
        calls=[tuple(call) for call in calls],
        place=place,
        dtype=expected.dtype.name,
        expected=expected.tobytes(),
        tolerance=repr(tolerance),
        regions=[
            (size, base64.b64encode(zlib.compress(data)).decode(), packing) for size, data, packing in regions
        ],
        code="(\n" + "".join(f"    {line!r}\n" for line in code.splitlines(keepends=True)) + ")",
    )
