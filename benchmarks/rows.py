"""The rows of the tables: which program runs on which inputs, and what bounds its speed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import gradients, programs

Input = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Row:
    name: str
    program: Callable[..., Any]  # gives an array, or a tuple of them
    inputs: list[Input]
    dtype: str = "float32"
    flops: int = 0  # set where arithmetic is the bound
    streams: bool = False  # set where memory is: the byte count is that of the inputs and the result
    gradient_of: Callable[..., np.ndarray] | None = None  # what an engine with a `grad` differentiates

    def arguments(self) -> list[np.ndarray]:
        """The same arrays in every process."""
        rng = np.random.default_rng(0)
        return [draw(rng).astype(self.dtype) for draw in self.inputs]


def normal(*shape: int, scale: float = 1.0) -> Input:
    return lambda rng: rng.normal(0, scale, shape)


def uniform(*shape: int, low: float = 0.0, high: float = 1.0) -> Input:
    return lambda rng: rng.uniform(low, high, shape)


def colours(count: int) -> Input:
    # Whole numbers make every distance exact, so rounding can't move an argmin.
    return lambda rng: rng.integers(0, 256, (count, 3))


def one_hot(count: int, classes: int) -> Input:
    return lambda rng: np.eye(classes)[rng.integers(0, classes, count)]


PLACES = [uniform(2**20, low=-math.pi / 2, high=math.pi / 2), uniform(2**20, low=-math.pi, high=math.pi)]
MLP_WEIGHTS = [normal(768, 3072, scale=0.04), uniform(3072), normal(3072), normal(3072, 768, scale=0.02)]

PROGRAMS = [
    Row("exp", programs.exp, [normal(2**22)], streams=True),
    Row("gelu", programs.gelu, [normal(2**22)], streams=True),
    Row("haversine", programs.haversine, PLACES * 2, "float64", streams=True),
    Row("softmax", programs.softmax, [normal(4096, 1024)], streams=True),
    Row("layer_norm", programs.layer_norm, [normal(4096, 768), normal(768), normal(768)], streams=True),
    Row("nbody", programs.nbody, [normal(2048, 3), uniform(2048)], flops=18 * 2048**2),
    Row("stencil", programs.stencil, [normal(2048, 2048)], streams=True),
    Row("nearest", programs.nearest, [normal(50_000, 16), normal(64, 16)], flops=3 * 50_000 * 64 * 16),
    Row("matmul_1024", programs.matmul, [normal(1024, 1024)] * 2, flops=2 * 1024**3),
    Row("matmul_batched", programs.matmul, [normal(512, 32, 32)] * 2, flops=2 * 512 * 32**3),
    Row("matvec", programs.matvec, [normal(4000, 5000), normal(5000)], "float64", streams=True),
    Row("mlp", programs.mlp, [normal(128, 768), *MLP_WEIGHTS], flops=4 * 128 * 768 * 3072),
    Row("attention", programs.attention, [normal(12, 512, 64)] * 3, flops=4 * 12 * 512 * 512 * 64),
    Row("tiny", programs.tiny, [normal(8)] * 2),
]

OTHER_PROGRAMS = [
    Row("standardize", programs.standardize, [normal(10_007, 301)], streams=True),
    Row("unit_vectors", programs.unit_vectors, [normal(1_000_003, 3)], streams=True),
    Row("cross_entropy", programs.cross_entropy, [normal(200_003, 10), one_hot(200_003, 10)], streams=True),
    Row("rms_error", programs.rms_error, [normal(3_000_017)] * 2, "float64", streams=True),
    Row("symmetrize", programs.symmetrize, [normal(2001, 2001)], streams=True),
    Row("integral_image", programs.integral_image, [uniform(1081, 1921)], streams=True),
    Row("heat_step", programs.heat_step, [uniform(1201, 1501)], "float64", streams=True),
    Row(
        "dense_relu",
        programs.dense_relu,
        [normal(1001, 515), normal(771, 515), normal(771)],
        flops=2 * 1001 * 515 * 771,
    ),
    Row(
        "weight_gradient",
        programs.weight_gradient,
        [normal(100_003, 48), normal(100_003, 20)],
        flops=2 * 100_003 * 48 * 20,
    ),
    Row("palette_index", programs.palette_index, [colours(481 * 641), colours(27)], flops=9 * 481 * 641 * 27),
]


def gradient_row(name: str, weights: Input, **bound: Any) -> Row:
    (row,) = (row for row in PROGRAMS if row.name == name)
    return Row(
        f"grad_{name}", getattr(gradients, name), [*row.inputs, weights], gradient_of=row.program, **bound
    )


GRADIENTS = [
    gradient_row("softmax", normal(4096, 1024), streams=True),
    gradient_row("layer_norm", normal(4096, 768), streams=True),
    gradient_row(
        "mlp", normal(128, 768), flops=10 * 128 * 768 * 3072
    ),  # the last forward product is not needed
]

TABLES = {"programs": PROGRAMS, "other programs of these kinds": OTHER_PROGRAMS, "gradients": GRADIENTS}
ROWS = {row.name: row for rows in TABLES.values() for row in rows}

# Fusion alone wins these by so much that they would hide the other rows in a mean.
BROADCAST_ROWS = ("nbody", "nearest")
