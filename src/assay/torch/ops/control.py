"""`torch.cond` and `torch.while_loop`, whose graphs become regions."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from assay.ops import Cond
from assay.torch.ops.common import Lowering, np
from assay.torch.ops.table import lowers
from assay.tracing.arrays import TracedArray, is_traced
from assay.tracing.arrays.found_sizes import is_found
from assay.tracing.arrays.regions import Region, captured_by
from assay.tracing.arrays.state import NoLowering, active
from assay.tracing.arrays.traced_array import new_array
from assay.tracing.control.traced_loops import traced_while


def _truth(x: Any) -> Any:
    return np.asarray(x).astype(bool).reshape(())


def _tensors(results: Any) -> tuple[Any, ...]:
    if not all(type(x) is TracedArray for x in results):
        raise NoLowering("it passes on what is no tensor")
    return tuple(results)


@lowers(torch.ops.higher_order.cond)
def _cond(node: Lowering, pred: Any, if_true: fx.GraphModule, if_false: fx.GraphModule, operands: Any) -> Any:
    if not is_traced(pred):
        return node.scope.inline(if_true if pred else if_false, operands)
    trace, truth, regions = active(), _truth(pred).read(), (Region("cond"), Region("cond"))
    shapes = None
    for region, module in zip(regions, (if_true, if_false), strict=True):
        with region:
            results = _tensors(node.scope.inline(module, operands))
            shapes = shapes or [x.dims for x in results]
            for x, shape in zip(results, shapes, strict=True):
                if is_found(*x.dims) or not trace.sizes.same_shape(x.dims, shape):
                    raise NoLowering("the sizes of its results depend on the data")
                region.output(trace.reshape(x.read(), shape))
    captured = captured_by(*regions)
    return [*map(new_array, trace.add_node(Cond(*(x.graph(captured) for x in regions)), truth, *captured))]


@lowers(torch.ops.higher_order.while_loop)
def _while(node: Lowering, test: fx.GraphModule, body: fx.GraphModule, carried: Any, fixed: Any) -> Any:
    return traced_while(
        lambda state: _truth(*node.scope.inline(test, [*state, *fixed])),
        lambda state: _tensors(node.scope.inline(body, [*state, *fixed])),
        _tensors(carried),
    )
