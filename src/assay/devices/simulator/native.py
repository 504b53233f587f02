"""Compiles the scheduler and each handler once in a process, when a kernel first needs it."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from assay.devices.simulator import accesses, arithmetic, control  # noqa: F401  (they register handlers)
from assay.devices.simulator.handler import WRITERS, Handler, Key
from assay.devices.simulator.scheduler import scheduler
from assay.llvm.machine import Library, host, object_code
from assay.llvm.module import module_text
from assay.loops.code import Function
from assay.target import Target, choose_target

SCHEDULER: Key = ("scheduler",)


class NativeCode:
    """For warps of one width. Two threads may compile the same handler, which does no harm."""

    def __init__(self, target: Target, width: int) -> None:
        self.target, self.width = target, width
        self._addresses: dict[Key, int] = {}
        self._libraries: list[Library] = []

    def addresses(self, keys: Iterable[Key]) -> dict[Key, int]:
        """Of these at least."""
        missing = [key for key in dict.fromkeys(keys) if key not in self._addresses]
        if missing:
            names = {key: f"simulate_{number}" for number, key in enumerate(missing)}
            text = module_text([self._function(key, name) for key, name in names.items()], self.target)
            library = Library([object_code(text, self.target)], names.values())
            self._libraries.append(library)
            self._addresses.update({key: library[name] for key, name in names.items()})
        return self._addresses

    def _function(self, key: Key, name: str) -> Function:
        if key == SCHEDULER:
            return scheduler(self.target, name, self.width)
        handler = Handler(self.target, name, self.width)
        WRITERS[key[0]](handler, *key[1:])
        return handler.b.function


@functools.cache
def native_code(width: int) -> NativeCode:
    return NativeCode(choose_target(host()), width)
