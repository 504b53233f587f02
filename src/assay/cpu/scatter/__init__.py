"""The schedule of scatters.

A task goes through its updates a tile at a time. Vector code computes the tile's indices and values, unless
they can be read in place, and a scalar loop combines each into a table. A row of updates is a vector loop.
Reductions over the same updates, such as the range of the indices, read each tile while it is in cache.
"""

from __future__ import annotations

from dataclasses import replace

from assay.cpu.scatter.tasks import ScatterConfig, schedule_scatter
from assay.kernels.kernel import Kernel
from assay.loops.phase import Machine

__all__ = ["LONGEST_TILE", "ScatterConfig", "scatter_configs", "schedule_scatter"]

_CACHE_BYTES_FOR_EACH_UPDATE = 32  # a tile's inputs and what is computed from them stay in the first cache
LONGEST_TILE = 2048


def scatter_configs(kernel: Kernel, machine: Machine) -> list[ScatterConfig]:
    target = machine.target
    tile = min(target.l1_bytes // _CACHE_BYTES_FOR_EACH_UPDATE, LONGEST_TILE)
    best = ScatterConfig(tile, 8, target.vector_bytes)
    # The later ones are there for when the instructions of the full width are miscompiled.
    narrow = [replace(best, vector_bytes=width) for width in (32, 16) if width < best.vector_bytes]
    return [best, replace(best, unroll=1), *narrow, ScatterConfig(tile, 1, 1, threaded=False)]
