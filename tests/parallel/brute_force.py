"""The least cost of a step, by writing out every plan. It shares only the cost tables with the search."""

import math

import numpy as np

from assay.parallel.sites import Sites
from assay.parallel.tables import Tables


def meshes(devices):
    return [(devices,), *((a, devices // a) for a in range(2, devices) if devices % a == 0)]


def count_plans(step, cluster, with_kept):
    sites = Sites(step, {})
    kinds = sites.kinds if with_kept else sites.kinds[: sites.caller]
    each = (Tables(sites, cluster, mesh).choices for mesh in meshes(cluster.devices))
    return max(math.prod(len(choices[kind]) for kind in kinds) for choices in each)


def least_ticks(step, cluster):
    """Infinite if no plan fits."""
    sites = Sites(step, {})
    found = math.inf
    for mesh in meshes(cluster.devices):
        tables = Tables(sites, cluster, mesh)
        if cluster.memory == math.inf:
            found = min(found, all_ticks(tables, best_kept=True).min())
        else:
            found = min(
                found, np.where(all_peaks(tables) <= cluster.memory, all_ticks(tables), math.inf).min()
            )
    return found


def spread(tables, table, *owners):
    """The table, in an array with an axis for each site."""
    sizes = [len(tables.choices[kind]) for kind in tables.sites.kinds]
    grids = np.ix_(*map(range, sizes))
    return table[tuple(grids[site] for site in owners)]


def all_ticks(tables, best_kept=False):
    """Only its own edges depend on where a value is kept, so `best_kept` can take their least sum."""
    sites = tables.sites
    parts = [spread(tables, tables.site_ticks[kind], site) for site, kind in enumerate(sites.kinds)]
    for edge in sites.edges:
        ends = edge.source.site, edge.target.site
        parts[max(ends)] = parts[max(ends)] + spread(tables, tables.edge_ticks[edge.kind], *ends)
    return sum(x.min(k, keepdims=True) if best_kept and k > sites.caller else x for k, x in enumerate(parts))


def all_peaks(tables):
    sites = tables.sites
    held = [
        (spread(tables, tables.site_bytes[sites.kinds[site]][k], site), first, last)
        for site, results in enumerate(sites.lifetimes)
        for k, _, first, last in results
    ]
    for edge in sites.edges:
        size = spread(tables, tables.edge_bytes[edge.kind], edge.source.site, edge.target.site)
        held.append((size, *edge.lifetime))
    peaks = 0
    for position in range(len(sites.step.graph.nodes) + 1):
        peaks = np.maximum(peaks, sum(size for size, first, last in held if first <= position <= last))
    return peaks


def is_series_parallel(graph):
    """Whether joining edges in series and in parallel leaves one, from a common source to a common sink."""
    used = {x for node in graph.nodes for x in node.inputs}
    edges = {(x.node or x, node) for node in graph.nodes for x in node.inputs}
    edges |= {("source", x) for x in graph.inputs if x in used}
    edges |= {(x.node, "sink") for x in graph.outputs}
    while len(edges) > 1:
        for middle in {b for _, b in edges}:
            before, after = [a for a, b in edges if b == middle], [b for a, b in edges if a == middle]
            if len(before) == len(after) == 1:
                edges = edges - {(*before, middle), (middle, *after)} | {(*before, *after)}
                break
        else:
            return False
    return True
