"""A round compiles the next candidate of each unsettled kernel, in a few modules, and checks it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from assay.dump import Dump
from assay.generate.generated import Generated
from assay.llvm import machine as llvm
from assay.llvm import module
from assay.llvm.background import Background
from assay.llvm.listing import Listing
from assay.locks import cached_property
from assay.loops.code import Function
from assay.target import GpuTarget, Target

if TYPE_CHECKING:
    from assay.devices.device import Device

# Each module has a fixed cost, but one for all kernels would need memory in proportion to the program, and
# leave LLVM nothing to work beside.
_MODULES, _LEAST_IN_MODULE, _MOST_IN_MODULE = 6, 5, 32


@dataclass
class _Module:
    kernels: Sequence[Generated]
    target: Target
    functions: Sequence[Function]

    @cached_property
    def text(self) -> str:
        return module.module_text(self.functions, self.target)


class _Object(NamedTuple):
    code: bytes
    library: llvm.Library | None = None  # the same, linked for the check on a CPU


def compile_round(
    results: Sequence[Generated], objects: list[bytes], dump: Dump, check: bool, device: Device | None
) -> list[Generated]:
    """Compiles the next candidate of each kernel. Gives the kernels for which that failed its check.

    While LLVM works on the modules, this thread writes the later ones and then checks the earlier ones.
    """
    # Kernels with one config call the same helpers, of which each module has a copy.
    results = sorted(results, key=lambda result: str(result.untried[:1] and result.untried[0]))
    size = min(max(len(results) // _MODULES, _LEAST_IN_MODULE), _MOST_IN_MODULE)
    batches = (_written(results[start : start + size], dump) for start in range(0, len(results), size))
    # Loaded now: it takes LLVM's lock, which the other thread is about to hold.
    check_module = _checker(device) if check else None
    made: list[_Object] = []  # kept to the end, as freeing a library would wait for that lock too
    failed: list[Generated] = []
    with Background(is_worthwhile=len(results) > size) as background:
        begun = [(x, background.begin(partial(_compile, x, device, check))) for x in batches if x]
        for batch, wait in begun:
            made.append(wait())
            for kernel in batch.kernels:
                kernel.module = len(objects)
            objects.append(made[-1].code)
            failed += check_module(batch, made[-1]) if check_module else []
    return failed


def _written(batch: Sequence[Generated], dump: Dump) -> _Module | None:
    for result in batch:
        result.take_next_candidate()
    batch = [result for result in batch if result.config]
    if not batch:
        return None
    target = batch[0].machine.target
    written = _Module(batch, target, [function for result in batch for function in result.functions])
    if not target.is_gpu:  # a device takes the loop IR itself
        _ = written.text  # made now, so that the second thread has only LLVM's work
    if dump.is_wanted:
        _dump(written, dump)
    return written


def _dump(batch: _Module, dump: Dump) -> None:
    target = batch.target
    texts = [f"{x.distinct.name}: {x.config}\n{x.distinct.kernel.text}\n\n" for x in batch.kernels]
    dump.write("kernels.txt", lambda: "".join(texts))
    dump.write("kernels.ll", lambda: batch.text)
    if not isinstance(target, GpuTarget):
        dump.write("kernels.s", lambda: llvm.assembly(batch.text, target))
        return
    listing = Listing.of(batch.functions, target)
    dump.write("kernels.ptx" if target.is_nvidia else "kernels.s", lambda: listing.assembly)
    if not target.is_nvidia:
        dump.write("kernels.hsaco", lambda: listing.code)
    dump.write("resources.txt", lambda: "".join(f"{usage}\n" for usage in listing.usage))


def _compile(batch: _Module, device: Device | None, check: bool) -> _Object:
    if device:
        return _Object(device.compile(batch.functions))
    code, names = llvm.object_code(batch.text, batch.target), [function.name for function in batch.functions]
    return _Object(code, llvm.Library([code], names) if check else None)


def _checker(device: Device | None) -> Callable[[_Module, _Object], list[Generated]]:
    """What checks each kernel of a module, and gives those that fail."""
    with llvm.LOCK:  # a fork waits for it, so no child finds the check half imported
        from assay.check.kernel import Runner, check_kernel, run_here

        if device:
            from assay.check.kernel.on_device import OnDevice

    def check_module(batch: _Module, made: _Object) -> list[Generated]:
        run: Runner | OnDevice
        if device:
            run = OnDevice(device, made.code, batch.functions)
        else:
            assert made.library is not None
            run = partial(run_here, made.library.__getitem__)
        for result in batch.kernels:
            kernel, fixed = result.distinct.kernel, result.distinct.fixed
            result.outcome = check_kernel(
                kernel, result.phases, batch.target, run, result.machine.hints, fixed
            )
            if result.outcome.finding:
                result.reject(result.outcome.finding, batch.text)
        return [result for result in batch.kernels if result.outcome.finding]

    return check_module
