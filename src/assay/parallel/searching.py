"""The search: which meshes it tries, with which solvers, and what it has then proven."""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from assay.collector import collector_paused
from assay.dump import Dump
from assay.errors import error
from assay.ir.layouts import Layout, Mesh, shard_bytes
from assay.parallel.cluster import Cluster
from assay.parallel.dot import to_dot
from assay.parallel.fitting import Fitting, evaluate
from assay.parallel.plan import Plan
from assay.parallel.sites import Sites
from assay.parallel.sketch import Sketch
from assay.parallel.solve import Effort
from assay.parallel.step import Step
from assay.parallel.step_tracing import trace_step
from assay.parallel.summary import make_plan, too_large
from assay.parallel.tables import Tables
from assay.parallel.ties import Tie, Tied, find_ties
from assay.transforms.shard import Assignment, data_parallel

_SHARE_FOR_SOLVING = 0.8  # of the time limit; the rest is for overruns and for writing the plan down
_UNTIED_SITES_A_SECOND = 1500  # times meshes: a larger graph is searched only with its cheap ops tied
_QUICK_ENTRIES = 5e7


def search(
    fn: Callable[..., Any],
    *args: Any,
    cluster: Cluster,
    state: str | tuple[str, ...] = (),
    batch: str | tuple[str, ...] = (),
    time_limit: float = 10.0,
) -> Plan:
    """The split of `fn(*args)` over the cluster that is predicted to be the fastest, among those that fit.

    `state` names the arguments that `fn` returns anew, first and in order. `batch` names those whose axis 0
    is the batch. Only the shapes and dtypes of arrays matter, and `fn` is traced but not run.
    """
    started = time.monotonic()
    check_options(cluster, time_limit)
    with collector_paused():
        return search_step(
            trace_step(fn, args, state, batch), cluster, time_limit=time_limit, started=started
        )


def check_options(cluster: Any, time_limit: Any) -> None:
    if not isinstance(cluster, Cluster):
        advice = "make one with Cluster(devices=...) or Cluster.load(path)"
        raise error(TypeError, f"search: cluster must be a Cluster, not {cluster!r}; {advice}")
    is_number = isinstance(time_limit, numbers.Real) and not isinstance(time_limit, bool)
    if not is_number or not time_limit >= 0:
        problem = f"search: time_limit must be a number of seconds, 0 or more, not {time_limit!r}"
        raise error(ValueError if is_number else TypeError, problem)


# A large step makes millions of objects and little garbage, so collecting would take a third longer.
@collector_paused()
def search_step(
    step: Step,
    cluster: Cluster,
    *,
    mesh: Mesh | None = None,
    state_layouts: Mapping[int, Layout] | None = None,
    time_limit: float = 10.0,
    data_parallel: bool = False,
    started: float | None = None,
) -> Plan:
    """`state_layouts` holds inputs to layouts on the given `mesh`. `data_parallel` gives that plan as it is.

    The time limit runs from `started`, by `time.monotonic`. Whatever it raises has the graph in `.dot`.
    """
    started = time.monotonic() if started is None else started
    if (mesh and math.prod(mesh) != cluster.devices) or (state_layouts and not mesh):
        raise error(ValueError, f"search: the mesh {mesh} does not suit {cluster.devices} devices")
    dump = Dump("plan")
    try:
        meshes = [mesh] if mesh else meshes_of(cluster)
        found = _Search(step, cluster, meshes, state_layouts or {})
        if data_parallel:
            found.best = found.baseline
        else:
            found.run(started, time_limit)
        plan = found.plan()
    except Exception as raised:
        text = raised.dot = to_dot(Sketch.of(step), title=f"no plan: {raised}")  # type: ignore[attr-defined]
        dump.write("graph.dot", lambda: text)
        raise
    dump.write("plan.dot", plan.to_dot)
    dump.write("plan.txt", plan.__str__)
    return plan


