"""The machines that a plan is for."""

from __future__ import annotations

import math
import numbers
import os
from dataclasses import KW_ONLY, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from assay.errors import error
from assay.files import write_text

FILE_VERSION = 1
MOST_DEVICES = 1 << 20
COUNTS = ("devices", "nodes")
_UNITS = {"flops": "FLOP/s", "bandwidth": "B/s", "memory": "B", "cache": "B", "latency": "s", "seconds": "s"}
_MAY_BE_ZERO = ("latency", "cache", "kernel_seconds", "call_seconds")


def problem_with(name: str, value: Any) -> str | None:
    """What is wrong with a field of a link or a cluster."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if name in COUNTS:
        fits = is_number and isinstance(value, numbers.Integral) and 1 <= int(value) <= MOST_DEVICES
        return None if fits else f"{name} must be a whole number from 1 to {MOST_DEVICES:,}, not {value!r}"
    if name in _MAY_BE_ZERO:
        fits = is_number and 0 <= value < 1e30
        return None if fits else f"{name} must be a finite number, 0 or more, not {value!r}"
    fits = is_number and (1 <= value < 1e30 or (name == "memory" and value == math.inf))
    return None if fits else f"{name} must be a finite number, 1 or more, not {value!r}"


def _check_numbers(record: Link | Cluster, names: list[str]) -> None:
    for name in names:
        value = getattr(record, name)
        if problem := problem_with(name, value):
            kind = ValueError if isinstance(value, numbers.Real) else TypeError
            raise error(kind, f"{type(record).__name__}: {problem}")
        object.__setattr__(record, name, int(value) if name in COUNTS else float(value))


@dataclass(frozen=True)
class Link:
    """What one device gets while all take part in a collective."""

    latency: float  # seconds for one round of a tiny collective
    bandwidth: float  # bytes that it sends in a second
    sum_bandwidth: float | None = None  # the same where what arrives is added up; `bandwidth` if None

    def __post_init__(self) -> None:
        _check_numbers(self, ["latency", "bandwidth"] + ["sum_bandwidth"] * (self.sum_bandwidth is not None))


_SHARED_MEMORY = Link(5e-6, 4e9)
_NETWORK = Link(30e-6, 1.25e9)


@dataclass(frozen=True)
class Cluster:
    """Equal devices, spread evenly over nodes. The defaults are those of one core of a server's CPU.

    `within` and `between` may be given as dicts of `latency` and `bandwidth`.
    """

    devices: int  # in all
    _: KW_ONLY
    nodes: int = 1
    flops: float = 100e9  # a second, in a large float32 matmul
    memory: float = 16.0 * 2**30  # bytes
    bandwidth: float = 12e9  # bytes read and written in a second, of arrays far larger than the cache
    matmul_bandwidth: float = 6e9  # the same, of a matmul's largest matrix, which is taken in tiles
    cache: float = 2.0 * 2**20  # bytes
    cache_bandwidth: float = 40e9
    kernel_seconds: float = 0.3e-6  # of a kernel with no work
    call_seconds: float = 10e-6  # of a step with no kernel
    within: Link = _SHARED_MEMORY
    between: Link = _NETWORK

    def __post_init__(self) -> None:
        _check_numbers(self, list(NUMBERS))
        if self.devices % self.nodes:
            problem = f"{self.devices} devices can't be spread evenly over {self.nodes} nodes"
            raise error(ValueError, f"Cluster: {problem}; devices counts those of all nodes")
        for name, default in LINKS.items():
            link = getattr(self, name)
            if isinstance(link, dict) and set(link) <= set(LINK_NUMBERS):
                object.__setattr__(self, name, Link(**asdict(default) | link))
            elif not isinstance(link, Link):
                keys = ", ".join(LINK_NUMBERS)
                raise error(TypeError, f"Cluster: {name} must be a dict with keys among {keys}, not {link!r}")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Cluster:
        """Reads a cluster file. One error names the line of each mistake."""
        from assay.parallel.cluster_file import read_cluster

        return read_cluster(Path(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        lines = [f"version = {FILE_VERSION}", *(_setting(name, getattr(self, name)) for name in NUMBERS)]
        for name in LINKS:
            given = (_setting(key, x) for key, x in asdict(getattr(self, name)).items() if x is not None)
            lines += ["", f"[{name}]", *given]
        write_text(path, "\n".join(lines) + "\n")

    def link(self, mesh: tuple[int, ...], dimension: int) -> Link:
        """The slowest that the groups of a dimension use. Ranks are numbered node by node."""
        is_inside = self.devices // self.nodes % math.prod(mesh[dimension:]) == 0
        return self.within if is_inside else self.between


def _setting(name: str, value: float) -> str:
    unit = _UNITS.get(name.rpartition("_")[2]) if value < math.inf else None
    return f'{name} = "{value!r} {unit}"' if unit else f"{name} = {value!r}"


LINKS = {"within": _SHARED_MEMORY, "between": _NETWORK}
NUMBERS = tuple(field.name for field in fields(Cluster) if field.name not in LINKS)
LINK_NUMBERS = tuple(field.name for field in fields(Link))
