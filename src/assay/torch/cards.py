"""CUDA tensors as device arrays, and calls that keep their place in PyTorch's current stream."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from assay.devices import open_device
from assay.devices.array import DeviceArray
from assay.errors import AssayError
from assay.ir.graph import Array
from assay.torch.crossing import ELEMENTS, to_tensor, viewer
from assay.tracing.arrays.state import NoLowering

if TYPE_CHECKING:
    from assay.devices.cuda import CudaDevice


@functools.cache
def card(number: int) -> CudaDevice:
    try:
        return cast("CudaDevice", open_device(f"cuda:{number}"))
    except AssayError as cause:
        raise NoLowering(str(cause)) from cause


def _current_stream(number: int) -> int:
    return torch._C._cuda_getCurrentRawStream(number)


def arrays(*tensors: torch.Tensor) -> list[Any]:
    """As `Viewer.arrays`, for a segment on a card. Its numbers may come as tensors on the CPU."""
    return [_view(x) if x.is_cuda else viewer().arrays(x)[0] for x in tensors]


def _view(x: torch.Tensor) -> DeviceArray:
    element, address = ELEMENTS[x.dtype], x.data_ptr()
    if not address and x.numel():
        raise NoLowering("a tensor has no memory of its own")
    strides = tuple([step * element.size for step in x.stride()])
    return DeviceArray(card(x.get_device()), address, element.numpy, tuple(x.shape), strides, x)


def host_copy(x: torch.Tensor) -> Array:
    """With the same strides."""
    card(x.get_device()).follow(_current_stream(x.get_device()))
    return _view(x).numpy()


class Examples:
    """Copies on the host for a trace to look at. Tensors that share a storage share its copy."""

    def __init__(self) -> None:
        self._storages: dict[int, tuple[torch.UntypedStorage, Array]] = {}

    def of(self, x: torch.Tensor) -> Array:
        view, storage = _view(x), x.untyped_storage()
        if not view.size:
            return view.numpy()
        if (start := storage.data_ptr()) not in self._storages:
            card(x.get_device()).follow(_current_stream(x.get_device()))
            whole = DeviceArray(view.device, start, ELEMENTS[torch.uint8].numpy, (storage.nbytes(),), (1,), x)
            self._storages[start] = storage, whole.numpy()
        return np.ndarray(
            view.shape, view.dtype, self._storages[start][1], view.address - start, view.strides
        )


def as_tensor(place: torch.device, x: Any) -> torch.Tensor:
    """A result of a segment on a card, where PyTorch expects it."""
    if type(x) is not DeviceArray:
        return to_tensor(x).to(place)
    if place.type == "cpu":
        return to_tensor(x.numpy())
    if not x.size:
        return torch.empty(x.shape, dtype=getattr(torch, x.dtype.name), device=place)
    return torch.from_dlpack(x)


def in_current_stream(number: int, call: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch may reuse a tensor's memory as soon as the call has returned, so its stream has to wait too."""
    device = card(number)

    def ordered(*arguments: Any) -> Any:
        if not (stream := _current_stream(number)):
            return call(*arguments)
        device.follow(stream)
        try:
            return call(*arguments)
        finally:
            device.precede(stream)

    return ordered
