"""Tensors as arrays and arrays as tensors, with no copy on the CPU."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from assay.ir import dtypes
from assay.ir.graph import Array
from assay.runtime.dlpack import Viewer
from assay.tracing.arrays.state import NoLowering

ELEMENTS = {
    getattr(torch, element.numpy_name): element for element in dtypes.DTYPES.values() if element.kind != "c"
}


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in ELEMENTS:
        raise NoLowering(f"compiled code can't hold {dtype}")
    return ELEMENTS[dtype].numpy


def is_served(device: torch.device) -> bool:
    """PyTorch calls AMD's cards "cuda" too."""
    return device.type == "cpu" or (device.type == "cuda" and torch.version.hip is None)


def require_plain(tensor: torch.Tensor) -> None:
    """Raises `NoLowering` for a tensor, fake or real, that can't be an array."""
    if not is_served(tensor.device):
        raise NoLowering(f"a tensor is on the device {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise NoLowering("a tensor is sparse, nested or opaque")
    numpy_type(tensor.dtype)
    if tensor.is_neg():
        raise NoLowering("a tensor is a negated view")


@functools.cache
def viewer() -> Viewer:
    """Not `Tensor.numpy`, after which PyTorch would refuse to resize the tensor's storage."""
    return Viewer(torch.Tensor)


def to_array(tensor: torch.Tensor) -> Array:
    """A view or, of a CUDA tensor, a copy."""
    if tensor.is_cuda:
        from assay.torch.cards import host_copy

        return host_copy(tensor)
    viewer().admit(ELEMENTS[tensor.dtype])
    if (array := viewer().arrays(tensor)[0]) is None:
        raise NoLowering("a tensor has no memory of its own, or over 64 axes")
    return array


def resolved(gradient: torch.Tensor) -> torch.Tensor:
    """Autograd may hand over zeros or a negation that are not in memory, and no guard of Dynamo's sees it."""
    return torch.zeros_like(gradient) if gradient._is_zerotensor() else gradient.resolve_neg()


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    tensor = torch.from_numpy(array)
    return tensor if array.size else tensor.new_empty(array.shape)  # NumPy's strides would be 0
