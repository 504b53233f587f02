"""Lowers nodes in the running trace, and keeps their values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from assay.errors import AssayWarning
from assay.ir.graph import Value
from assay.ops import HostCall
from assay.torch.crossing import ELEMENTS, numpy_type, require_plain, to_array
from assay.torch.memory import with_hidden_elements
from assay.torch.ops.drawing import is_draw
from assay.torch.ops.table import InPython, lowering_of
from assay.torch.placing import device_of
from assay.torch.plan import Plan, aten, meta, nodes_in
from assay.torch.sources import location_of, title_of
from assay.torch.trace import GraphTrace
from assay.tracing.arrays import Untraceable
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import NoLowering, running
from assay.tracing.arrays.traced_array import new_array


class Lowering:
    """The first argument of each lowering."""

    def __init__(self, scope: Scope, node: fx.Node) -> None:
        self.scope, self.fx = scope, node
        self.op: Any = node.target
        self.expected = meta(node)

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the result, or of the first of several."""
        expected = self.expected
        return numpy_type((expected[0] if isinstance(expected, list | tuple) else expected).dtype)

    def wants(self, position: int) -> bool:
        """Whether one of several results is used."""
        return any(user.target is not operator.getitem or user.args[1] == position for user in self.fx.users)


class Scope:
    """A tensor's value is one of the graph IR, which has no strides. A number's is plain or traced."""

    def __init__(self, trace: GraphTrace, plan: Plan | None = None) -> None:
        """`plan` is that of a branch or a loop's body."""
        self.trace, self.plan = trace, plan or trace.plan
        self._hidden = with_hidden_elements(self.plan)
        self.values: dict[fx.Node, Any] = {}

    def lower(self, node: fx.Node) -> None:
        """Raises `NoLowering` if this work can't be a part of the trace."""
        if not self._hidden.isdisjoint(self.plan.results(node)):
            raise NoLowering("as_strided reads its storage, which has gaps or other elements")
        if node.target is operator.getitem and self._is_outside(node.all_input_nodes[0]):
            raise InPython("it takes one of the results of earlier work")
        self.trace.settle_on(device_of(node))
        self._views(node.all_input_nodes)
        kept = len(self.trace.builder.nodes)
        result = self._result(node)
        for added in self.trace.builder.nodes[kept:]:  # a call of NumPy would be listed nowhere
            if isinstance(added.op, HostCall) and not added.op.effect:
                raise NoLowering(f"its lowering needs {added.op.title}, which is not compiled")
        for item in self.plan.items.get(node, ()):
            self.values[item] = result[item.args[1]]
        self.values[node] = result

    def write(self, node: fx.Node, value: Value) -> None:
        """Updates one of the graph's inputs."""
        if node not in self.plan.inputs or node not in self.trace.arrays:
            raise InPython("it writes to what is no input of the compiled code")
        self.trace.arrays[node].write(value)
        stale = [x for x in self.values if self.plan.is_view(x) and node in self.plan.stored_under([x])]
        for view in stale:
            del self.values[view]
        self.values[node] = self.trace.arrays[node].read()

    def inline(self, module: fx.GraphModule, operands: Sequence[Any]) -> list[Any]:
        """The results of a graph inside this one."""
        inner = Scope(self.trace, Plan(module, self.plan.role))
        inner.values.update(
            zip(inner.plan.inputs, _each(lambda x: x.read(), np.ndarray, operands), strict=True)
        )
        for node in inner.plan.work:
            try:
                if (
                    is_draw(node)
                    and node.target is not aten._scaled_dot_product_flash_attention_for_cpu.default
                ):
                    raise NoLowering("it draws random numbers")
                inner.lower(node)
            except NoLowering as cause:
                raise NoLowering(f"it holds {title_of(node)}, and {cause}") from None
        inner._views(nodes_in(inner.plan.outputs))
        return list(fx.node.map_arg(inner.plan.outputs, inner.operand))

    def require_offset(self, node: fx.Node) -> None:
        """That a stored node starts where PyTorch expects in its storage, which Dynamo does not guard."""
        is_backward_input = self.plan.role == "backward" and node in self.plan.inputs
        if self._is_outside(node) and not (is_backward_input and node.name.startswith("tangents")):
            is_saved_result = is_backward_input and not node.name.startswith("primals")
            self.trace.require_offset(node, may_have_moved=is_saved_result)

    def _is_outside(self, node: fx.Node) -> bool:
        return self.plan is self.trace.plan and self.trace.is_given(node)

    def _views(self, nodes: Sequence[fx.Node]) -> None:
        for view in self.plan.views_under(nodes, self.values):
            self._view(view)

    def _value(self, node: fx.Node) -> Any:
        if node not in self.values:
            self.values[node] = self._late_view(node) if self.plan.is_view(node) else self.trace.fetch(node)
        return self.values[node]

    def _view(self, node: fx.Node) -> None:
        """One that has no lowering is left for `_late_view`, as may be all that are made from it."""
        if node.op == "get_attr":
            attribute = self.plan.attribute(node)
            if not isinstance(attribute, torch.Tensor):
                self.values[node] = attribute
            elif all(user.target is aten.lift_fresh_copy.default for user in node.users):  # a literal
                require_plain(attribute)
                self.values[node] = self.trace.data(to_array(attribute).copy())
        elif all(x in self.values or not self.plan.is_view(x) for x in node.all_input_nodes):
            try:
                self.values[node] = self._result(node)
            except NoLowering:
                self.trace.failure = None

    def _late_view(self, node: fx.Node) -> Any:
        if self.plan is not self.trace.plan:
            raise NoLowering("it reads a view that only PyTorch can make")
        bases = self.plan.stored_under([node])
        is_written = (self.trace.arrays[x].storage.written_at for x in bases if x in self.trace.arrays)
        if not all(map(self.trace.is_given, bases)) or any(is_written):
            raise NoLowering("it reads a view that only PyTorch can make")
        return self.trace.fetch_view(node)

    def _result(self, node: fx.Node) -> Any:
        outer, running.location = running.location, location_of(node)
        try:
            _each(require_plain, torch.Tensor, meta(node))
            lowering = lowering_of(node)
            # Each array has memory of its own, so that a lowering may write to it.
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.operand)
            return self._conformed(lowering(Lowering(self, node), args, kwargs), meta(node))
        except Untraceable as refusal:
            raise NoLowering(refusal.reason) from None
        except (NoLowering, AssayWarning):
            raise
        except Exception as cause:  # PyTorch will tell whether the program is at fault
            raise NoLowering(f"lowering it raised {type(cause).__name__}: {cause}") from cause
        finally:
            running.location = outer

    def operand(self, node: fx.Node) -> Any:
        return _each(new_array, Value, self._value(node))

    def _conformed(self, result: Any, expected: Any) -> Any:
        """With the dtypes that PyTorch expects. Other shapes than it expects are refused."""
        if result is None:
            return None
        if isinstance(expected, list | tuple):
            return [self._conformed(*pair) for pair in zip(result, expected, strict=True)]
        if not isinstance(expected, torch.Tensor):
            return _each(lambda x: x.read(), np.ndarray, result)
        value = self.trace.convert(as_array(result).read(), ELEMENTS[expected.dtype])
        if len(value.shape) == expected.ndim:
            value = self.trace.reshape(value, tuple(map(self.trace.as_expected, value.shape, expected.shape)))
        if len(value.shape) != expected.ndim or not all(map(self.trace.agree, value.shape, expected.shape)):
            shape = self.trace.sizes.show(value.shape)
            raise NoLowering(f"its lowering gives the shape {shape}, and PyTorch {tuple(expected.shape)}")
        return value


def _each(function: Callable[[Any], Any], kind: type, tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return [_each(function, kind, item) for item in tree]
    return function(tree) if isinstance(tree, kind) else tree
