"""The native code and state that all programs of a process share. Built once, on first use."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from dataclasses import replace

from assay import config
from assay.cache import Key, store
from assay.counters import plain_calls
from assay.llvm.machine import LOCK, Library, host, object_code
from assay.llvm.module import module_text
from assay.llvm.toolchain import Toolchain, toolchain
from assay.loops.code import Function
from assay.records import dataclass
from assay.runtime import cpython
from assay.runtime.allocator import AllocatorState, allocator_functions
from assay.runtime.arrays import array_functions
from assay.runtime.forwarding import PLAIN_CALLS, forward_function
from assay.runtime.runner import PARALLEL_FOR_POINTER, runner_functions
from assay.runtime.threads import OPENMP_FUNCTIONS, PARALLEL_FOR, PoolState, openmp_parallel_for, parallel_for
from assay.target import TARGETS, Target, runnable_targets


def plain_target() -> Target:
    """For code without vectors, which must run whatever target the kernels have."""
    return replace(TARGETS[runnable_targets(host())[-1]], triple=host().triple)


@dataclass(frozen=True)
class _Description:
    target: Target
    toolchain: Toolchain


def _build(description: _Description) -> bytes:
    """A line with the names of the functions, and then their object code."""
    target = description.target
    functions = [
        parallel_for(target),
        forward_function(target),
        *allocator_functions(target),
        *array_functions(target),
        *runner_functions(target),
    ]
    code = object_code(module_text(functions, target), target, optimise=False)
    return " ".join(function.name for function in functions).encode() + b"\n" + code


def _stored_code(description: _Description) -> bytes:
    """It takes no lock: the caller holds LLVM's, and a second build would cost less than a wait."""
    if description.toolchain.assay is None:
        return _build(description)
    key = Key.of("runtime", "the shared runtime", description)
    if entry := store().read(key):
        return entry.data
    code = _build(description)
    store().write(key, code)
    return code


class Runtime:
    def __init__(self) -> None:
        self.pool = PoolState(config.thread_count())
        self.allocator = AllocatorState()
        self.parallel_for = ctypes.c_size_t()
        imports = cpython.addresses() | self.allocator.addresses
        imports |= {
            PoolState.symbol: self.pool.address,
            PLAIN_CALLS: ctypes.addressof(plain_calls),
            PARALLEL_FOR_POINTER: ctypes.addressof(self.parallel_for),
        }
        names, _, code = _stored_code(_Description(plain_target(), toolchain())).partition(b"\n")
        exports = names.decode().split()
        self._library = Library([code], exports, imports)
        self.addresses = imports | {name: self._library[name] for name in exports}
        self.allocator.connect(self._library)
        self.parallel_for.value = self._library[PARALLEL_FOR.name]
        cpython.keep_for_ever(self)
        os.register_at_fork(after_in_child=self._after_fork)

    def extend(self, function: Function, imports: Mapping[str, int]) -> int:
        """The address of a function that only some processes need. It stays for good."""
        target = plain_target()
        with LOCK:
            code = object_code(module_text([function], target), target, optimise=False)
            library = Library([code], [function.name], self.addresses | dict(imports))
        cpython.keep_for_ever(library)
        return library[function.name]

    def step(self, name: str, *operands: int) -> int:
        """Runs one of the runner's steps, outside any program, and gives its status."""
        function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(self.addresses[name])
        return int(function((ctypes.c_int64 * len(operands))(*operands)))

    def share_openmp(self, library: ctypes.CDLL) -> None:
        """From now on, uses the threads of a framework's OpenMP: two spinning pools ruin each other."""
        imports = {f.name: ctypes.cast(library[f.name], ctypes.c_void_p).value or 0 for f in OPENMP_FUNCTIONS}
        self.parallel_for.value = self.extend(openmp_parallel_for(plain_target(), self.pool.threads), imports)

    def _after_fork(self) -> None:
        self.pool.reset()
        self.allocator.after_fork()
        self.parallel_for.value = self._library[PARALLEL_FOR.name]  # a host's pool may not survive a fork


_runtime: Runtime | None = None


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with LOCK:
            _runtime = _runtime or Runtime()
    return _runtime
