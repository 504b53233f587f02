"""One rank's share of a model's step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import optree

from assay.ir.graph import Array
from assay.ir.layouts import Layout, Mesh
from assay.parallel.planning import agreed_plan
from assay.parallel.rank_program import RankProgram
from assay.parallel.sharded import part_of
from assay.parallel.step import Step
from keras_assay.job import Placement
from keras_assay.recording import Recording


class SplitProgram:
    """For one shape of batch, since a plan is for static sizes.

    The first step that `trains` a variable decides how it is split. Every other step takes it as it lies.
    """

    def __init__(self, name: str, recording: Recording, structure: optree.PyTreeSpec, trains: bool) -> None:
        self.structure, self.result = structure, recording.result
        self._trains, self._variables = trains, dict(enumerate(recording.variables, recording.batch_arrays))
        step = step_from(recording)
        self._batch = [(x.shape, x.dtype.numpy) for x in step.graph.inputs[: recording.batch_arrays]]
        self.plan = agreed_plan(step, name, *self._held())
        self._program = RankProgram(step, recording.recipe.signature, self.plan.assignment(step), name)
        self._placements = [Placement(self._program.mesh, layout) for layout in self._program.inputs]
        self._run, self.compiled = recording.bind(self._program), self._program.compiled

    def run(self, batch: Sequence[Array]) -> list[Any] | None:
        """The result's leaves, which are whole, or None if it does not fit."""
        if [(x.shape, x.dtype) for x in batch] != self._batch:
            return None
        mesh, layouts = self._held()
        if any(self._placements[k] != (mesh, layout) for k, layout in layouts.items()):
            return None
        for k, variable in self._variables.items():
            variable.place(self._placements[k], self._trains)
        return self._run(
            [part_of(x, own.layout, own.mesh) for x, own in zip(batch, self._placements, strict=False)]
        )

    def _held(self) -> tuple[Mesh | None, dict[int, Layout]]:
        """The layouts that are to stay, by input. One mesh serves a step, and a variable on another moves."""
        placed = {
            k: x.placement
            for k, x in self._variables.items()
            if x.placement and (x.is_trained or not self._trains)
        }
        mesh = next((x.mesh for x in placed.values()), None)
        return mesh, {k: x.layout for k, x in placed.items() if x.mesh == mesh}


def step_from(recording: Recording) -> Step:
    """With static sizes, the inputs are the batch's arrays and the variables. All of those are state."""
    graph, count = recording.recipe.graph, recording.batch_arrays
    names = [f"batch array {k}" for k in range(count)] + [x.path for x in recording.variables]
    assert len(graph.inputs) == len(names)
    step = Step.of(
        graph, recording.recipe.signature, [k for k in range(count) if graph.inputs[k].shape], names
    )
    return replace(step, renewed={**dict.fromkeys(range(count, len(names))), **step.renewed})
