"""Tests each maths function when it is first used, and steps a faulty one down to a form that passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from assay.cache import Key, sources, store
from assay.check.faults import Fault
from assay.check.selftest.trial import Failure, Subject, Trial, run_trials
from assay.errors import Location
from assay.ir.dtypes import DType
from assay.ir.graph import Graph
from assay.ir.regions import all_nodes
from assay.kernels.expr import Apply
from assay.kernels.kernel import Kernel
from assay.llvm.machine import LOCK
from assay.llvm.toolchain import Toolchain, toolchain
from assay.loops.maths.step_down import LIBRARY_FORMS
from assay.ops import Elementwise
from assay.target import Target

if TYPE_CHECKING:
    from assay.devices.device import Device

TESTED_FUNCTIONS = tuple(sorted(LIBRARY_FORMS))


@dataclass(frozen=True)
class _Description:
    function: str
    dtype: str
    target: Target
    toolchain: Toolchain
    model: str  # of a GPU


class _StepDown(NamedTuple):
    failure: Failure  # of the usual form
    most_lanes: int
    remedy: str


# None for a function that passed. There is no lock for a fork to inherit: threads that meet here both do the
# work, and the first to finish is believed.
_outcomes: dict[tuple[Target, str, Subject], _StepDown | None] = {}


def trusted_target(
    target: Target, uses: Mapping[tuple[str, DType], Location | None], device: Device | None = None
) -> tuple[Target, list[Fault]]:
    """The target with each faulty function that `uses` names stepped down, and the faults of those."""
    locations: dict[Subject, Location | None] = {}
    for (function, dtype), location in uses.items():
        if function in LIBRARY_FORMS and dtype.is_float:
            subject = Subject(function, dtype).as_computed
            locations[subject] = locations.get(subject) or location
    usual, model = replace(target, stepped_down=()), device.model if device else ""
    for subject in locations:
        is_known = (usual, model, subject) in _outcomes
        if not is_known and sources.DIGEST and store().read(_key(usual, subject, model)):
            _outcomes.setdefault((usual, model, subject), None)
    if new := [subject for subject in locations if (usual, model, subject) not in _outcomes]:
        is_stored = store().is_usable() and sources.unchanged()
        for subject, trial in zip(new, _run(usual, new, device), strict=True):
            outcome = _step_down(usual, subject, trial.failure) if trial.failure else None
            _outcomes.setdefault((usual, model, subject), outcome)
            if is_stored and not outcome:  # a fault is found anew, so that every process is told
                store().write(_key(usual, subject, model), b"passed")
    faults = []
    for subject, location in locations.items():
        if outcome := _outcomes[usual, model, subject]:
            target = target.step_down(subject.function, subject.dtype.name, outcome.most_lanes)
            mismatch, script = outcome.failure
            faults.append(Fault(str(subject), location, usual, mismatch, outcome.remedy, script))
    return target, faults


def functions_used(graph: Graph) -> dict[tuple[str, DType], Location | None]:
    """For `trusted_target`: each elementwise function, with the line of its first use."""
    found: dict[tuple[str, DType], Location | None] = {}
    for node in all_nodes(graph.nodes):
        if isinstance(node.op, Elementwise):
            found.setdefault((node.op.function, node.inputs[-1].dtype), node.location)
    return found


def is_distrusted(kernel: Kernel, target: Target) -> bool:
    """Whether it uses a function that `trusted_target` has stepped down."""
    applied = (node for stage in kernel.stages for node in stage.expressions if isinstance(node, Apply))
    return any(
        target.most_lanes(node.op.function, "f32" if node.dtype.is_half else node.dtype.name) is not None
        for node in applied
        if isinstance(node.op, Elementwise)
    )


def distrust(target: Target, subject: Subject) -> None:
    """Drops the stored verdict of a function that has since been seen to fail."""
    store().remove(_key(target, subject))


def forget() -> None:
    """Has every function tested again on its next use. For tests that plant faults."""
    _outcomes.clear()


def _key(target: Target, subject: Subject, model: str = "") -> Key:
    description = _Description(subject.function, subject.dtype.name, target, toolchain(), model)
    return Key.of("selftest", str(subject), description)


def _run(target: Target, subjects: Sequence[Subject], device: Device | None) -> list[Trial]:
    if device is None:
        return run_trials(target, subjects)
    with LOCK:  # a fork waits for it, so no child finds it half imported
        from assay.check.selftest.on_device import run_trials_on

    return run_trials_on(device, subjects)


def _step_down(target: Target, subject: Subject, failure: Failure) -> _StepDown:
    if target.is_gpu:  # which has neither a narrower form nor a C library
        return _StepDown(failure, 0, "Kernels that use it now run as NumPy, on the host.")
    lanes = full = subject.lanes(target)
    while lanes:
        lanes //= 2
        (trial,) = run_trials(target.step_down(subject.function, subject.dtype.name, lanes), [subject])
        if not trial.failure:
            forms = {0: "calls the C library for each element", 1: "is computed one element at a time"}
            form = forms.get(lanes, f"is computed {lanes} lanes at a time, not {full}")
            return _StepDown(failure, lanes, f"It now {form}, which passed; other functions are unchanged.")
    # So the fault may lie in the loop around the function. The checks of each kernel will show that.
    remedy = (
        "No other form passed either; it now calls the C library, and kernels that use it are still checked."
    )
    return _StepDown(failure, 0, remedy)
