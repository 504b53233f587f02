"""The program under `torch.compile`, with torch's functions for NumPy's, and torch's own layers."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.engines import Call, with_numpy_as
from benchmarks.gradients import differentiated
from benchmarks.rows import Row

SAME_NAMES = ("arcsin", "cos", "cumsum", "exp", "log", "mean", "sin", "sqrt", "tanh")

# Torch takes `axis` and `keepdims` too, so these trace to the graph that a torch user's code would.
TORCH_AS_NUMPY = SimpleNamespace(
    **{name: getattr(torch, name) for name in SAME_NAMES},
    max=torch.amax,
    min=torch.amin,
    maximum=torch.clamp_min,
    std=lambda x, axis: torch.std(x, dim=axis, correction=0),
    linalg=SimpleNamespace(
        norm=lambda x, axis, keepdims: torch.linalg.vector_norm(x, dim=axis, keepdim=keepdims)
    ),
)


def heat_step(u: Tensor) -> Tensor:
    new = u.clone()
    new[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return new


# A tensor has no `copy` method.
REWRITTEN = {"heat_step": heat_step}

# What a torch user would call. It is faster than the formula on some rows and slower on others: try both.
LIBRARY = {
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "softmax": lambda x: torch.softmax(x, dim=-1),
    "layer_norm": lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
    "mlp": lambda x, w1, s, b, w2: functional.gelu(x @ w1 * s + b, approximate="tanh") @ w2,
    # The fused CPU kernel needs a batch axis.
    "attention": lambda q, k, v: functional.scaled_dot_product_attention(q[None], k[None], v[None])[0],
    "cross_entropy": lambda logits, targets: functional.cross_entropy(logits, targets, reduction="none"),
    "dense_relu": lambda x, w, b: torch.relu(functional.linear(x, w, b)),
}


def forms_of(row: Row) -> dict[str, Callable[..., Any]]:
    if row.name in REWRITTEN:
        forms = {"rewritten": REWRITTEN[row.name]}
    else:
        forms = {"source": with_numpy_as(TORCH_AS_NUMPY, row.gradient_of or row.program)}
    if library := LIBRARY.get(row.gradient_of.__name__ if row.gradient_of else row.name):
        forms["library"] = library
    if row.gradient_of:  # in one graph, so that nothing is stored between a forward and a backward call
        forms = {form: differentiated(torch.func.grad, function) for form, function in forms.items()}
    return forms


def calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    torch.set_grad_enabled(False)
    # Rows that share a program would otherwise pay for each other's guards.
    torch.compiler.reset()
    tensors = [torch.tensor(argument) for argument in arguments]
    return [
        Call(form, torch.compile(function, dynamic=False, fullgraph=True), tensors)
        for form, function in forms_of(row).items()
    ]


def version() -> str:
    return f"{torch.__version__} ({torch.get_num_threads()} threads)"
