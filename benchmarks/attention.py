"""Times attention under Assay and PyTorch's own kernel: `python -m benchmarks.attention [ROW...]`.

With no arguments it also shows the memory that a call takes beyond its arguments and its result.
"""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import side_by_side, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.engines import Call
from benchmarks.process import Worker

MODULE, ENGINES = "benchmarks.attention", ("torch", "assay")


class Row(NamedTuple):
    heads: int
    length: int
    size: int
    causal: bool = False
    group: int = 1  # query heads for each key head


ROWS = {
    "plain_512": Row(12, 512, 64),
    "causal_512": Row(12, 512, 64, causal=True),
    "grouped_512": Row(16, 512, 128, group=4),
    "small_128": Row(12, 128, 32),
    "plain_8192": Row(1, 8192, 64),
    "causal_8192": Row(1, 8192, 64, causal=True),
}

prepared: Call | None = None


def arrays_of(row: Row) -> list[np.ndarray]:
    rng, shared = np.random.default_rng(0), row.heads // row.group
    return [
        rng.standard_normal((1, n, row.length, row.size), np.float32) for n in (row.heads, shared, shared)
    ]


def call_of(engine: str, row: Row, arrays: list[np.ndarray]) -> Call:
    if engine == "assay":
        import assay

        return Call(
            "source", assay.jit(lambda *x: assay.nn.attention(*x, causal=row.causal), strict=True), arrays
        )
    import torch

    kernel = torch.nn.functional.scaled_dot_product_attention
    function = partial(kernel, is_causal=row.causal, enable_gqa=row.group > 1)
    return Call("sdpa", function, [torch.from_numpy(x) for x in arrays])


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks some queries in float64, and keeps the call for `time_prepared`."""
    global prepared
    row = ROWS[name]
    q, k, v = arrays = arrays_of(row)
    prepared = call_of(engine, row, arrays)
    some = np.linspace(0, row.length - 1, 40, dtype=int)
    k, v = (np.repeat(x, row.group, 1).astype(float) for x in (k, v))
    weights = np.exp(q[:, :, some] @ k.swapaxes(-1, -2) / np.sqrt(row.size))
    weights *= np.arange(row.length) <= some[:, None] if row.causal else 1
    expected = weights / weights.sum(-1, keepdims=True) @ v
    for _ in range(2):
        if not np.allclose(np.asarray(prepared.function(*prepared.arguments))[:, :, some], expected, 0, 1e-5):
            raise WrongAnswerError("the result differs from NumPy's in float64")
    return {"form": prepared.form, "bytes": q.nbytes + sum(x.nbytes for x in arrays)}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


def peak_bytes(name: str) -> tuple[int, int]:
    """In a worker: Assay's planned intermediates, and how far the resident memory rises in the first call."""
    import assay

    def resident(field: str) -> int:
        return 1024 * int(re.findall(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[0])

    row = ROWS[name]
    small = row._replace(length=40)
    call_of("assay", small, arrays := arrays_of(small)).function(*arrays)  # loads the compiler
    call = call_of("assay", row, arrays := arrays_of(row))
    before = resident("VmRSS")
    call.function(*arrays)
    return assay.explain(call.function, *arrays).arena_bytes, resident("VmHWM") - before


def show_memory() -> None:
    for name in ("causal_512", "causal_8192"):
        with Worker(MODULE) as worker:
            planned, rise = worker.ask("peak_bytes", name)
        scores = 4 * ROWS[name].heads * ROWS[name].length ** 2
        print(
            f"{name}: {planned / 1e6:.2f} MB of intermediates; the scores would take {scores / 1e6:.0f} MB;"
            f" the first call, with its compile and checks, adds {rise / 1e6:.0f} MB at its peak"
        )


if __name__ == "__main__":
    status = side_by_side.main(MODULE, __doc__, ROWS, ENGINES)
    if len(sys.argv) == 1:
        show_memory()
    sys.exit(status)
