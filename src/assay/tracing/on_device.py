"""What `jit` does with arrays that are on a GPU: the tracer and plain Python get copies on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from assay.devices import open_device
from assay.devices.array import DeviceArray
from assay.devices.dlpack import card_of, from_dlpack, hand_back
from assay.devices.mirror import Mirror, bounds
from assay.errors import error
from assay.ir.graph import Array
from assay.tracing.arrays.state import on_device
from assay.tracing.control.trees import LEAF, flatten, outermost
from assay.tracing.guards import Source

if TYPE_CHECKING:
    from assay.devices.cuda import CudaDevice
    from assay.tracing.reader import Reader


class DeviceInputs:
    """The device arrays of one trace."""

    def __init__(self, reader: Reader, device: str) -> None:
        self._reader, self._device = reader, device
        self._found: dict[int, tuple[DeviceArray, Array, Source]] = {}

    @staticmethod
    def takes(value: Any) -> bool:
        return type(value) is DeviceArray

    def borrowed(self, value: Any, source: Source) -> Any:
        """The stand-in for another library's array on a card, or None for anything else."""
        if not _is_foreign(self._device, value):
            return None
        reader, name, card = self._reader, self._reader.guards.constant, _card(self._device)
        reader.require_type(value, source)
        reader.endings[f"{name(hand_back)}({name(card)}, {name(type(value))})"] = None
        expression = f"{name(from_dlpack)}({source.name}, {name(card)})"
        return reader.read(from_dlpack(value, card), expression, source.label)

    def stand_in(self, array: DeviceArray, source: Source) -> Any:
        """Few traces look at their examples' data, so it is fetched only if this one does."""
        _require_on(self._device, array, f"`{source.label}`")
        reader, trace = self._reader, self._reader.trace
        reader.require_type(array, source, native=True)
        if id(array) in self._found:
            return reader.device_input(self._found[id(array)][1], source)
        mirror = Mirror([array], is_blank=True)
        self._found[id(array)] = array, mirror[array], source
        traced = reader.device_input(mirror[array], source)
        trace.values.fills[trace.array_inputs[id(mirror[array])].initial] = mirror.fill
        return traced

    def check_apart(self) -> None:
        """The examples share no memory, so the trace can't see that their arrays do."""
        reader = self._reader
        for array, example, source in self._found.values():
            if reader.trace.array_inputs[id(example)].traced.storage.written_at:
                for other, _, second in self._found.values():
                    if other is not array and _overlap(array, other):
                        reader.guards.require(
                            f"{reader.guards.constant(_overlap)}({source.name}, {second.name})"
                        )
                        reader.trace.refuse(
                            f"it updates `{source.label}`, which may overlap `{second.label}`"
                        )


def _is_foreign(device: str, value: Any) -> bool:
    return device.startswith("cuda") and card_of(value) is not None


def _card(device: str) -> CudaDevice:
    return cast("CudaDevice", open_device(device))


def _overlap(first: DeviceArray, second: DeviceArray) -> bool:
    (low, high), (other_low, other_high) = bounds(first), bounds(second)
    return max(low, other_low) < min(high, other_high)


def _require_on(device: str, array: DeviceArray, what: str) -> None:
    if array.device.name != device:
        raise error(ValueError, f"{what} is on {array.device.name}, but the function is jitted for {device}")


def run_plain(function: Callable[..., Any], device: str, /, *args: Any, **kwargs: Any) -> Any:
    """As a compiled call would, it updates device arrays in place and then leaves its results there too."""
    leaves = flatten((args, kwargs))[1]
    foreign = {id(x): x for x in leaves if _is_foreign(device, x)}
    views = {key: from_dlpack(x, _card(device)) for key, x in foreign.items()}
    arrays = [*(x for x in leaves if type(x) is DeviceArray), *views.values()]
    for array in arrays:
        _require_on(device, array, "an argument")
    with on_device(device):
        if not arrays:
            return function(*args, **kwargs)
        crossing = _Crossing(arrays, views)
        try:
            result = function(
                *map(crossing.to_host, args), **{k: crossing.to_host(v) for k, v in kwargs.items()}
            )
        finally:
            crossing.finish()
            for kind in set(map(type, foreign.values())):
                hand_back(_card(device), kind)
        return crossing.back(result)


class _Crossing:
    def __init__(self, arrays: list[DeviceArray], views: dict[int, DeviceArray]) -> None:
        """`views` are among the arrays: each stands for another library's array, whose id is its key."""
        self._mirror, self._arrays, self._views = Mirror(arrays), arrays, views
        self._copies: dict[int, Any] = {}  # by the id of each argument or part of one
        self._originals: dict[int, tuple[Any, Any]] = {}  # the copy and the original, by the copy's id

    def to_host(self, value: Any) -> Any:
        if id(value) not in self._copies:
            top, items = outermost(value)
            parts = [*map(self.to_host, items)]
            is_same = all(part is item for part, item in zip(parts, items, strict=True))
            if is_same:
                copy = self._mirror[self._views.get(id(value), value)]
            else:
                copy = top._replace(parts=(LEAF,) * len(parts)).build(parts)
            self._copies[id(value)], self._originals[id(copy)] = copy, (copy, value)
        return self._copies[id(value)]

    def back(self, value: Any) -> Any:
        if id(value) not in self._originals:
            top, items = outermost(value)
            parts = [*map(self.back, items)]
            if type(value) is np.ndarray and value.dtype.kind not in "OTUSMm":
                made = self._mirror.back(self._arrays[0].device, value)
            elif any(part is not item for part, item in zip(parts, items, strict=True)):
                made = top._replace(parts=(LEAF,) * len(parts)).build(parts)
            else:
                made = value
            self._originals[id(value)] = value, made
        return self._originals[id(value)][1]

    def finish(self) -> None:
        """Carries over what the function has done to the copies of arrays and of containers."""
        self._mirror.write_back(self._arrays)
        for copy, original in list(self._originals.values()):
            if copy is original or isinstance(copy, np.ndarray | tuple):
                continue
            top, items = outermost(copy)
            if isinstance(original, list):
                original[:] = map(self.back, items)
            elif isinstance(original, dict):
                original.clear()
                original.update(zip(top.keys, map(self.back, items), strict=True))
            else:
                for name, item in zip(top.keys, items, strict=True):
                    object.__setattr__(original, name, self.back(item))
