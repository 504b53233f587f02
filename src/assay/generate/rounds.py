"""A round compiles the next candidate of each unsettled kernel, in a few modules, and checks it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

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
    from assay.check.kernel import Runner
    from assay.check.kernel.on_device import OnDevice
    from assay.devices.device import Device

# Each module has a fixed cost, but one for all kernels would need memory in proportion to the program, and
# leave LLVM nothing to work beside.
_MODULES, _LEAST_IN_MODULE, _MOST_IN_MODULE = 6, 5, 32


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
    failed: list[Generated] = []
    runners = []  # freeing a library would wait for LLVM's lock
    compiled = partial(_compiled_for, device) if device else _compiled
    with Background(is_worthwhile=len(results) > size) as background:
        begun = [(batch, background.begin(partial(compiled, batch, check))) for batch in batches if batch]
        for batch, result in begun:
            code, runner = result()
            for kernel in batch.kernels:
                kernel.module = len(objects)
            objects.append(code)
            runners.append(runner)
            failed += _check(batch, runner()) if check else []
    return failed


def _compiled(batch: _Module, link: bool) -> tuple[bytes, Callable[[], Runner | OnDevice]]:
    """The object code and, if it is to be linked, what gives the check a way to run it."""
    code, names = llvm.object_code(batch.text, batch.target), [function.name for function in batch.functions]
    library = llvm.Library([code], names) if link else None
    addresses = {name: library[name] for name in names} if library is not None else {}
    return code, partial(_runner_here, library, addresses)


def _runner_here(library: llvm.Library | None, addresses: Mapping[str, int]) -> Runner:
    from assay.check.kernel import run_here  # the checks load on first use

    return partial(run_here, addresses.__getitem__)


def _compiled_for(
    device: Device, batch: _Module, link: bool
) -> tuple[bytes, Callable[[], Runner | OnDevice]]:
    code = device.compile(batch.functions)

    def runner() -> OnDevice:
        from assay.check.kernel.on_device import OnDevice

        return OnDevice(device, code, batch.functions)

    return code, runner


@dataclass
class _Module:
    kernels: Sequence[Generated]
    target: Target
    functions: Sequence[Function]

    @cached_property
    def text(self) -> str:
        return module.module_text(self.functions, self.target)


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
    dump.write(
        "kernels.txt",
        lambda: "".join(f"{r.distinct.name}: {r.config}\n{r.distinct.kernel.text}\n\n" for r in batch),
    )
    dump.write("kernels.ll", lambda: written.text)
    if isinstance(target, GpuTarget) and dump.is_wanted:
        listing = Listing.of(written.functions, target)
        dump.write("kernels.ptx" if target.is_nvidia else "kernels.s", lambda: listing.assembly)
        if not target.is_nvidia:
            dump.write("kernels.hsaco", lambda: listing.code)
        dump.write("resources.txt", lambda: "".join(f"{usage}\n" for usage in listing.usage))
    else:
        dump.write("kernels.s", lambda: llvm.assembly(written.text, target))
    return written


def _check(batch: _Module, run: Runner | OnDevice) -> list[Generated]:
    from assay.check.kernel import check_kernel

    for result in batch.kernels:
        distinct = result.distinct
        result.outcome = check_kernel(
            distinct.kernel, result.phases, batch.target, run, result.machine.hints, distinct.fixed
        )
        if result.outcome.finding:
            result.reject(result.outcome.finding, batch.text)
    return [result for result in batch.kernels if result.outcome.finding]
