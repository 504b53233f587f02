"""Compiles functions of tensors, and holds them to eager PyTorch."""

import torch
from torch.utils import _pytree

import assay.torch


def compiled(fn, dynamic=False, fullgraph=True, **options):
    """Strict unless told otherwise. The checks are off, so that they mend nothing."""
    torch._dynamo.reset()
    options = {"strict": True, "check": "off", **options}
    return torch.compile(
        fn, backend=assay.torch.backend, dynamic=dynamic, fullgraph=fullgraph, options=options
    )


def copies(tree):
    def copy(x):
        return x.detach().clone().requires_grad_(x.requires_grad)

    return _pytree.tree_map_only(torch.Tensor, copy, tree)


def assert_like_eager(fn, *args, made=None, rtol=None, atol=None, **options):
    """Results, their strides, updated arguments and, where arguments ask for them, gradients."""
    made = made or compiled(fn, **options)
    ours, theirs = copies(args), copies(args)
    got, expected = made(*ours), fn(*theirs)
    close = {"rtol": rtol, "atol": atol, "equal_nan": True}
    torch.testing.assert_close(got, expected, check_stride=True, **close)
    torch.testing.assert_close(ours, theirs, **close)
    torch.testing.assert_close(_gradients(got, ours), _gradients(expected, theirs), **close)
    return made


def _gradients(results, args):
    outputs, inputs = (
        [x for x in _pytree.tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]
        for tree in (results, args)
    )
    if not outputs or not inputs:
        return None
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in outputs]
    return torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)
