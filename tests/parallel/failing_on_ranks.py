"""A script for `mpiexec`, in which rank 1 fails in the way that the command line names."""

import os
import signal
import sys
import time

HOW = sys.argv[1]
IS_FAILING = "1" in (os.environ.get("PMI_RANK"), os.environ.get("OMPI_COMM_WORLD_RANK"))

if IS_FAILING and HOW == "before_mpi":
    raise OSError("no data here")

import numpy as np  # noqa: E402

from assay import parallel  # noqa: E402
from assay.parallel import rank_program  # noqa: E402

if HOW == "own_mpi":
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank == 1:
        raise OSError("no data here")


def descend(w, x):
    return w - (0.2 if IS_FAILING and HOW == "other_program" else 0.1) * x.T @ (x @ w)


def refuse(*args, **kwargs):
    raise MemoryError("no room to compile")


w, x = np.ones((4, 4)), np.ones((6, 4))
cluster = parallel.Cluster(2, flops=1e3, within={"latency": 0})
plan = parallel.search(descend, w, x, cluster=cluster, state="w", batch="x", time_limit=1000)
step = parallel.jit(descend, plan=plan, state="w", batch="x")
if IS_FAILING and HOW == "caught":
    rank_program.compile_graph = refuse
try:
    w = step(w, x)
except MemoryError:
    time.sleep(1000)
if IS_FAILING:
    if HOW == "exception":
        raise KeyError("a mistake in the script")
    if HOW == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if HOW == "exit":
        sys.exit(0)
    if HOW == "finalize":
        sys.modules["mpi4py.MPI"].Finalize()
    if HOW == "gather":
        parallel.gather(w)
step(w, x)
print("the job went on")
