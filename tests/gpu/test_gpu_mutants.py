"""Seeded faults in the loop IR of GPU kernels: the kernel check finds those that change a result."""

import random
from collections import Counter

import numpy as np
import pytest

import assay
from assay import generate
from assay.devices.device import DeviceFault
from assay.generate import generated
from assay.loops.code import If, Value

RNG = np.random.default_rng(0)


def whole(*shape):
    return RNG.integers(-3, 4, shape).astype(np.float32)


# Each is large enough for the check to run it at smaller sizes.
PROGRAMS = {
    "map": (lambda x, y: x * y + x, whole(200_003), whole(200_003)),
    "rows": (lambda x: x - x.max(1, keepdims=True) + x.sum(1, keepdims=True), whole(96, 1000)),
    "columns": (lambda x: (x * x).sum(0), whole(2100, 100)),
    "total": (lambda x: (x * x).sum(), whole(250_001)),
    "scan": (np.cumsum, whole(100_001)),
    "transpose": (lambda x, y: x.T + y, whole(400, 410), whole(410, 400)),
    "matmul": (lambda a, b: a @ b + 1, whole(260, 132), whole(132, 200)),
    "bincount": (lambda i, w: np.bincount(i, w, 50), RNG.integers(50, size=100_000), whole(100_000)),
}


def sites(block):
    for statement in block.statements:
        if not isinstance(statement, Value):
            yield from sites(statement.body)
            if isinstance(statement, If) and statement.otherwise:
                yield from sites(statement.otherwise)
        elif (
            statement.op == "barrier"
            or (statement.op == "store" and any(x.type.space in ("global", "shared") for x in statement.args))
            or (statement.op in ("add", "mul") and statement.dtype.is_float)
        ):
            yield block, statement


def planting(schedule, seed):
    """Drops a store or a barrier from each kernel, or makes a sum or a product a difference."""

    def changed(kernel, machine, config):
        phases = schedule(kernel, machine, config)
        found = [site for phase in phases for site in sites(phase.function.body)]
        if found:
            block, statement = random.Random(seed).choice(found)
            if statement.op in ("add", "mul"):
                statement.op = "sub"
            else:
                block.statements.remove(statement)
        return phases

    return changed


@pytest.mark.full
@pytest.mark.filterwarnings("ignore::assay.AssayWarning")
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_kernel_check_finds_what_changes_a_result(name, monkeypatch, tmp_path):
    (function, *args), schedule, every, tally = (
        PROGRAMS[name],
        generated.schedule,
        generate.candidates,
        Counter(),
    )
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(generate, "candidates", lambda *given: every(*given)[:1])
    for seed in range(12):
        monkeypatch.setattr(generated, "schedule", planting(schedule, seed))
        device = ("gpu-sim:sm_80", "gpu-sim:gfx906")[seed % 2]
        try:
            is_harmless = np.array_equal(
                assay.jit(function, device=device, check="off")(*args), function(*args)
            )
        except (DeviceFault, ValueError):
            is_harmless = False
        kernels = () if is_harmless else assay.explain(assay.jit(function, device=device), *args).kernels
        is_caught = any(kernel.verdict == "replaced" for kernel in kernels)
        tally["harmless" if is_harmless else "caught" if is_caught else f"missed with seed {seed}"] += 1
    print(name, tally)
    assert tally["caught"] and set(tally) <= {"harmless", "caught"}, tally
