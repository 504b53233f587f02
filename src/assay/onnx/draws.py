"""Random numbers for ONNX's ops. Each node has a stream in each session, which runs carry on."""

from __future__ import annotations

import os
import struct
import threading
from typing import Any, TypeAlias

import numpy as np

from assay.ir.graph import Array

Streams: TypeAlias = dict[tuple[str, float], Any]  # generators, by a node's name and seed


class _Current(threading.local):
    streams: Streams | None = None


# Sessions may share compiled code, so a session sets its streams here before it runs.
current = _Current()
_unseeded: dict[int, Any] = {}  # by process, so that forked workers differ


def _generator(name: str, seed: float | None) -> Any:
    if seed is None:
        streams, key = _unseeded, os.getpid()
        return streams.get(key) or streams.setdefault(key, np.random.default_rng())
    if current.streams is None:
        current.streams = {}
    return current.streams.get((name, seed)) or current.streams.setdefault(
        (name, seed), np.random.default_rng(list(struct.pack("<d", seed)))
    )


def draw(method: str, name: str, seed: float | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """`method` is "random" or "standard_normal"."""
    return np.asarray(getattr(_generator(name, seed), method)(shape, dtype))
