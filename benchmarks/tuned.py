"""How far each default candidate trails the fastest: `python -m benchmarks.tuned [GROUP or ROW...]`.

The times are the tuner's own, taken afresh. A ratio well over 1 shows a formula that needs mending. The exit
status is 1 if a group's geometric mean is over 1.1, or if one of Assay's candidates failed.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import assay
from benchmarks import convolutions
from benchmarks.rows import ROWS, Row, normal

ALLOWED = 1.1
Case = Callable[[], tuple[Callable[..., Any], list[np.ndarray]]]


def row(name: str) -> Case:
    return lambda: (ROWS[name].program, ROWS[name].arguments())


def program(function: Callable[..., Any], *shapes: tuple[int, ...], dtype: str = "float32") -> Case:
    return lambda: (function, Row("", function, [normal(*shape) for shape in shapes], dtype).arguments())


def matmul(m: int, k: int, n: int, dtype: str = "float32") -> Case:
    return program(lambda a, b: a @ b, (m, k), (k, n), dtype=dtype)


def dense(m: int, k: int, n: int) -> Case:
    def make() -> tuple[Callable[..., Any], list[np.ndarray]]:
        _, (x, w) = matmul(m, k, n)()
        weights = assay.constant(w)
        return lambda x: np.maximum(x @ weights, 0), [x]

    return make


def conv(layer: convolutions.Layer, batch: int) -> Case:
    def make() -> tuple[Callable[..., Any], list[np.ndarray]]:
        side, channels, outputs, window, stride, groups = layer
        random = np.random.default_rng(0)
        w = assay.constant(random.standard_normal((outputs, channels // groups, window, window), np.float32))
        x = random.standard_normal((batch, side, side, channels), np.float32).transpose(0, 3, 1, 2)
        return lambda x: assay.nn.conv(x, w, stride=stride, padding=window // 2, groups=groups), [x]

    return make


SHAPES = [(64, 64, 64), (256, 256, 256), (16, 4096, 1024), (4096, 16, 512), (4096, 512, 10), (333, 77, 555)]
GROUPS: dict[str, dict[str, Case]] = {
    "matmul": {
        **{n: row(n) for n in ("matmul_1024", "matmul_batched", "mlp", "dense_relu", "weight_gradient")},
        **{"matmul_{}x{}x{}".format(*shape): matmul(*shape) for shape in SHAPES},
        "matmul_512_float64": matmul(512, 512, 512, "float64"),
        "dense_8x768x768": dense(8, 768, 768),
        "dense_197x768x2304": dense(197, 768, 2304),
    },
    "reduction": {
        **{n: row(n) for n in ("softmax", "layer_norm", "nbody", "nearest", "matvec", "standardize")},
        **{n: row(n) for n in ("unit_vectors", "cross_entropy", "rms_error", "palette_index")},
        "column_sums": program(lambda x: x.sum(0), (2048, 2048)),
        "row_argmax": program(lambda x: x.argmax(1), (4096, 1000)),
        "small_softmax": program(ROWS["softmax"].program, (128, 128)),
    },
    "conv": {name: conv(*case) for name, case in convolutions.ROWS.items()},
    "attention": {
        "attention": row("attention"),
        "attention_128": program(ROWS["attention"].program, *[(12, 128, 64)] * 3),
        "attention_2048": program(ROWS["attention"].program, *[(2, 2048, 128)] * 3),
    },
}


def tuned_kernels(case: Case) -> Iterator[Any]:
    function, arguments = case()
    report = assay.explain(assay.jit(function, tune=True), *arguments)
    yield from {kernel.name: kernel for kernel in report.kernels if kernel.tuning}.values()


def measure(name: str, case: Case, table: Table, failures: list[str]) -> float:
    """The time of a row's tuned kernels under their defaults, over that under their fastest candidates."""
    usual = least = 0.0
    for kernel in tuned_kernels(case):
        default = kernel.candidates[0]
        timed = [candidate for candidate in kernel.candidates if candidate.seconds]
        failures += (
            f"{name}: {c.name}: {c.status}: {c.message}"
            for c in kernel.candidates
            if c.status not in ("ok", "disqualified") and (c is default or c.status != "timed_out")
        )
        if default.seconds:
            best = min(timed, key=lambda candidate: candidate.seconds)
            usual, least = usual + default.seconds, least + best.seconds
            # Without a mark, the gain was within the noise, and the tuner kept the default.
            fastest = "" if best is default else best.name + " *" * (best.name == kernel.chosen)
            ratio = default.seconds / best.seconds
            table.add_row(name, f"{1e3 * default.seconds:.3f}", f"{ratio:.2f}", default.name, fastest)
    if not least:
        failures.append(f"{name}: no kernel was timed")
    return usual / least if least else 1.0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuned", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"{', '.join(GROUPS)}, or the start of a row's name")
    wanted = parser.parse_args().names or list(GROUPS)
    chosen = {
        group: {n: case for n, case in cases.items() if group in wanted or n.startswith(tuple(wanted))}
        for group, cases in GROUPS.items()
    }
    if not any(chosen.values()):
        parser.error(f"no such row; the rows are {', '.join(n for cases in GROUPS.values() for n in cases)}")
    os.environ["ASSAY_CACHE_SIZE"] = "0"  # a stored result would be reused
    failures: list[str] = []
    for group, cases in (pair for pair in chosen.items() if pair[1]):
        table = Table("row", "default ms", "ratio", "default", "fastest (* if chosen)", box=box.MARKDOWN)
        mean = statistics.geometric_mean(measure(*pair, table, failures) for pair in cases.items())
        Console(width=220, markup=False).print(table)
        print(f"{group}: the default takes {mean:.3f} times as long as the fastest, in geometric mean")
        if mean > ALLOWED:
            failures.append(f"{group}: that is over {ALLOWED}")
    print(*failures, sep="\n")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
