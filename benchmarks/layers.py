"""Times pools, their gradients and the composites of `assay.nn`: `python -m benchmarks.layers [ROW...]`."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import side_by_side, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.engines import Call

# Takes `assay.nn` or `torch.nn.functional`, and an array.
Layer = Callable[[Any, Any], Any]


def pool(kind: str, window: int, **options: int) -> Layer:
    return lambda nn, x: (getattr(nn, f"{kind}_pool2d", None) or getattr(nn, f"{kind}_pool"))(
        x.swapaxes(1, 3).swapaxes(2, 3), window, **options
    )


# The images have their channels last.
POOLS: dict[str, tuple[Layer, tuple[int, ...]]] = {
    "max_3x3_stride_2": (pool("max", 3, stride=2, padding=1), (4, 112, 112, 64)),
    "max_2x2": (pool("max", 2), (32, 26, 26, 32)),
    "avg_2x2": (pool("avg", 2), (4, 56, 56, 128)),
    "avg_3x3": (pool("avg", 3, stride=1, padding=1), (4, 35, 35, 192)),
    "avg_global": (pool("avg", 7), (16, 7, 7, 2048)),
}
ROWS = {
    **POOLS,
    **{f"grad_{name}": row for name, row in POOLS.items()},
    "softmax": (lambda nn, x: nn.softmax(x, -1), (4096, 1024)),
    "log_softmax": (lambda nn, x: nn.log_softmax(x, -1), (4096, 1024)),
    "gelu": (lambda nn, x: nn.gelu(x), (2**22,)),
}

prepared: Call | None = None


def under_assay(layer: Layer, with_gradient: bool) -> Callable[..., Any]:
    import assay

    def forward(x: Any) -> Any:
        return layer(assay.nn, x)

    return assay.jit(
        assay.grad(lambda x: (forward(x) ** 2).sum() / 2) if with_gradient else forward, strict=True
    )


def under_torch(layer: Layer, with_gradient: bool) -> Callable[..., Any]:
    import torch

    def run(array: Any) -> Any:
        x = torch.from_numpy(array).requires_grad_(with_gradient)
        y = layer(torch.nn.functional, x)
        return (torch.autograd.grad(y, x, y.detach())[0] if with_gradient else y).numpy()

    return run


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks the answer against Assay's NumPy reference, and keeps the call for timing."""
    global prepared
    (layer, shape), with_gradient = ROWS[name], name.startswith("grad_")
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    prepared = Call("source", (under_assay if engine == "assay" else under_torch)(layer, with_gradient), [x])
    expected = under_assay(layer, with_gradient).__wrapped__(x)  # type: ignore[attr-defined]
    if not all(np.allclose(prepared.function(x), expected, 1e-5, 1e-5) for _ in range(2)):
        raise WrongAnswerError("the result differs from the reference")
    return {"form": prepared.form, "bytes": x.nbytes + expected.nbytes}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


if __name__ == "__main__":
    sys.exit(side_by_side.main("benchmarks.layers", __doc__, ROWS, ("torch", "assay")))
