"""What a node is called, and which of the user's lines made it."""

from __future__ import annotations

import functools
import os
import re

import torch
from torch import fx

from assay.errors import Location

_TORCH = os.path.dirname(torch.__file__) + os.sep
UNKNOWN = Location("PyTorch's graph", 0)


def title_of(node: fx.Node) -> str:
    """Such as "aten.add.Tensor"."""
    # A custom op that writes to its arguments comes wrapped.
    op = node.args[0] if "auto_functionalized" in str(node.target) else node.target
    return str(op) if isinstance(op, torch._ops.OperatorBase) else getattr(op, "__name__", str(op))


def location_of(node: fx.Node) -> Location:
    return _innermost(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=1024)
def _innermost(stack: str) -> Location:
    frames = [Location(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', stack)]
    own = [frame for frame in frames if not frame.file.startswith(_TORCH)]
    return (own or frames or [UNKNOWN])[-1]
