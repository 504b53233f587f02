"""The simulator as a `Device`. Its queue is always empty: each call does its work at once."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Sequence

import numpy as np

from assay.devices.device import DeviceFault
from assay.devices.simulator.bytecode import Bytecode
from assay.devices.simulator.launch import LoadedKernel
from assay.devices.simulator.memory import Memory
from assay.devices.simulator.native import SCHEDULER, native_code
from assay.devices.simulator.translate import translate
from assay.ir.graph import Array
from assay.loops.code import Function
from assay.loops.gpu_verify import verify
from assay.target import GpuTarget


class Simulator:
    """The seed decides the order of blocks, warps and threads, which is the same for equal launches."""

    kind = "gpu-sim"

    def __init__(self, target: GpuTarget, seed: int = 0) -> None:
        self.target, self.seed, self.memory = target, seed, Memory()
        self.name, self.model = f"gpu-sim:{target.name}:{seed}", f"a simulated {target.name}"

    def compile(self, functions: Sequence[Function]) -> bytes:
        verify(functions, self.target)
        return pickle.dumps({function.name: translate(function, self.target.warp) for function in functions})

    def load(self, code: bytes) -> Module:
        return Module(self, pickle.loads(code))

    def allocate(self, size: int) -> int:
        return self.memory.allocate(size)

    def free(self, address: int) -> None:
        self.memory.free(address)

    def copy_in(self, address: int, source: Array) -> None:
        self.memory.view(address, source.nbytes)[:] = source.reshape(-1).view(np.uint8)

    def copy_out(self, target: Array, address: int) -> None:
        target.reshape(-1).view(np.uint8)[:] = self.memory.view(address, target.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        self.memory.view(target, size)[:] = self.memory.view(source, size)

    def fill(self, address: int, byte: int, size: int) -> None:
        self.memory.view(address, size)[:] = byte

    def synchronise(self) -> None:
        pass

    def time(self, work: Callable[[], None]) -> float:
        """The simulation's own time, which says nothing about a GPU's."""
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def call_native(self, function: Callable[[int], int]) -> int:
        return function(0)


class Module:
    def __init__(self, device: Simulator, kernels: dict[str, Bytecode]) -> None:
        native = native_code(device.target.warp)
        native.addresses([SCHEDULER, *(key for code in kernels.values() for key in code.keys)])
        self._device = device
        self._kernels = {name: LoadedKernel(name, code, native) for name, code in kernels.items()}

    def launch(self, name: str, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        """It refuses what a driver would."""
        device, kernel = self._device, self._kernels.get(name)
        if kernel is None:
            raise DeviceFault(f"the module has no kernel called {name}")
        if not 0 < blocks < 1 << 31:
            raise DeviceFault(f"{name} can't be launched with {blocks} blocks")
        if threads != kernel.code.threads:
            raise DeviceFault(f"{name} is made for blocks of {kernel.code.threads} threads, not {threads}")
        kernel.launch(device.memory, blocks, arguments, device.seed)
