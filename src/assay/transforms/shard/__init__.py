"""Splits a graph of static sizes over a mesh of devices.

`Options` lists the choices of each node, an `Assignment` takes one for each, `route` tells how a value gets
from one layout to another, and `partition` gives the graph of one rank.
"""

from assay.transforms.shard.by_batch import data_parallel
from assay.transforms.shard.choices import Assignment, Choice
from assay.transforms.shard.options import Options
from assay.transforms.shard.partitioner import partition
from assay.transforms.shard.routes import Move, route

__all__ = ["Assignment", "Choice", "Move", "Options", "data_parallel", "partition", "route"]
