"""Times `import assay`, and the first call of long programs to show whether compile time grows linearly."""

import argparse
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

# A step is a statement and the number of ops in it. None lets values or rounding errors grow without bound,
# so the answer can still be checked after thousands of them. Constants `c` lie between 0.1 and 0.9.
ELEMENTWISE = [
    ("x = x * {c}", 1),
    ("x = {c} - x", 1),
    ("x = np.tanh(x)", 1),
    ("x = np.sin(x + {c})", 2),
    ("x = np.maximum(x, -{c})", 1),
    ("x = x * {c} + y", 2),
    ("x = np.sqrt(x * x + {c})", 3),
    ("x = np.exp(-np.abs(x))", 3),
    ("x = np.where(y > {c}, x, y)", 2),
    ("x = x / (y * y + 1 + {c})", 4),
]
MIXED = [
    ("x = np.tanh(x @ w + {c})", 3),
    ("x = w @ x + y", 2),
    ("x = x - {c} * x.mean(axis=0)", 3),
    ("x = x / (1 + np.abs(x).max(axis=1, keepdims=True))", 4),
    ("x = y + (x * w).sum(axis=1, keepdims=True)", 3),
    *ELEMENTWISE[:5],
]
KINDS = {"elementwise": ELEMENTWISE, "mixed": MIXED}
SIZE = 32
IMPORT_TRIES = 7


def write_program(kind: str, ops: int) -> str:
    """Straight-line source in random order: a loop's equal kernels would compile only once."""
    rng = random.Random(0)
    lines = ["import numpy as np", "def program(x, y, w):"]
    while ops:
        statement, count = rng.choice([step for step in KINDS[kind] if step[1] <= ops])
        lines.append("    " + statement.format(c=round(rng.uniform(0.1, 0.9), 6)))
        ops -= count
    return "\n".join([*lines, "    return x"])


def first_call_seconds(kind: str, ops: int, check: str) -> float:
    import assay  # here, so that only the fresh process loads it

    scope: dict = {"__name__": "generated"}
    exec(compile(write_program(kind, ops), f"<{kind}>", "exec"), scope)
    x, y, w = np.random.default_rng(0).standard_normal((3, SIZE, SIZE), np.float32)
    arguments = [x, y, w / SIZE]
    expected = scope["program"](*(argument.astype(np.float64) for argument in arguments))
    start = time.perf_counter()
    result = assay.jit(scope["program"], strict=True, check=check)(*arguments)
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)
    return seconds


def in_fresh_process(kind: str, ops: int, check: str, cache: str) -> float:
    os.environ["ASSAY_CACHE_DIR"] = cache
    os.environ.pop("ASSAY_CACHE_SIZE", None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_call_seconds, kind, ops, check).result()


def import_seconds(modules: str, bytecode: str) -> float:
    """With cached bytecode, as after `pip install`."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    code = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs="+", default=[1_000, 10_000], help="program lengths")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    if min(options.ops) < 1:
        parser.error("--ops must be positive")

    base = "numpy, llvmlite.binding"
    with tempfile.TemporaryDirectory() as bytecode:
        tries = [[import_seconds(m, bytecode) for m in (base, f"{base}, assay")] for _ in range(IMPORT_TRIES)]
    alone, with_assay = np.min(tries, axis=0)
    print(f"import {base}: {alone:.3f} s; with assay: {with_assay:.3f} s ({with_assay - alone:+.3f} s)")
    for kind in options.kinds:
        for ops in options.ops:
            with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
                seconds = in_fresh_process(kind, ops, "off", one)
                checked, warm = (in_fresh_process(kind, ops, "first", other) for _ in range(2))
            print(
                f"{kind:<12}{ops:>7} ops: first call {seconds:6.2f} s, with checks {checked:6.2f} s, "
                f"from the cache {warm:6.2f} s"
            )


if __name__ == "__main__":
    main()
