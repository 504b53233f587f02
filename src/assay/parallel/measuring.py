"""Times kernels and collectives on the ranks of this job, all at once as in a real step."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay import config
from assay.compile import compile_graph
from assay.ir.dtypes import F32
from assay.ir.graph import Graph, GraphBuilder, Op, TensorType
from assay.ir.signature import Parameter, Result, Signature
from assay.llvm.machine import host
from assay.ops import Collective, Elementwise, Matmul
from assay.parallel.cluster import Cluster, Link
from assay.parallel.mpi_calls import SUMMED_AT_ONCE, MpiCalls
from assay.parallel.world import Ranks, world
from assay.runtime import runner
from assay.runtime.shared import runtime
from assay.target import choose_target

_SECONDS_EACH, _MOST_RUNS, _FEWEST_RUNS = 0.03, 30, 5
_SIDE = 384  # of the matrices, for each thread
_BEYOND_CACHE = 64 << 20
_THIN = 32, 4096, 4096  # the rows, depth and columns of a matmul whose right matrix is as large
# A link is timed on ever larger messages, until one takes long enough or is of a large layer's size.
_MESSAGES, _LONG_ENOUGH = (1 << 16, 1 << 19, SUMMED_AT_ONCE), 0.005


@functools.cache
def measured_cluster() -> Cluster:
    """Collective. All ranks get the same answer, in which each figure is the slowest rank's."""
    ranks = world()
    if not isinstance(ranks, Ranks):
        return Cluster(1)
    with ranks.together("measures the cluster"):
        figures = _device(ranks)
        figures["call_seconds"] = _seconds(ranks, functools.partial(_meet, ranks))
        figures["memory"] = min(ranks.everyone(_memory() / ranks.neighbours))
        nodes, links = _links(ranks)
    return Cluster(ranks.size, nodes=nodes, **figures, **links)


def _meet(ranks: Ranks) -> None:
    with ranks.together("measures a meeting"):
        pass


def _seconds(ranks: Ranks, run: Callable[[], object]) -> float:
    """The ranks agree on the number of runs, which may be collective."""

    def once() -> float:
        began = time.perf_counter()
        run()
        return time.perf_counter() - began

    _meet(ranks)
    runs = min(_MOST_RUNS, int(_SECONDS_EACH / max(ranks.everyone(once()))))
    times = ranks.everyone([once() for _ in range(max(runs, _FEWEST_RUNS))])
    return float(np.quantile(np.max(times, 0), 0.25))  # other work on the machine only ever adds time


def _device(ranks: Ranks) -> dict[str, Any]:
    def timed(op: Op, *shapes: tuple[int, ...], in_place: bool = False) -> float:
        builder = GraphBuilder()
        graph: Graph = builder.finish([builder.add(op, *(builder.input(TensorType(F32, x)) for x in shapes))])
        signature = Signature((Parameter(),) * len(shapes), (Result(into=0 if in_place else None),))
        # Nobody sees the results, so there is nothing to check.
        call = compile_graph(graph, signature, "the measuring of the cluster").call
        return _seconds(ranks, functools.partial(call, *(np.ones(shape, np.float32) for shape in shapes)))

    threads = runtime().pool.threads
    cache = min(ranks.everyone(choose_target(host(), config.cpu_name()).l2_bytes * threads))
    rows = _SIDE * min(ranks.everyone(threads))
    negate = functools.partial(timed, Elementwise("negative"), in_place=True)
    # A matmul's time has a part for its work and one for its largest matrix. Two of them tell these apart.
    square, thin = timed(Matmul(), (rows, _SIDE), (_SIDE, _SIDE)), timed(Matmul(), _THIN[:2], _THIN[1:])
    work, size = 2 * rows * _SIDE**2, F32.size * rows * _SIDE
    squares, thin_size = 2 * math.prod(_THIN) / work, F32.size * math.prod(_THIN[1:])
    each_byte = max(thin - squares * square, thin / 10) / (thin_size - squares * size)
    return {
        "flops": work / max(square - size * each_byte, square / 2),
        "matmul_bandwidth": 1 / each_byte,
        "bandwidth": 2 * _BEYOND_CACHE / negate((_BEYOND_CACHE // F32.size,)),
        "cache": cache,
        "cache_bandwidth": cache / negate((cache // 2 // F32.size,)),
    }


def _memory() -> int:
    """Of this machine."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, config.cgroup_bytes() or physical)


def _links(ranks: Ranks) -> tuple[int, dict[str, Any]]:
    """The number of nodes, and the links. A node is what MPI lets share memory."""
    node = ranks.all.Split_type(ranks.mpi.COMM_TYPE_SHARED)
    each = _ranks_a_node(ranks.everyone(node.bcast(ranks.rank)))
    node.Free()
    mesh = (ranks.size // each, each)
    names = enumerate(("between", "within"))
    return mesh[0], {name: _link(ranks, ranks.group(mesh, d)) for d, name in names if mesh[d] > 1}


def _ranks_a_node(leaders: Sequence[int]) -> int:
    """Unless the nodes have equal runs of ranks, any link may be slow, so each rank counts as a node."""
    each = leaders.count(0)
    is_regular = all(leader == rank - rank % each for rank, leader in enumerate(leaders))
    return each if is_regular and len(leaders) % each == 0 else 1


def _link(ranks: Ranks, group: Any) -> Link:
    members = group.Get_size()

    def timed(kind: str, size: int) -> float:
        rows = max(size // F32.size // members, 1)
        whole, is_sum = np.zeros(rows * members, np.float32), kind == "all_reduce"
        part = whole if is_sum else np.zeros(rows, np.float32)
        op = Collective(kind, 0, group.Get_rank(), received=() if is_sum else (rows,) * members)
        calls = MpiCalls(ranks, group, op, TensorType(F32, part.shape), whole.nbytes)
        addresses = (array.ctypes.data for array in (calls.words, part, whole))
        return _seconds(ranks, functools.partial(runtime().step, runner.EXCHANGE, *addresses))

    def bandwidth(kind: str, passes: int) -> float:
        for size in _MESSAGES:
            if (seconds := timed(kind, size)) > _LONG_ENOUGH + 4 * start:
                break
        return passes * size * (members - 1) / members / max(seconds - start, seconds / 2)

    start = timed("all_reduce", 0)
    return Link(start / math.ceil(math.log2(members)), bandwidth("all_gather", 1), bandwidth("all_reduce", 2))
