"""Large constants, named by their content: a process holds each once, and so does the store."""

from __future__ import annotations

import hashlib
import mmap
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from assay.cache import Key, Store
from assay.cache.spread import spread
from assay.ir.graph import Array
from assay.records import dataclass

_ALIGNMENT = 64  # no vector then straddles two cache lines
_HUGE_PAGE = 2 << 20


@dataclass(frozen=True)
class Weight:
    content: str  # its SHA-256
    size: int

    def key(self, owner: str) -> Key:
        return Key.of("weights", f"weights of {owner}", self)


# The bytes of every weight that something still uses.
_held: weakref.WeakValueDictionary[Weight, Array] = weakref.WeakValueDictionary()


def share(memories: Sequence[Array]) -> list[tuple[Weight, Array]]:
    """For each array of bytes, its name and the process's own copy."""
    total = sum(memory.size for memory in memories)
    names = spread(lambda x: Weight(hashlib.sha256(x.data).hexdigest(), x.size), memories, total)
    sources = dict(zip(names, memories, strict=True))
    found, new = _find(sources)
    spread(lambda weight: np.copyto(new[weight], sources[weight]), list(new), sum(x.size for x in new))
    found |= _hold(new)
    return [(weight, found[weight]) for weight in names]


def load(weights: Collection[Weight], store: Store) -> dict[Weight, Array] | None:
    """None if one is neither held nor whole in the store."""
    found, new = _find(weights)

    def read(weight: Weight) -> bool:
        if not (is_whole := store.read_into(key := weight.key(""), new[weight].data)):
            store.remove(key)  # or `save` would take it for a good one
        return is_whole

    largest_first = sorted(new, key=lambda weight: -weight.size)
    return found | _hold(new) if all(spread(read, largest_first, sum(x.size for x in new))) else None


def save(weights: Mapping[Weight, Array], store: Store, owner: str) -> bool:
    """Writes those that the store lacks. Gives whether it now has them all."""
    if not store.admits(owner, sum(weight.size for weight in weights)):
        return False
    # First these, so that the new ones don't evict them.
    missing = [weight for weight in weights if not store.keep(weight.key(owner))]
    return all(store.write_from(x.key(owner), weights[x].data, bytes.fromhex(x.content)) for x in missing)


def _find(weights: Collection[Weight]) -> tuple[dict[Weight, Array], dict[Weight, Array]]:
    """Those that are held, and room for the others."""
    found = {weight: memory for weight in weights if (memory := _held.get(weight)) is not None}
    missing = list(dict.fromkeys(weight for weight in weights if weight not in found))
    return found, dict(zip(missing, _room([weight.size for weight in missing]), strict=True))


def _hold(new: Mapping[Weight, Array]) -> dict[Weight, Array]:
    for memory in new.values():
        memory.flags.writeable = False
    return {weight: _held.setdefault(weight, memory) for weight, memory in new.items()}


def _room(sizes: Sequence[int]) -> list[Array]:
    """One mapping, apart from the heap so that the heap can shrink. Huge pages fill three times sooner."""
    if not sizes:
        return []
    padded = [size + -size % _ALIGNMENT for size in sizes]
    mapping = mmap.mmap(-1, sum(padded) + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    start = -np.frombuffer(mapping, np.uint8).ctypes.data % _HUGE_PAGE
    if hasattr(mmap, "MADV_HUGEPAGE") and (whole := sum(padded) // _HUGE_PAGE * _HUGE_PAGE):
        with suppress(OSError):
            mapping.madvise(mmap.MADV_HUGEPAGE, start, whole)
    memories = []
    for size, step in zip(sizes, padded, strict=True):
        memories.append(np.frombuffer(mapping, np.uint8, size, start))
        # Another model may share one weight, and that must not keep the rest.
        weakref.finalize(memories[-1], _give_back, mapping, start, start + size).atexit = False
        start += step
    return memories


def _give_back(mapping: mmap.mmap, start: int, stop: int) -> None:
    start, stop = start + -start % mmap.PAGESIZE, stop - stop % mmap.PAGESIZE
    if start < stop:
        with suppress(OSError):
            mapping.madvise(mmap.MADV_DONTNEED, start, stop - start)
