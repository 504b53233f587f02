"""What the benchmarks on several ranks share: starting them, and timing a step on them."""

import copy
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from assay import parallel
from assay.parallel.launcher import launched_ranks
from assay.parallel.measuring import measured_cluster
from assay.parallel.searching import search_step
from assay.parallel.step_tracing import trace_step
from assay.parallel.world import world
from benchmarks.training_steps import ROLES, Training

ONE_THREAD = dict.fromkeys(("ASSAY_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
ROUNDS = 5


def mpiexec() -> str:
    found = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return found or sys.exit("this benchmark needs mpiexec: pip install 'assay[mpi]'")


def restart_on_ranks(module: str, ranks: int) -> None:
    """Returns only under `mpiexec`. Each rank has one thread."""
    if launched_ranks() == 1:
        command = [mpiexec(), "-n", str(ranks), sys.executable, "-m", module, *sys.argv[1:]]
        os.execve(command[0], command, os.environ | ONE_THREAD)


def find_plan(training: Training, data_parallel: bool = False) -> parallel.Plan:
    """The one that `parallel.jit` would find by itself, or data parallelism, on the measured cluster."""
    cluster = measured_cluster()

    def search() -> str:
        step = trace_step(training.step, training[1:], **ROLES)
        return search_step(step, cluster, data_parallel=data_parallel).to_json()

    return parallel.Plan.from_json(world().from_first("searches", search))


def trainer(training: Training, plan: parallel.Plan) -> Callable[[], float]:
    """Each call makes a step from the last one's state, and gives the loss."""
    step, state = parallel.jit(training.step, plan=plan, **ROLES), copy.deepcopy(training.state)

    def run() -> float:
        nonlocal state
        state, loss = step(state, training.x, training.y)
        return float(loss)

    return run


def time_in_turns(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The median step of each, on the slowest rank. They take turns, so that a disturbance meets them all."""

    def once(run: Callable[[], object]) -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    ranks, samples = world(), [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, own in zip(runs, samples, strict=True):
            count = max(int(seconds / ROUNDS / max(ranks.everyone(once(run)))), 2)  # which also warms up
            own += [once(run) for _ in range(count)]
    return [max(ranks.everyone(statistics.median(own))) for own in samples]
