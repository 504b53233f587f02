"""Where the results of a segment go.

PyTorch allocates those that the user gets, since it can resize no other memory. The rest, such as gradients
and what is saved for them, come from Assay's pool, whose pages are warm. On a card PyTorch allocates all
that it can, so that one pool serves the whole model.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]

from assay.ir.graph import Value
from assay.ir.size import Shape, dense_strides
from assay.torch.crossing import to_array, to_tensor, viewer
from assay.torch.layouts import layout_of
from assay.torch.plan import meta, nodes_in
from assay.torch.trace import GraphTrace
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.storage import Order
from assay.tracing.arrays.traced_array import new_array


def viewing(trace: GraphTrace) -> Callable[..., Any]:
    """What makes a call's arrays of its tensors."""
    if trace.card is None:
        return viewer().arrays
    from assay.torch.cards import arrays

    return arrays


def _empty_on(device: torch.device, shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


class Outputs:
    def __init__(self, trace: GraphTrace) -> None:
        self.leaves: list[Any] = []  # what the compiled call returns
        self._trace, self._name, plan = trace, trace.prelude.name, trace.plan
        visible = [] if plan.role == "backward" else plan.outputs[: plan.visible]
        self._users = set(plan.stored_under(nodes_in(visible)))
        self._returned: list[str] = []  # for each leaf, the statement that passes it on
        self._allocated: dict[str, tuple[str, str]] = {}  # by variable: the allocation, and where it goes

    def add(self, node: fx.Node, value: Any) -> None:
        trace, source = self._trace, "{}"
        if type(value) is Value:
            order, finish = layout_of(node)
            if (node in self._users or trace.card is not None) and self._is_known_before(value.shape):
                return self._allocate(node, value, order)
            value, source = new_array(value, order), f"{self._name(self._receiver(node))}({source})"
            source = f"{self._name(finish)}({source})" if finish else source
        self.leaves.append(value)
        self._returned.append(f"{trace.plan.place(node)} = {source}")

    def allocations(self) -> list[str]:
        """Statements for before the call, once the inputs have their variables."""
        lines = [f"{variable}_tensor = {source}" for variable, (source, _) in self._allocated.items()]
        tensors = ", ".join(f"{variable}_tensor" for variable in self._allocated)
        view = f"[{', '.join(self._allocated)}] = {self._name(viewing(self._trace))}({tensors})"
        return [*lines, view] if lines else []

    def handovers(self, results: Sequence[str]) -> list[str]:
        """Statements for after it. `results` has the source of each leaf."""
        lines = [line.format(result) for line, result in zip(self._returned, results, strict=True)]
        return lines + [f"{place} = {variable}_tensor" for variable, (_, place) in self._allocated.items()]

    def _receiver(self, node: fx.Node) -> Callable[[Any], torch.Tensor]:
        if self._trace.card is None:
            return to_tensor
        from assay.torch.cards import as_tensor

        return functools.partial(as_tensor, meta(node).device)

    def _is_known_before(self, shape: Shape) -> bool:
        """Whether the inputs give the sizes, without the data and without the prelude's variables."""
        return not any(mentions(n, FOUND) or "_t_v" in self._trace.sizes.source(n) for n in shape)

    def _allocate(self, node: fx.Node, value: Value, order: Order) -> None:
        """The tensor is one more input, which the program overwrites."""
        trace, fake = self._trace, meta(node)
        shape, strides = trace.sizes.resolve_all(value.shape), fake.stride()
        if (
            not all(type(n) is int for n in (*shape, *strides))
            or torch._debug_has_internal_overlap(fake) == 1
        ):
            strides = dense_strides(tuple(1 if n == 0 else n for n in shape), order)
        layout = shape, strides
        sources = (f"({''.join(f'{trace.sizes.source(n)}, ' for n in part)})" for part in layout)
        make = functools.partial(_empty_on, fake.device) if fake.is_cuda else _empty_strided_cpu
        allocation = f"{self._name(make)}({', '.join(sources)}, {self._name(fake.dtype)})"
        self._allocated[input_name(len(trace.examples))] = allocation, trace.plan.place(node)
        example = _empty_strided_cpu(*(tuple(map(trace.sizes.example, part)) for part in layout), fake.dtype)
        target = trace.array(to_array(example), [axis for axis, n in enumerate(shape) if type(n) is not int])
        # A size such as `n - 1` may come to stand for `n`, and is needed before this tensor exists.
        trace.sizes.sources.update(
            {repr(own): trace.sizes.source(n) for own, n in zip(target.dims, shape, strict=True) if own != n}
        )
        trace.sizes.same_shape(target.dims, shape)
        target.write(value)
