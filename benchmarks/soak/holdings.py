"""What the process holds, and whether that has levelled off. It reads /proc, so it needs Linux."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from assay.cache import space


class Holdings(NamedTuple):
    resident_kib: int
    python_blocks: int
    memory_maps: int
    descriptors: int
    threads: int
    cache_kib: int


# How far each may rise from the third quarter of a run to the last; the cache has a limit instead. Bounded
# caches and malloc's arenas take about 5,000 compiles to fill, so a much shorter run may not level off.
ALLOWED_RISE = {
    "resident_kib": 4096,
    "python_blocks": 20_000,
    "memory_maps": 100,
    "descriptors": 0,
    "threads": 0,
}


def holdings(cache: Path) -> Holdings:
    """Nothing is collected or trimmed first, since a user's process does neither."""
    return Holdings(
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024,
        sys.getallocatedblocks(),
        len(Path("/proc/self/maps").read_text().splitlines()),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
        sum(file.size for file in space.scan(cache)) // 1024,
    )


def floors(samples: Sequence[Holdings], name: str) -> tuple[int, int]:
    """The least in the third quarter and in the last. Garbage comes and goes, but a leak lifts the floor."""
    values, quarter = [getattr(sample, name) for sample in samples], len(samples) // 4
    return min(values[-2 * quarter : -quarter]), min(values[-quarter:])


def problems(samples: Sequence[Holdings], cache_limit_kib: int) -> list[str]:
    found = []
    for name, allowed in ALLOWED_RISE.items():
        early, late = floors(samples, name)
        if late - early > allowed:
            found.append(f"{name} did not level off: it rose from {early:,} to {late:,}")
    if (most := max(sample.cache_kib for sample in samples)) > cache_limit_kib:
        found.append(f"the cache held {most:,} KiB, over its limit of {cache_limit_kib:,}")
    return found
