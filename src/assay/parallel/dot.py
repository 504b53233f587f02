"""The operator graph in Graphviz's DOT language."""

from __future__ import annotations

from collections import defaultdict

from assay.parallel.sketch import Sketch
from assay.parallel.splits import Splits
from assay.report.table import printable

_SPLIT, _PARTIAL = "#cfe3f7", "#fbe3bd"
_LONGEST_LINE = 300


def to_dot(sketch: Sketch, splits: Splits | None = None, *, title: str = "") -> str:
    """A box for each op, grouped by layer or source line. An edge is red if the layout changes on it."""
    lines = ["digraph step {", f"  label={_quoted(*title.splitlines())}; labelloc=t; node [shape=box];"]
    makers = [f"i{k}" for k in range(len(sketch.inputs))]  # of each value
    made = list(splits.inputs) if splits else []
    for k, x in enumerate(sketch.inputs):
        lines.append(f"  i{k} [shape=ellipse, {_box([x.name, x.role, x.type], made[k : k + 1])}];")
    places, edges = defaultdict(list), []
    kept = dict(splits.kept) if splits else {}

    def add_edge(value: int, user: str, wanted: str | None) -> None:
        stops = [made[value], kept.get(value, made[value]), wanted] if wanted else []
        steps = [stop for k, stop in enumerate(stops) if not k or stop != stops[k - 1]]
        style = f" [color=red, label={_quoted(' -> '.join(steps))}]" if steps[1:] else ""
        edges.append(f"  {makers[value]} -> {user}{style};")

    for k, node in enumerate(sketch.nodes):
        taken, given = splits.choices[splits.nodes[k]] if splits else ([], [])
        places[node.place].append(f"    n{k} [{_box([node.label, *node.types], given)}];")
        for position, value in enumerate(node.inputs):
            add_edge(value, f"n{k}", taken[position] if splits else None)
        makers += [f"n{k}"] * len(node.types)
        made += given
    for number, (place, boxes) in enumerate(places.items()):
        lines += [f"  subgraph cluster_{number} {{", f"    label={_quoted(place)};", *boxes, "  }"]
    for k, value in enumerate(sketch.outputs):
        lines.append(f'  o{k} [shape=ellipse, label="output {k}"];')
        add_edge(value, f"o{k}", splits.outputs[k] if splits else None)
    return "\n".join([*lines, *edges, "}\n"])


def _box(texts: list[str], layouts: list[str]) -> str:
    colour = _PARTIAL if "partial" in str(layouts) else _SPLIT if "axis" in str(layouts) else None
    return (
        f"label={_quoted(*filter(None, texts), *layouts)}"
        + f', style=filled, fillcolor="{colour}"' * bool(colour)
    )


def _quoted(*lines: str) -> str:
    """A name from a model must stay text: Graphviz acts on quotes, backslashes and entities."""
    safe = (
        printable(line[:_LONGEST_LINE]).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        for line in lines
    )
    return '"' + "\\n".join(safe) + '"'
