"""The plan of a running job, which rank 0 finds for all."""

from __future__ import annotations

from collections.abc import Mapping

from assay.ir.layouts import Layout, Mesh
from assay.parallel.measuring import measured_cluster
from assay.parallel.plan import Plan
from assay.parallel.rank_program import outline_of
from assay.parallel.searching import search_step
from assay.parallel.step import Step
from assay.parallel.world import Task, world


def agreed_plan(
    step: Step, name: str, mesh: Mesh | None = None, state_layouts: Mapping[int, Layout] | None = None
) -> Plan:
    """Collective. A later form of a step, as for a short batch, gives the state's mesh and layouts."""
    ranks = world()
    with ranks.together(Task(f"plans {name}", outline_of(step))):
        cluster = measured_cluster()

    def search() -> str:
        return search_step(step, cluster, mesh=mesh, state_layouts=state_layouts).to_json()

    return Plan.from_json(ranks.from_first(f"searches for a plan for {name}", search))
