"""Every float32 through a unary function, against the C library.

As a script, takes TARGET[,TARGET...] [FUNCTION...] and prints the figures of docs/accuracy.md.
"""

import ctypes
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from maths_accuracy import UNARY
from maths_kernels import function_kernel

from assay.ir.dtypes import F32
from assay.llvm.machine import host

SWEPT = [*UNARY, "sqrt"]
_ODD = {"sin", "tan", "cbrt", "arcsin", "arctan", "sinh", "tanh", "arcsinh", "arctanh", "erf"}
_EVEN = {"cos", "cosh"}


@functools.cache
def _oracles():
    flags = ["-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math", "-shared", "-fPIC"]
    if "avx512f" in host().features:
        flags += ["-mtune=generic", "-mprefer-vector-width=512"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sweep.so")
        subprocess.run(["cc", *flags, Path(__file__).with_name("sweep.c"), "-o", path, "-lm"], check=True)
        library = ctypes.CDLL(str(path))
    library.sweep.restype = ctypes.c_double
    return library


def sweep(kernel, name, start=0, stop=1 << 31):
    """The worst error of `kernel` as the function `name`, in ULP, and its input.

    The inputs are the floats of both signs whose other bits are from `start` up to `stop`.
    """
    library, where = _oracles(), ctypes.c_float()
    parity, monotonic = (name in _EVEN) - (name in _ODD), name not in ("sin", "cos", "tan")
    bounds = ctypes.c_uint32(start), ctypes.c_uint32(stop)
    oracle = getattr(library, f"oracle_{name}")
    return library.sweep(kernel.run, oracle, parity, monotonic, *bounds, ctypes.byref(where)), where.value


if __name__ == "__main__":
    for target in sys.argv[1].split(","):
        for name in sys.argv[2:] or SWEPT:
            began = time.process_time()
            error, x = sweep(function_kernel(target, name, F32), name)
            print(f"{target} {name} {error:.4f} at {x!r} ({time.process_time() - began:.0f} s)", flush=True)
