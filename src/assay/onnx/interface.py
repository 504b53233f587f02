"""What a model shows to its user: inputs, outputs and metadata."""

from __future__ import annotations

from assay.records import dataclass


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as "tensor(float)" or "seq(tensor(int64))"
    shape: list[int | str | None]  # a name or None for an axis that may have any size
    has_rank: bool = True  # if not, `shape` is empty and any will do


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Interface:
    inputs: tuple[NodeArg, ...]
    overridable: tuple[NodeArg, ...]  # inputs that have an initializer as their default
    outputs: tuple[NodeArg, ...]
    metadata: ModelMetadata
