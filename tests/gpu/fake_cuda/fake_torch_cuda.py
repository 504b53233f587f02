"""Gives a PyTorch that was built without CUDA real "cuda" tensors, in the fake driver's memory.

An eager op waits for the current stream, and then runs the CPU's kernel on that memory.
"""

import contextlib
import ctypes
import threading
import types

import numpy as np
import torch
from fake_libcuda import TAG, driver
from torch.utils._pytree import tree_leaves, tree_map

from assay.devices import open_device
from assay.devices.array import DeviceArray

_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_current = threading.local()


def _raw_stream(number=0):
    return getattr(_current, "stream", 0)


@contextlib.contextmanager
def _in_stream(stream):
    outer, _current.stream = _raw_stream(), stream.cuda_stream
    try:
        yield
    finally:
        _current.stream = outer


def _stream(handle):
    return types.SimpleNamespace(cuda_stream=handle)


def _on_host(x):
    if isinstance(x, torch.device) and x.type == "cuda":
        return torch.device("cpu")
    if not isinstance(x, torch.Tensor) or not x.is_cuda:
        return x
    storage = x.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr() & ~TAG, torch.device("cpu"), storage.nbytes()
    )
    return torch.empty(0, dtype=x.dtype).set_(memory, x.storage_offset(), x.shape, x.stride())


def _on_card(x):
    """Its memory is never used again, which is all that its own pool would have to get right."""
    device, size = open_device("cuda"), max(x.untyped_storage().nbytes() + 7 & -8, 8)
    address = int(device.context.call(device.context.api.cuMemAlloc, size))
    ctypes.memmove(address & ~TAG, x.untyped_storage().data_ptr(), x.untyped_storage().nbytes())
    dtype = np.dtype(f"u{x.itemsize}")
    flat = DeviceArray(device, address, dtype, (size // x.itemsize,), (x.itemsize,), None)
    with torch.no_grad():
        return torch._C._from_dlpack(flat.__dlpack__()).view(x.dtype).as_strided(x.shape, x.stride()).detach()


def _fallback(op, *args, **kwargs):
    if op.is_view:
        return op.redispatch(_CPU, *args, **kwargs)
    with driver.lock:
        driver.cards[0].objects[_raw_stream() or 1].finish()
    given = tree_leaves((args, kwargs))
    hosted = tree_map(_on_host, (args, kwargs))
    originals = {id(copy): x for copy, x in zip(tree_leaves(hosted), given, strict=True)}

    def returned(x):
        if not isinstance(x, torch.Tensor):
            return x
        return originals[id(x)] if id(x) in originals else _on_card(x)

    return tree_map(returned, op(*hosted[0], **hosted[1]))


def install():
    torch.cuda._lazy_init = lambda: None
    torch._C._cuda_getCurrentRawStream = _raw_stream
    torch.cuda.synchronize = open_device("cuda").synchronise
    torch.cuda.current_device = lambda: 0
    torch.cuda.current_stream = lambda device=None: _stream(_raw_stream())
    torch.cuda.default_stream = lambda device=None: _stream(0)
    torch.cuda.ExternalStream, torch.cuda.stream = _stream, _in_stream
    _libraries[0].fallback(_fallback, "CUDA")
    copy = torch.ops.aten.copy_.default
    _libraries[1].impl(copy, lambda *args, **kwargs: _fallback(copy, *args, **kwargs), "CUDA")
