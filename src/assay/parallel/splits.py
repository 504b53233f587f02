"""How a plan records each op's layouts, and how those become an assignment for a step again."""

from __future__ import annotations

from typing import Any, NamedTuple

from assay.ir.graph import Graph, Value
from assay.ir.layouts import Layout, Mesh, Split, canonical, is_consistent, replicated
from assay.parallel.spelling import layout_text, parse_layout
from assay.parallel.step import Step
from assay.transforms.shard import Assignment, Options


class Splits(NamedTuple):
    """An assignment with its layouts as text."""

    inputs: list[str]
    choices: list[list[list[str]]]  # the distinct ones: the layouts of the inputs, and of the results
    nodes: list[int]  # among `choices`
    outputs: list[str]
    kept: list[tuple[int, str]]  # a value's number and its layout

    @staticmethod
    def of(assignment: Assignment, graph: Graph) -> Splits:
        def texts(layouts: tuple[Layout, ...]) -> list[str]:
            return list(map(layout_text, layouts))

        known: dict[Any, int] = {}
        nodes = [known.setdefault(choice[:2], len(known)) for choice in assignment.choices]
        made, kept = assignment.layouts(graph), assignment.kept or {}
        moved = [(k, layout_text(kept[x])) for k, x in enumerate(made) if kept.get(x, made[x]) != made[x]]
        choices = [[texts(inputs), texts(results)] for inputs, results in known]
        return Splits(texts(assignment.inputs), choices, nodes, texts(assignment.outputs), moved)


def assignment_for(splits: Splits, mesh: Mesh, step: Step) -> Assignment:
    """Takes each choice from those that the op has, so that no file can change a step's results."""
    graph, options = step.graph, Options(step.graph, sorted(step.batch))

    def layout_of(x: Value, text: str) -> Layout:
        layout = parse_layout(text)
        fits = len(layout) == len(mesh) and all(
            p is None or (isinstance(p, Split) and x.shape[p.axis] % p.unit == 0) for p in layout
        )
        if not fits or not is_consistent(layout) or layout != canonical(x.shape, layout, mesh):  # type: ignore[arg-type]
            raise ValueError(text)
        return layout

    inputs = tuple(layout_of(x, text) for x, text in zip(graph.inputs, splits.inputs, strict=True))
    for k, x in enumerate(graph.inputs):
        allowed = [replicated(mesh)] + [options.batch_layout(x, mesh)] * (k in step.batch)
        if k not in step.renewed and inputs[k] not in allowed:
            raise ValueError(splits.inputs[k])
    wanted = [(tuple(map(parse_layout, a)), tuple(map(parse_layout, b))) for a, b in splits.choices]
    choices = tuple(
        {choice[:2]: choice for choice in options.choices(node, mesh)}[wanted[k]]
        for node, k in zip(graph.nodes, splits.nodes, strict=True)
    )
    values = [*graph.inputs, *(x for node in graph.nodes for x in node.outputs)]
    kept = {values[k]: layout_of(values[k], text) for k, text in splits.kept}
    renewed = {output: inputs[k] for k, output in step.renewed.items()}
    outputs = tuple(renewed.get(k, replicated(mesh)) for k in range(len(graph.outputs)))
    return Assignment(mesh, inputs, choices, outputs, kept)
