"""Writes down what the search found: the plan with a row for each layer, or why nothing fits."""

from __future__ import annotations

from collections import Counter, defaultdict

from assay.ir.graph import Node, Value
from assay.ir.layouts import Layout, Partial, Split, replicated
from assay.ops import Matmul
from assay.parallel.cluster import Cluster
from assay.parallel.fitting import Candidate
from assay.parallel.memory import holdings
from assay.parallel.plan import Layer, Plan
from assay.parallel.sketch import Sketch
from assay.parallel.splits import Splits
from assay.parallel.tables import TICK
from assay.parallel.work import PRODUCTS
from assay.report.table import bytes_text, printable
from assay.transforms.shard import Assignment, Choice, route

_MOST_NAMED = 8


def make_plan(
    best: Candidate, by_batch: Assignment, baseline: float, bound: float, tied_meshes: tuple[int, int]
) -> Plan:
    """`baseline` and `bound` are in ticks."""
    tables, step = best.tables, best.tables.sites.step
    cluster, sketch, assignment = tables.costs.cluster, Sketch.of(step), assignment_of(best)
    own, plain, least = (cluster.call_seconds + ticks * TICK for ticks in (best.ticks, baseline, bound))
    layers = _layers(best, assignment, by_batch, sketch)
    splits = Splits.of(assignment, step.graph)
    return Plan(cluster, tables.mesh, own, plain, least, int(best.peak), tied_meshes, layers, sketch, splits)


def assignment_of(found: Candidate) -> Assignment:
    tables, sites = found.tables, found.tables.sites
    choices = [tables.choices[kind][pick] for kind, pick in zip(sites.kinds, found.picks, strict=True)]
    inputs = tuple(choice.inputs[0] for choice in choices[: sites.first_node])
    renewed = {output: inputs[k] for k, output in sites.step.renewed.items()}
    outputs = tuple(renewed.get(k, replicated(tables.mesh)) for k in range(len(sites.step.graph.outputs)))
    kept = {x: choices[site].inputs[0] for x, site in sites.kept.items()}
    return Assignment(tables.mesh, inputs, tuple(choices[sites.first_node : sites.caller]), outputs, kept)


def _layers(best: Candidate, assignment: Assignment, by_batch: Assignment, sketch: Sketch) -> list[Layer]:
    tables, sites, graph = best.tables, best.tables.sites, best.tables.sites.step.graph
    places = [node.place or "other" for node in sketch.nodes]
    owner: dict[Value, str] = {}  # an input belongs to its first user
    ticks: dict[str, float] = defaultdict(float)
    main: dict[str, tuple[tuple[bool, float], int]] = {}  # the first product, or else the dearest node
    for k, (node, place) in enumerate(zip(graph.nodes, places, strict=True)):
        for x in (*node.inputs, *node.outputs):
            owner.setdefault(x, place)
        table = tables.site_ticks[sites.kinds[sites.first_node + k]]
        ticks[place] += table[best.picks[sites.first_node + k]]
        is_product = isinstance(node.op, PRODUCTS)
        rank = is_product, -k if is_product else table[0]
        if node.outputs and (place not in main or rank > main[place][0]):
            main[place] = rank, k
    memory: dict[str, float] = defaultdict(float)
    for value, size, first, last in holdings(tables, best.picks):
        memory[owner.get(value, "other")] += size * (first <= best.position <= last)
    waits: dict[str, float] = defaultdict(float)
    for edge in sites.edges:
        pair = best.picks[edge.source.site], best.picks[edge.target.site]
        waits[owner.get(edge.value, "other")] += tables.edge_ticks[edge.kind][pair]
    sent: dict[str, Counter[str]] = defaultdict(Counter)
    for x, source, target in assignment.transfers(graph):
        for move in route(x.type, source, target, tables.mesh) if any(source) else ():
            if not move.is_local:
                sent[owner.get(x, "other")][move.kind.replace("_", "-")] += move.bytes
    layers = []
    for place in dict.fromkeys([*ticks, *(place for place in memory if memory[place])]):
        split = ""
        if place in main:
            k = main[place][1]
            split = _split_text(graph.nodes[k], assignment.choices[k], by_batch.choices[k])
        times = float(ticks[place] * TICK), float(waits[place] * TICK)
        layers.append(Layer(place, split, int(memory[place]), *times, dict(sent[place])))
    return layers


def _split_text(node: Node, choice: Choice, by_batch: Choice) -> str:
    """What each mesh dimension splits. Data parallelism tells which axis is the batch."""

    def axes(layouts: tuple[Layout, ...], dimension: int) -> list[int | None]:
        return [place.axis if isinstance(place := each[dimension], Split) else None for each in layouts]

    words, rank = [], node.outputs[0].type.rank
    for dimension, place in enumerate(choice.results[0]):
        own = axes(choice.inputs + choice.results, dimension)
        split = [axis for axis in own if axis is not None]
        if not split:
            words.append("replicated")
        elif own == axes(by_batch.inputs + by_batch.results, 0):
            words.append("batch")
        elif isinstance(place, Partial):
            words.append("reduction")
        elif isinstance(node.op, PRODUCTS) and split[-1] == rank - 1:
            words.append("output channels")
        elif isinstance(node.op, Matmul):
            words.append("rows" if split[-1] == rank - 2 else "heads")
        else:
            words.append(f"axis {split[-1]}")
    return " x ".join(words) if len(set(words)) > 1 else words[0]


def too_large(smallest: Candidate, cluster: Cluster, is_proven: bool) -> str:
    step, sizes = smallest.tables.sites.step, Counter[Value]()
    for value, size, first, last in holdings(smallest.tables, smallest.picks):
        if first <= smallest.position <= last:
            sizes[value] += int(size)
    names = {x: step.name(k) for k, x in enumerate(step.graph.inputs)}
    lines = [
        f"{'no plan fits' if is_proven else 'the search found no plan that fits'} in the "
        f"{bytes_text(cluster.memory)} of a device. The smallest found needs {bytes_text(smallest.peak)}, "
        f"which is {bytes_text(smallest.peak - cluster.memory)} too much. Its largest tensors on a device:"
    ]
    for x, size in sizes.most_common(_MOST_NAMED):
        name = f"{x.node.op.label}{f' at {x.node.location}' * bool(x.node.location)}" if x.node else names[x]
        excess = f", alone {bytes_text(size - cluster.memory)} too much" if size > cluster.memory else ""
        lines.append(f"  {printable(name)}: {x.type}, {bytes_text(size)}{excess}")
    if rest := sizes.most_common()[_MOST_NAMED:]:
        lines.append(f"  {len(rest):,} more: {bytes_text(sum(size for _, size in rest))}")
    advice = "Use more devices, devices with more memory, or a smaller batch"
    return "\n".join([*lines, advice if is_proven else f"{advice}, or give the search more time"])
