"""Views, copies, and updates of a graph's inputs."""

from __future__ import annotations

from typing import Any

from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.table import lowers


@lowers(aten.alias, aten.clone, aten.lift_fresh_copy)
def _same(node: Lowering, x: Any) -> Any:
    return x


@lowers(aten.view.default, aten._unsafe_view)
def _view(node: Lowering, x: Any, size: list[Any]) -> Any:
    return x.reshape(tuple(size))


@lowers(aten.permute)
def _permute(node: Lowering, x: Any, dims: list[int]) -> Any:
    return x.transpose(tuple(dims))


@lowers(aten.expand)
def _expand(node: Lowering, x: Any, size: list[Any], implicit: bool = False) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return np.broadcast_to(
        x, tuple(old if type(n) is int and n == -1 else n for n, old in zip(size, own, strict=True))
    )


@lowers(aten.copy_.default)
def _update(node: Lowering, target: Any, source: Any, non_blocking: bool = False) -> None:
    node.scope.write(
        node.fx.all_input_nodes[0], np.broadcast_to(source.astype(target.dtype), target.shape).read()
    )
