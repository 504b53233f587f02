"""Code must link wherever the system finds room for it."""

import subprocess
import sys

# It leaves single free pages that lie 3 GiB apart, as huge arrays can, and takes every gap that comes first.
PROGRAM = """
import ctypes, mmap
from assay.llvm.machine import Library, object_code
from assay.runtime.shared import plain_target

text = "define double @scale(double %x) { %y = fmul double %x, 2.5 ret double %y }"
code = object_code(text, plain_target())
first = Library([code], ["scale"])
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_size_t
libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_size_t] * 2

def reserve(size):
    return libc.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

gap, count = 3 << 30, 40
start = reserve(count * gap)
for _ in range(1_000_000):
    if reserve(mmap.PAGESIZE) < start:
        break
for number in range(1, count):
    assert libc.munmap(start + number * gap, mmap.PAGESIZE) == 0
second = Library([code], ["scale"])
assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(second["scale"])(2) == 5
"""


def test_free_pages_that_lie_gigabytes_apart():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
