"""Random ops. PyTorch's own generator makes each draw, so that it gives what it gives in eager mode."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch.utils._pytree import tree_leaves

from assay.ir.graph import Array
from assay.torch.crossing import numpy_type, to_array
from assay.torch.layouts import expected_order
from assay.torch.ops.common import Lowering, aten
from assay.torch.ops.promotion import is_tensor, promoted
from assay.torch.ops.table import InPython, lowers
from assay.torch.plan import meta
from assay.tracing.arrays.state import active


class _Heard(threading.local):
    draws: dict[Any, torch.Tensor] | None = None


_heard = _Heard()


@contextlib.contextmanager
def draws_made() -> Iterator[dict[Any, torch.Tensor]]:
    """Collects what this thread's compiled code draws, by node."""
    outer, _heard.draws = _heard.draws, {}
    try:
        yield _heard.draws
    finally:
        _heard.draws = outer


def is_draw(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def draws_kept_apart(joint: fx.GraphModule) -> contextlib.AbstractContextManager[Any]:
    """PyTorch's partitioner merges equal nodes, and overlooks that some, such as `randn_like`, are random."""
    ops = Counter(node.target for node in joint.graph.nodes if is_draw(node))
    return config.patch(cse=False) if max(ops.values(), default=0) > 1 else contextlib.nullcontext()


def _drawn(node: Lowering, make: Any, numbers: Sequence[Any], shape: Sequence[Any], dtype: Any) -> Any:
    source = node.fx
    if any(x.is_cuda for x in tree_leaves(node.expected)):
        raise InPython("PyTorch's generator for the card draws the random numbers")

    def draw(*numbers: Any) -> Array:
        tensor = make(*numbers)
        if _heard.draws is not None:
            _heard.draws[source] = tensor
        return to_array(tensor)

    reason = "PyTorch's generator draws the random numbers, anew in each call"
    return active().host_call(
        draw, numbers, title=str(node.op), reason=reason, shape=shape, dtype=numpy_type(dtype), effect=True
    )


def _stand_in(node: Lowering) -> Any:
    """Makes a tensor like the first argument. A draw fills it in the order of its memory."""
    fake = meta(node.fx.all_input_nodes[0])
    is_expanded = any(type(stride) is int and stride == 0 for stride in fake.stride())
    order, dtype = expected_order(torch.empty_like(fake) if is_expanded else fake), fake.dtype
    return lambda shape: torch.empty_permuted(shape, order, dtype=dtype, device="cpu")


@lowers(aten.rand, aten.randn, aten.randint, aten.randperm, aten.normal.float_float)
def _of_size(node: Lowering, *args: Any, dtype: Any = None, generator: None = None) -> Any:
    op, keywords = node.op, {**node.fx.kwargs, "dtype": node.expected.dtype, "device": "cpu"}
    shape = args[-1] if isinstance(args[-1], list | tuple) else args[-1:]
    return _drawn(node, lambda *args: op(*args, **keywords), args, shape, node.expected.dtype)


@lowers(
    *(aten.rand_like, aten.randn_like, aten.randint_like, aten.random, aten.uniform, aten.normal_functional),
    *(aten.bernoulli.p, aten.cauchy, aten.exponential, aten.geometric, aten.log_normal),
)
def _of_shape(node: Lowering, x: Any, *numbers: Any, dtype: Any = None, generator: None = None) -> Any:
    if any(map(is_tensor, numbers)):
        return _of_data(node)
    op, keywords, like = node.op, dict(node.fx.kwargs), _stand_in(node)

    def make(shape: Sequence[int], *numbers: Any) -> Any:
        return op(like(shape), *numbers, **keywords)

    return _drawn(node, make, (x.shape, *numbers), x.shape, node.expected.dtype)


@lowers(
    *(aten.bernoulli.default, aten.bernoulli.Tensor, aten.multinomial, aten.poisson, aten.binomial),
    *(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor),
    *(aten._standard_gamma, aten._sample_dirichlet),
    # Activation checkpointing puts these round a draw that it repeats.
    *(torch._prims.rng_prims.run_and_save_rng_state, torch._prims.rng_prims.run_with_rng_state),
)
def _of_data(node: Lowering, *args: Any, **kwargs: Any) -> Any:
    raise InPython("PyTorch's generator draws the random numbers")


@lowers(aten.native_dropout)
def _dropout(node: Lowering, x: Any, p: float, train: bool | None) -> Any:
    """With eager's own mask. Most dropouts never get here: see `dropout.py`."""
    if train is False or not x.element.is_float:
        return _of_data(node)
    like = _stand_in(node)

    def make(shape: Sequence[int]) -> Any:
        return torch.empty_like(like(shape), dtype=torch.bool).bernoulli_(1 - p)

    mask = _drawn(node, make, (x.shape,), x.shape, torch.bool)
    return _masked(node, x, mask, scale_for(p)), mask


def scale_for(p: float) -> float:
    return 0.0 if p == 1 else 1 / (1 - p)


@lowers(aten.native_dropout_backward)
def _masked(node: Lowering, x: Any, mask: Any, scale: float) -> Any:
    x, mask = promoted(node.dtype, x, mask)
    return x * mask * scale
