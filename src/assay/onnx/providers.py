"""ONNX Runtime's providers as devices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from assay.errors import AssayError, error, warn
from assay.llvm.machine import LOCK
from assay.onnx.options import PROVIDER

_CUDA = "CUDAExecutionProvider"


def opened(device: str) -> str:
    """Its full name. Raises if it can't be used."""
    if isinstance(device, str) and device == "cpu":
        return device
    with LOCK:  # a fork waits for it, so no child finds the devices half imported
        from assay.devices import open_device

    return open_device(device).name


def chosen_device(providers: Sequence[Any] | None, options: Sequence[Any] | None) -> str:
    """That of the first provider that can be used. Else the CPU, with a warning."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    reasons = []
    for place, provider in enumerate(listed):
        name, *own = provider if isinstance(provider, tuple | list) else (provider,)
        if name == PROVIDER:
            return "cpu"
        if name != _CUDA:
            reasons.append(f"Assay has no {name}")
            continue
        card = _card_number(own[0] if own else options[place] if options and place < len(options) else None)
        try:
            return opened(f"cuda:{card}")
        except AssayError as cause:
            reasons.append(f"{_CUDA} can't be used ({cause})")
    if reasons:
        warn(f"the model runs on the CPU, since {', and '.join(reasons)}")
    return "cpu"


def _card_number(options: Any) -> int:
    number = options.get("device_id", 0) if isinstance(options, Mapping) else 0
    if not (str(number).isascii() and str(number).isdigit()):
        raise error(ValueError, f"{_CUDA}: device_id must be the number of a card, not {number!r}")
    return int(number)


def providers_of(device: str) -> dict[str, dict[str, str]]:
    """With their options."""
    kind, _, number = device.partition(":")
    return ({_CUDA: {"device_id": number}} if kind == "cuda" else {}) | {PROVIDER: {}}
