"""Keeps freed device memory for later calls, since the driver's own allocation waits for the card."""

from __future__ import annotations

import contextlib
import gc
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from assay.devices.cuda.driver import Context
from assay.errors import error

IDLE_SECONDS = 10.0  # then a block goes back to the driver, for other libraries to have
_LEAST_BYTES = 512
_CLASS_BITS = 4  # eight sizes between two powers of 2, so at most a ninth of a block is wasted
_IDLE_SHARE = 4  # of the card, that idle blocks may take while the pool asks for more


def block_size(size: int) -> int:
    return size + -size % max(1 << max(size.bit_length() - _CLASS_BITS, 0), _LEAST_BYTES)


class Pool:
    """A freed block serves again at once: all work is in one stream, so its next use comes after its last."""

    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.RLock()
        self._sizes: dict[int, int] = {}  # of each block that the driver has given
        self._idle: dict[int, list[tuple[float, int]]] = {}  # by size: since when, and the address
        # Finalisers run inside any code, this pool's too, so they only add to these.
        self._freed: deque[int] = deque()
        self._strangers: deque[None] = deque()
        self._next_sweep = 0.0

    def allocate(self, size: int) -> int:
        size, now = block_size(size), time.monotonic()
        with self._lock:
            self._collect(now)
            if idle := self._idle.get(size):
                address = idle.pop()[1]
            else:
                address = self._fresh(size)
                self._sizes[address] = size
            if now >= self._next_sweep:
                self._next_sweep = now + IDLE_SECONDS
                self._release(now - IDLE_SECONDS)
            return address

    def free(self, address: int) -> None:
        self._freed.append(address)

    def note_stranger(self) -> None:
        """Work in some other stream may still use memory that is about to be freed."""
        self._strangers.append(None)

    def trim(self) -> None:
        """Gives all idle blocks back to the driver."""
        with self._lock:
            self._collect(now := time.monotonic())
            self._release(now)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A driver call that may need memory. Loads and launches do too, for code and local arrays."""
        try:
            return self._context.call(function, *arguments)
        except MemoryError:
            gc.collect()
            self.trim()
        return self._context.call(function, *arguments)

    def _collect(self, now: float) -> None:
        while self._freed:
            address = self._freed.popleft()
            self._idle.setdefault(self._sizes[address], []).append((now, address))
        if count := len(self._strangers):
            self._context.call(self._context.api.cuCtxSynchronize)
            for _ in range(count):
                self._strangers.pop()

    def _fresh(self, size: int) -> int:
        context = self._context
        if self._idle_bytes() > context.total_bytes // _IDLE_SHARE:
            self.trim()
        if size <= context.total_bytes:
            with contextlib.suppress(MemoryError):
                return int(self.call(context.api.cuMemAlloc, size))
        used = sum(self._sizes.values()) - self._idle_bytes()
        state = f"the card has {context.total_bytes:,}, of which Assay's arrays take {used:,}"
        raise error(MemoryError, f"{context.name} has no room for {size:,} bytes: {state}")

    def _idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._idle.items())

    def _release(self, latest: float) -> None:
        """Frees the blocks that were idle by then."""
        context, old = self._context, [x for x in self._idle.values() if x and x[0][0] <= latest]
        if old:
            context.call(context.api.cuCtxSynchronize)  # cuMemFree need not wait for work that uses a block
        for blocks in old:
            while blocks and blocks[0][0] <= latest:
                del self._sizes[address := blocks.pop(0)[1]]
                context.call(context.api.cuMemFree, address)
