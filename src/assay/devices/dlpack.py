"""Device arrays to and from other libraries, with no copy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from assay.devices.array import DeviceArray
from assay.errors import error
from assay.ir import dtypes
from assay.ir.size import dense_strides
from assay.runtime.cpython import capsule_address
from assay.runtime.dlpack import type_code

if TYPE_CHECKING:
    from assay.devices.cuda import CudaDevice
    from assay.devices.device import Device

CPU, CUDA, _OTHER, _CUDA_MANAGED = 1, 2, 12, 13
_VERSION, _READ_ONLY, _IS_COPY = (1, 0), 1, 2
_STREAM_WORD = 6  # of the table of C functions
_ELEMENTS = {(type_code(element), element.bits): element for element in dtypes.DTYPES.values()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _opened(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    try:
        header = _Versioned.from_address(capsule_address(capsule, b"dltensor_versioned"))
    except ValueError:
        return _Tensor.from_address(capsule_address(capsule, b"dltensor")), None
    if header.version[0] != _VERSION[0]:
        raise error(
            BufferError, f"an array has version {header.version[0]} of DLPack, and Assay {_VERSION[0]}"
        )
    return header.tensor, header


def _capsule(x: Any, **options: Any) -> object:
    try:
        return x.__dlpack__(max_version=_VERSION, **options)
    except TypeError:  # its library is older than DLPack 1.0
        return x.__dlpack__(**options)


def _borrowed(x: Any, device: CudaDevice) -> object:
    """A library takes the stream for one of its current card, and PyTorch exports from no other card."""
    export = functools.partial(_capsule, x, stream=device.stream)
    if (torch := sys.modules.get("torch")) is None or not isinstance(x, torch.Tensor):
        return device.context.within(export)
    # PyTorch keeps its own note of the current card, which a change of context does not reach.
    if torch.cuda.current_device() == device.ordinal:
        return export()
    with torch.cuda.device(device.ordinal):
        return export()


def card_of(x: Any) -> int | None:
    """The number of the NVIDIA card that another library's array is on, if it is one and on one."""
    if not hasattr(type(x), "__dlpack_device__") or type(x) is DeviceArray:
        return None
    kind, number = x.__dlpack_device__()
    return int(number) if kind in (CUDA, _CUDA_MANAGED) else None


def from_dlpack(x: Any, device: CudaDevice) -> DeviceArray:
    """A view of another library's array. Work that is queued from now on sees its data."""
    title = f"a {type(x).__name__}"
    if (card := card_of(x)) != device.ordinal:
        place = "is on no NVIDIA card" if card is None else f"is on cuda:{card}"
        raise error(ValueError, f"{title} {place}, and the function runs on {device.name}; move one of them")
    # The capsule is kept unused, so that it frees the tensor itself when the last view is gone.
    tensor, header = _opened(capsule := _borrowed(x, device))
    if (element := _ELEMENTS.get((tensor.code, tensor.bits))) is None or tensor.lanes != 1:
        found = f"DLPack's code {tensor.code}, {tensor.lanes} times {tensor.bits} bits"
        raise error(TypeError, f"{title} has a dtype that compiled code can't hold ({found})")
    if getattr(x, "is_neg", bool)():  # PyTorch exports the memory, and not the sign
        raise error(BufferError, f"{title} is a negated view; pass its resolve_neg()")
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    if not tensor.data and 0 not in shape:
        raise error(BufferError, f"{title} has no memory of its own")
    steps: Any = tensor.strides[: tensor.rank] if tensor.strides else dense_strides(shape)
    strides = tuple([step * element.size for step in steps])
    # JAX's arrays never change, though their capsules don't say so.
    is_writable = not (header and header.flags & _READ_ONLY) and not type(x).__module__.startswith("jax")
    return DeviceArray(
        device, tensor.data + tensor.offset, element.numpy, shape, strides, capsule, is_writable
    )


def hand_back(device: CudaDevice, kind: type) -> None:
    """Ends a call that took arrays of this class. Their library may then read, change or free them."""
    stream, is_known = ctypes.c_uint64(), False
    if current_stream := _stream_function(kind):
        with contextlib.suppress(RuntimeError):
            is_known = not current_stream(CUDA, device.ordinal, ctypes.byref(stream))
    if is_known:
        device.precede(stream.value)
    else:
        device.synchronise()


@functools.cache
def _stream_function(kind: type) -> Callable[..., int] | None:
    """What tells the stream that a library now uses, if it has DLPack's table of C functions."""
    if (capsule := getattr(kind, "__dlpack_c_exchange_api__", None)) is None:
        return None
    table = capsule_address(capsule, b"dlpack_exchange_api")
    if ctypes.c_uint32.from_address(table).value != _VERSION[0]:
        return None
    signature = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)
    return signature(ctypes.c_size_t.from_address(table + 8 * _STREAM_WORD).value)


def dlpack_device(device: Device) -> tuple[int, int]:
    return (CUDA, cast("CudaDevice", device).ordinal) if device.kind == "cuda" else (_OTHER, 0)


class _Loan:
    """Keeps an exported array alive. NumPy makes the capsule, so that C code and not Python frees it."""

    def __init__(self, x: DeviceArray, is_ordered: bool) -> None:
        self.array, self.is_ordered = x, is_ordered
        self.strides = (ctypes.c_int64 * max(x.ndim, 1))(*(step // x.itemsize for step in x.strides))
        # One byte of real memory, repeated, so that no NumPy array ever points to the device.
        layout = {"shape": x.shape, "strides": (0,) * x.ndim, "data": (ctypes.addressof(self.strides), False)}
        self.__array_interface__ = {"version": 3, "typestr": "|u1", **layout}

    def __del__(self) -> None:
        if not self.is_ordered:
            cast("CudaDevice", self.array.device).pool.note_stranger()


def to_dlpack(x: DeviceArray, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> object:
    """As the array API standard describes `__dlpack__`."""
    own = dlpack_device(x.device)
    wanted = own if dl_device is None else tuple(map(int, dl_device))
    is_versioned = max_version is not None and max_version[0] >= _VERSION[0]
    if wanted == (CPU, 0) and copy is not False:
        return x.numpy().__dlpack__(**({"max_version": max_version} if is_versioned else {}))
    if wanted != own or own[0] != CUDA:
        raise error(BufferError, f"an array on {x.device.name} can go there only as a copy; use np.asarray")
    if stream is not None and (type(stream) is not int or stream == 0 or stream < -1):
        raise error(ValueError, f"__dlpack__: stream must be None, -1 or a positive int, not {stream!r}")
    device, x = cast("CudaDevice", x.device), x.copy() if copy else x
    stand_in = np.asarray(_Loan(x, is_ordered=stream in (None, device.stream)))
    tensor, header = _opened(capsule := _capsule(stand_in) if is_versioned else stand_in.__dlpack__())
    if header:
        header.flags = _READ_ONLY * (not x.is_writable) | _IS_COPY * bool(copy)
    elif not x.is_writable:
        raise error(BufferError, "a read-only array can't be passed on by a DLPack before version 1.0")
    element = cast(dtypes.DType, dtypes.from_numpy(x.dtype))
    tensor.data, tensor.offset, tensor.device = x.address if x.size else 0, 0, own
    tensor.code, tensor.bits = type_code(element), element.bits
    tensor.strides = cast(_Loan, stand_in.base).strides
    device.precede(stream or 0)
    return capsule
