"""A plan: how each op of a step is split, what that is predicted to cost, and its file."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from assay.annotations import check_fields
from assay.errors import AssayError, error
from assay.files import write_text
from assay.ir.layouts import Mesh
from assay.parallel.cluster import Cluster
from assay.parallel.dot import to_dot
from assay.parallel.sketch import Input, Operator, Sketch
from assay.parallel.spelling import short_places
from assay.parallel.splits import Splits, assignment_for
from assay.parallel.step import Step
from assay.report.report import Report
from assay.report.table import bytes_text, plain_table, time_text
from assay.transforms.shard import Assignment

FORMAT, VERSION = "assay plan", 1


class Layer(NamedTuple):
    """A layer or a source line, with its forward and backward work. All is for one device."""

    name: str
    split: str
    memory_bytes: int  # at the step's peak
    compute_seconds: float
    communication_seconds: float
    collectives: dict[str, int]  # the bytes of each kind's buffers


@dataclass(frozen=True)
class Plan:
    """What `search` gives. `print` shows each layer's split, memory and communication."""

    cluster: Cluster
    mesh: Mesh
    seconds: float  # predicted, of a step
    data_parallel_seconds: float  # infinite if data parallelism does not fit
    least_seconds: float  # no plan that fits is predicted to be faster
    memory_bytes: int  # at the peak, of the fullest device
    # The meshes on which no plan whose cheap ops are tied is faster, and all the meshes.
    tied_meshes: tuple[int, int] = field(repr=False)
    layers: list[Layer] = field(repr=False)
    sketch: Sketch = field(repr=False)
    splits: Splits = field(repr=False)

    @property
    def optimal(self) -> bool:
        """Whether it is proven that no choice of each op, on any mesh, is predicted to be faster."""
        return self.least_seconds >= self.seconds

    @property
    def gap(self) -> float:
        """The most that a better plan could save, as a share of `seconds`."""
        return 0.0 if self.optimal else 1 - self.least_seconds / self.seconds

    def __str__(self) -> str:
        heading, rows = self._table()
        return "\n".join([*plain_table(heading, rows, right=(2, 3, 4)), "", *self._verdict()])

    def _table(self) -> tuple[Sequence[str], Sequence[Sequence[str]]]:
        rows, short = [], short_places([layer.name for layer in self.layers])
        for name, split, memory, compute, waiting, collectives in self.layers:
            sent = ", ".join(f"{kind} {bytes_text(size)}" for kind, size in collectives.items())
            times = time_text(compute), time_text(waiting or None)
            rows.append((short[name], split, bytes_text(memory), *times, sent))
        return ("layer", "split", "memory", "compute", "communication", "collectives"), rows

    def _verdict(self) -> list[str]:
        cluster, (tied, meshes) = self.cluster, self.tied_meshes
        gain = "data parallelism does not fit"
        if self.data_parallel_seconds < math.inf:
            ratio = self.data_parallel_seconds / self.seconds if self.seconds else 1
            gain = f"{ratio:.2f} times as fast as data parallelism ({time_text(self.data_parallel_seconds)})"
        proof = "proven optimal" if self.optimal else f"not proven optimal; the gap is at most {self.gap:.1%}"
        if tied and not self.optimal:
            proof += f"; with cheap ops tied, no plan on {tied} of the {meshes} meshes is faster"
        room = f" of {bytes_text(cluster.memory)}" if cluster.memory < math.inf else ""
        return [
            f"devices    {_devices_text(cluster)}, as a mesh of {' x '.join(map(str, self.mesh))}",
            f"predicted  {time_text(self.seconds)} a step; {gain}",
            f"memory     {bytes_text(self.memory_bytes)}{room} on a device",
            f"search     {proof}",
        ]

    def to_dot(self) -> str:
        """The operator graph with each op's layouts, for Graphviz."""
        return to_dot(self.sketch, self.splits, title="\n".join(self._verdict()))

    def to_json(self) -> str:
        cluster = {key: None if x == math.inf else x for key, x in asdict(self.cluster).items()}
        parts = {
            "format": FORMAT,
            "version": VERSION,
            "cluster": cluster,
            "mesh": self.mesh,
            "seconds": self.seconds,
            "data_parallel_seconds": None
            if self.data_parallel_seconds == math.inf
            else self.data_parallel_seconds,
            "least_seconds": self.least_seconds,
            "optimal": self.optimal,
            "memory_bytes": self.memory_bytes,
            "tied_meshes": self.tied_meshes,
            "layers": [layer._asdict() for layer in self.layers],
            "graph": self.sketch._asdict(),
            "splits": self.splits._asdict(),
        }
        return (
            "{\n"
            + ",\n".join(f'  "{key}": {json.dumps(x, allow_nan=False)}' for key, x in parts.items())
            + "\n}\n"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON, DOT if the name ends in .dot or .gv, or a page if it ends in .html."""
        suffix = Path(path).suffix.lower()
        if suffix == ".html":
            Report("Parallel plan", _plan=self).save(path)
        else:
            write_text(path, self.to_dot() if suffix in (".dot", ".gv") else self.to_json())

    @staticmethod
    def load(path: str | os.PathLike[str], cluster: Cluster | None = None) -> Plan:
        """With a `cluster`, a plan that was made for another is refused."""
        try:
            data = Path(path).read_bytes()
        except OSError as cause:
            raise error(type(cause), f"can't read the plan {os.fspath(path)} ({cause.strerror})") from None
        plan = Plan.from_json(data, os.fspath(path))
        if cluster is not None:
            plan.require_cluster(cluster)
        return plan

    @staticmethod
    def from_json(text: str | bytes, name: str = "the text") -> Plan:
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as cause:
            raise error(ValueError, f"{name} is no plan, as it is not JSON: {cause}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise error(ValueError, f"{name} is no plan; `Plan.save` and `assay plan --save` write them")
        if (version := data.get("version")) != VERSION:
            advice = "upgrade Assay" if type(version) is int and version > VERSION else "search again"
            problem = f"{name} is a plan of version {version!r}, and this Assay reads version {VERSION}"
            raise error(ValueError, f"{problem}; {advice}")
        try:
            check_fields(plan := _parsed(data))
            plan.to_dot()  # it follows every reference among the graph and its splits
        except (AssayError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as cause:
            problem = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause)
            raise error(ValueError, f"the plan in {name} is damaged ({problem}); search again") from None
        return plan

    def require_devices(self, devices: int) -> None:
        if devices != self.cluster.devices:
            raise _refusal("cluster", f"it is for {_devices_text(self.cluster)}, and there are {devices}")

    def require_cluster(self, cluster: Cluster) -> None:
        if not isinstance(cluster, Cluster):
            raise error(TypeError, f"cluster must be a Cluster, not {cluster!r}")
        old, new = asdict(self.cluster), asdict(cluster)
        if changes := [
            f"{key} is {old[key]} there and {new[key]} here" for key in old if old[key] != new[key]
        ]:
            raise _refusal("cluster", ", ".join(changes))

    def assignment(self, step: Step) -> Assignment:
        """Raises if the plan is for another step."""
        if step.fingerprint != self.sketch.fingerprint:
            raise _refusal("graph", self.sketch.difference(Sketch.of(step)))
        try:
            return assignment_for(self.splits, self.mesh, step)
        except (LookupError, ValueError):
            problem = "the plan has a split that this step does not allow"
            raise error(
                ValueError, f"{problem}; it was edited, or made by another Assay. Search again"
            ) from None


def _devices_text(cluster: Cluster) -> str:
    return f"{cluster.devices} device{'s' * (cluster.devices > 1)}" + f" in {cluster.nodes} nodes" * (
        cluster.nodes > 1
    )


def _refusal(other: str, reason: str) -> Exception:
    return error(ValueError, f"the plan was made for another {other}: {reason}. Search again for this one")


def _amounts(item: dict[str, Any], *names: str) -> list[Any]:
    for name in names:
        if type(item[name]) not in (int, float) or not 0 <= item[name] < 1e100:
            raise ValueError(f"{name} can't be {item[name]!r:.60}")
    return [item[name] for name in names]


def _layer(item: dict[str, Any]) -> Layer:
    _amounts(item, "memory_bytes", "compute_seconds", "communication_seconds")
    _amounts(item["collectives"], *item["collectives"])
    return Layer(**item)


def _parsed(data: dict[str, Any]) -> Plan:
    def unbounded(item: dict[str, Any], name: str) -> Any:
        return math.inf if item[name] is None else _amounts(item, name)[0]

    cluster = Cluster(**data["cluster"] | {"memory": unbounded(data["cluster"], "memory")})
    mesh, graph = tuple(data["mesh"]), data["graph"]
    if (
        len(mesh) not in (1, 2)
        or any(type(n) is not int or n < 1 for n in mesh)
        or math.prod(mesh) != cluster.devices
    ):
        raise ValueError(f"{mesh} is no mesh of {_devices_text(cluster)}")
    inputs, nodes = [Input(*x) for x in graph["inputs"]], [Operator(*x) for x in graph["nodes"]]
    seconds, least_seconds, memory_bytes = _amounts(data, "seconds", "least_seconds", "memory_bytes")
    return Plan(
        cluster,
        mesh,
        seconds,
        unbounded(data, "data_parallel_seconds"),
        least_seconds,
        memory_bytes,
        tuple(data["tied_meshes"]),
        [*map(_layer, data["layers"])],
        Sketch(graph["fingerprint"], inputs, nodes, graph["outputs"]),
        Splits(**data["splits"] | {"kept": [*map(tuple, data["splits"]["kept"])]}),
    )