def meshes_of(cluster: Cluster) -> list[Mesh]:
    """The most promising first: a line, one whose rows are the nodes, and then the squarest."""
    devices, nodes = cluster.devices, cluster.nodes
    grids = [(rows, devices // rows) for rows in range(2, devices // 2 + 1) if devices % rows == 0]
    return [(devices,), *sorted(grids, key=lambda m: (m[0] != nodes, m[0] < m[1], max(m)))]


class _Search:
    def __init__(self, step: Step, cluster: Cluster, meshes: list[Mesh], fixed: Mapping[int, Layout]) -> None:
        self._began = time.monotonic()
        sites = Sites(step, fixed)
        self.sites, self.cluster, self.meshes = sites, cluster, meshes
        self.tables = {meshes[0]: Tables(sites, cluster, meshes[0])}
        renewed = sites.step.renewed
        outputs = {output: fixed[k] for k, output in renewed.items() if k in fixed and output is not None}
        self.by_batch = data_parallel(sites.options, meshes[0], inputs=fixed, outputs=outputs)
        self.baseline = self.smallest = evaluate(
            self.tables[meshes[0]], picks_of(self.tables[meshes[0]], self.by_batch)
        )
        self.best = self.baseline if self.baseline.peak <= cluster.memory else None
        # In ticks, for each mesh: no plan that fits is faster, and none whose cheap ops are tied.
        self.bounds = dict.fromkeys(meshes, self.tables[meshes[0]].least_work())
        self.tied_bounds = self.bounds.copy()

    @property
    def cutoff(self) -> float:
        return self.best.ticks if self.best else math.inf

    def run(self, started: float, time_limit: float) -> None:
        deadline = started + _SHARE_FOR_SOLVING * time_limit
        ties, longest = find_ties(self.sites), 0.0  # and a guess at the seconds that another mesh takes
        for mesh in self.meshes:
            now = time.monotonic()
            if mesh not in self.tables:
                if now + longest > deadline:
                    return
                self.tables[mesh] = Tables(self.sites, self.cluster, mesh)
            self._solve(mesh, ties, Effort(deadline, most_entries=_QUICK_ENTRIES, uses_highs=False))
            longest = time.monotonic() - (now if len(mesh) > 1 else self._began)
        if len(self.sites.sites) * len(self.meshes) <= _UNTIED_SITES_A_SECOND * time_limit:
            ties = []
        bounds = self.tied_bounds if ties else self.bounds
        for k, mesh in enumerate(self.meshes):
            now, left = time.monotonic(), sum(bounds[x] < self.cutoff for x in self.meshes[k:])
            if bounds[mesh] < self.cutoff and now + longest * bool(ties) < deadline:
                self._solve(mesh, ties, Effort(now + (deadline - now) / min(left, 2)))

    def _solve(self, mesh: Mesh, ties: list[Tie], effort: Effort) -> None:
        found = Fitting(Tied(self.tables[mesh], ties), self.cluster.memory, effort, self.cutoff)
        self.best = found.best or self.best
        if found.smallest and found.smallest.peak < self.smallest.peak:
            self.smallest = found.smallest
        self.tied_bounds[mesh] = max(self.tied_bounds[mesh], float(found.bound))
        if not ties:
            self.bounds[mesh] = max(self.bounds[mesh], float(found.bound))

    def plan(self) -> Plan:
        bound = min(self.cutoff, *self.bounds.values())
        if self.best is None:
            inputs = sum(shard_bytes(x.type, (), ()) for x in self.sites.step.graph.inputs)
            is_proven = bound == math.inf or inputs > self.cluster.devices * self.cluster.memory
            raise error(MemoryError, too_large(self.smallest, self.cluster, is_proven))
        baseline = self.baseline.ticks if self.baseline.peak <= self.cluster.memory else math.inf
        tied = sum(self.tied_bounds[mesh] >= self.cutoff for mesh in self.meshes)
        return make_plan(self.best, self.by_batch, baseline, bound, (tied, len(self.meshes)))


def picks_of(tables: Tables, assignment: Assignment) -> list[int]:
    """Each value with several users is kept in the layout that costs the least."""
    sites = tables.sites
    wanted = [((layout,), ()) for layout in assignment.inputs] + [c[:2] for c in assignment.choices]
    lookup = [{choice[:2]: k for k, choice in enumerate(choices)} for choices in tables.choices]
    picks = [lookup[kind][key] for kind, key in zip(sites.kinds, wanted, strict=False)] + [0]
    costs = [np.zeros(len(tables.choices[kind])) for kind in sites.kinds[len(picks) :]]
    for edge in sites.edges:
        source, target, ticks = edge.source.site, edge.target.site, tables.edge_ticks[edge.kind]
        if target >= len(picks):
            costs[target - len(picks)] += ticks[picks[source]]
        elif source >= len(picks):
            costs[source - len(picks)] += ticks[:, picks[target]]
    return picks + [int(each.argmin()) for each in costs]
