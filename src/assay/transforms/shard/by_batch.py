"""Data parallelism: the batch is split over all devices, and the weights are replicated."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from assay.ir.graph import count_uses
from assay.ir.layouts import Layout, Mesh, Partial, Way, replicated
from assay.transforms.shard.choices import Assignment, Choice
from assay.transforms.shard.options import Options
from assay.transforms.shard.propagation import propagate


def data_parallel(
    options: Options,
    mesh: Mesh,
    inputs: Mapping[int, Layout] | None = None,
    outputs: Mapping[int, Layout] | None = None,
) -> Assignment:
    """The outputs are replicated. `inputs` and `outputs` give other layouts, by position."""
    graph, whole = options.graph, replicated(mesh)
    split = {i: x for i in options.batch if options.batch_layout(x := graph.inputs[i], mesh) != whole}
    lengths = list(dict.fromkeys(cast(int, x.shape[0]) for x in split.values()))
    roles = [0 if i in split else None for i in range(len(graph.inputs))]
    found = propagate(graph, options.ways, roles, (), lengths, may_communicate=True)
    assert found is not None
    known: dict[tuple[int, Way], Choice] = {}
    choices = []
    for node, way in zip(graph.nodes, found.nodes, strict=True):
        if (key := (options.kind(node), way)) not in known:
            known[key] = options.on_all_dimensions(node, way, mesh, lengths)
        choices.append(known[key])
    uses = count_uses(graph)
    shared = {
        x: whole
        for node, choice in zip(graph.nodes, choices, strict=True)
        for x, layout in zip(node.outputs, choice.results, strict=True)
        if uses.get(x, 0) > 1 and any(isinstance(place, Partial) for place in layout)
    }
    taken = {**{i: options.batch_layout(x, mesh) for i, x in split.items()}, **(inputs or {})}
    return Assignment(
        mesh,
        tuple(taken.get(i, whole) for i in range(len(graph.inputs))),
        tuple(choices),
        tuple((outputs or {}).get(i, whole) for i in range(len(graph.outputs))),
        shared,
    )
