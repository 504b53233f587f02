"""The runtime's own code, built for AArch64."""

import time

import numpy as np
import pytest
from neon_emulator import LIBC, NEON

import assay
from assay.ir.dtypes import I64
from assay.llvm.machine import object_code
from assay.llvm.module import module_text
from assay.loops.builder import Builder
from assay.runtime import entry
from assay.runtime.allocator import allocator_functions
from assay.runtime.arrays import array_functions
from assay.runtime.runner import runner_functions
from assay.runtime.shared import runtime
from assay.runtime.table import Table
from assay.runtime.threads import TASK, parallel_for


def unresolved(emulator, text, imports):
    """Helpers from libgcc, such as the outline atomics, are not there for a process to link against."""
    needed = emulator.symbols(object_code(text, NEON, optimise=False), "--undefined-only")
    return needed - emulator.symbols(LIBC, "--dynamic", "--defined-only") - set(imports)


def runtime_text():
    functions = [
        parallel_for(NEON),
        *allocator_functions(NEON),
        *array_functions(NEON),
        *runner_functions(NEON),
    ]
    return module_text(functions, NEON)


def test_the_runtime_needs_only_libc_and_its_imports(emulator):
    assert unresolved(emulator, runtime_text(), runtime().addresses) == set()


def test_outline_atomics_would_be_noticed(emulator):
    text = runtime_text().replace("nounwind", 'nounwind "target-features"="+outline-atomics"')
    assert "__aarch64_ldadd8_acq_rel" in unresolved(emulator, text, runtime().addresses)


def test_an_entry_point_needs_only_libc_and_its_imports(emulator, monkeypatch):
    original, found = entry.entry_function, []

    def also_for_neon(target, graph, signature, program, table):
        functions = [*table.own_functions(NEON), original(NEON, graph, signature, program, table)]
        found.append((module_text(functions, NEON), entry.objects_used(graph)))
        return original(target, graph, signature, program, table)

    def function(x, y, scale):
        y += (x @ x.T).sum(axis=0) * scale
        return x[::2].copy(), y.sum()

    monkeypatch.setattr(entry, "entry_function", also_for_neon)
    jitted = assay.jit(function, check="off", strict=True)
    for rows in (5, 9):  # the second call has symbolic sizes
        jitted(np.ones((rows, 3)), np.ones(rows), rows / 2)
    assert len(found) == 2
    for text, objects in found:
        assert unresolved(emulator, text, [*runtime().addresses, *objects, Table.symbol]) == set()


@pytest.fixture(scope="module")
def record_task(emulator):
    """Words 0 to 3 count each worker's tasks, word 4 names a task that fails, and the rest count runs."""
    b = Builder(NEON, "record", TASK.parameters, TASK.result)
    words, task, worker = b.arguments
    for position in (worker, task + 5):
        b.atomic("add", b.offset(words, position, I64), 1)
    b.ret(task.eq(b.load(words, 4, I64)).to(I64) * 7)
    return emulator.library([object_code(module_text([b.function], NEON), NEON)])["record"]


def test_the_thread_pool_runs_each_task_once(emulator, record_task):
    pool = emulator.thread_pool(4)

    def run(count, failing=-1):
        words = np.zeros(5 + count, np.int64)
        words[4] = failing
        with emulator.lend(words) as (address,):
            return emulator.call(pool, record_task, address, count, 4), words[:4], words[5:]

    for count in [0, 1, 2, 3, 5, 1000] * 5:
        status, _, runs = run(count)
        assert (status, runs.tolist()) == (0, [1] * count)
    assert run(100, failing=77)[0] == 7

    # The caller never waits for a worker, so on a busy machine it may finish a job alone.
    deadline = time.monotonic() + 60
    while not (result := run(500_000))[1][1:].any():
        assert time.monotonic() < deadline, "no sleeping worker woke"
    assert (result[2] == 1).all()
