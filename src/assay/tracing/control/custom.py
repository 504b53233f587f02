"""Functions that bring their own gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from assay.ir.graph import Array
from assay.ops import CustomGradient, HostCall
from assay.tracing.arrays import TracedArray, TracedScalar, Untraceable, current_trace, is_traced, traceable
from assay.tracing.arrays.frameworks import unboxed
from assay.tracing.arrays.operands import element_type, operand, value_of
from assay.tracing.arrays.regions import Region
from assay.tracing.arrays.state import active, mistake, refuse, running
from assay.tracing.control.effects import without_effects
from assay.tracing.control.forms import (
    Form,
    copied,
    form_of,
    graph_value,
    is_in_order,
    leaf_of,
    same_shape,
)
from assay.tracing.control.live import is_live_here, live
from assay.tracing.control.trees import Mismatch, Tree, flatten

_TITLE = "custom_gradient"


@traceable
def call_with_gradient(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result of `fn`, which returns `(result, backward)`."""
    trace = current_trace()
    gradients = trace.region.gradients if trace and trace.region else 0
    if not gradients:
        tree, leaves = flatten(_split(fn(*args, **kwargs))[0])
        return tree.build(map(copied, leaves))
    call = _Call(args)
    return (
        call.on_real_arrays(fn, kwargs)
        if gradients == 1 and is_live_here()
        else call.traced(live(fn), kwargs)
    )


def _split(returned: Any) -> tuple[Any, Callable[..., Any]]:
    if not isinstance(returned, tuple | list) or len(returned) != 2 or not callable(returned[1]):
        found = flatten(returned)[0].describe()
        raise mistake(
            TypeError, f"{_TITLE}: the function must return (result, backward function), not {found}"
        )
    return returned[0], returned[1]


def _may_have_gradient(leaf: Any) -> bool:
    if type(leaf) is TracedArray:
        return leaf.element.is_float
    return type(leaf) is TracedScalar and leaf.value is not None and isinstance(leaf, float)


class _Call:
    def __init__(self, args: tuple[Any, ...]) -> None:
        self._tree, self._leaves = flatten(args)
        self._forms = {
            place: form_of(leaf, _TITLE, "an argument")
            for place, leaf in enumerate(self._leaves)
            if _may_have_gradient(leaf)
        }
        self._starts = [graph_value(self._leaves[place], form) for place, form in self._forms.items()]

    def traced(self, fn: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
        leaves, trace = list(self._leaves), active()
        with Region(_TITLE, runs_once=True) as forward:
            for (place, form), start in zip(self._forms.items(), self._starts, strict=True):
                leaves[place] = leaf_of(forward.input(start), form, is_in_order(leaves[place]))
            result, backward = _split(fn(*self._tree.build(leaves), **kwargs))
            arrays = [leaves[place] for place in self._forms if type(leaves[place]) is TracedArray]
            if forward.before or any(x.storage.written_at for x in arrays):
                refuse("a function with a custom gradient updates an array that it did not make")
            tree, forms = self._give(forward, result)
            with Region(_TITLE) as reverse:
                reverse.gradients -= 1  # it is a part of the innermost, so it may call its own function
                given = map(leaf_of, map(reverse.input, forward.outputs), forms)
                found = without_effects(_TITLE, backward, *_spread(tree, list(given)))
                for gradient, form in zip(self._gradients(found), self._forms.values(), strict=True):
                    value = value_of(operand(gradient), element_type(form.dtype))
                    reverse.output(trace.broadcast(value, form.shape))
            if reverse.written:
                refuse("the backward function of a custom gradient updates an array that it did not make")
        return self._add_node(forward, reverse, tree, forms)

    def on_real_arrays(self, fn: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
        """Neither half is traced, so both may print, branch or call any library."""
        trace = active()
        real = [copied(x.pin(is_harmless=True)) if is_traced(x) else x for x in self._leaves]
        running.trace = None
        try:
            result, backward = _split(fn(*self._tree.build(real), **kwargs))
            if any(map(is_traced, flatten(result)[1])):
                raise Untraceable("")
        except Untraceable:
            trace.failure = None
            problem = "the function reads a differentiated value that is not one of its positional arguments"
            raise mistake(TypeError, f"{_TITLE}: {problem}; pass it as one") from None
        finally:
            running.trace = trace

        def pull_back(*arrays: Array) -> list[Array]:
            given = [
                np.array(x) if form.kind == "array" else x[()] for x, form in zip(arrays, forms, strict=True)
            ]
            running.trace = None
            try:
                pairs = zip(
                    self._gradients(backward(*_spread(tree, given))), self._forms.values(), strict=True
                )
            finally:
                running.trace = trace
            return [np.full(cast(tuple[int, ...], form.shape), x, form.dtype) for x, form in pairs]

        with Region(_TITLE) as forward:
            for start in self._starts:
                forward.input(start)
            tree, forms = self._give(forward, result)
            with Region(_TITLE) as reverse:
                op = HostCall(pull_back, _TITLE, tuple(start.type for start in self._starts))
                reverse.outputs += trace.add_node(op, *map(reverse.input, forward.outputs))
        return self._add_node(forward, reverse, tree, forms)

    def _give(self, forward: Region, result: Any) -> tuple[Tree, list[Form]]:
        tree, leaves = flatten(result)
        forms = [
            form_of(x, _TITLE, f"the result{path}") for path, x in zip(tree.paths(), leaves, strict=True)
        ]
        for leaf, form in zip(leaves, forms, strict=True):
            forward.output(graph_value(leaf, form))
        return tree, forms

    def _add_node(self, forward: Region, reverse: Region, tree: Tree, forms: list[Form]) -> Any:
        residuals = reverse.captured()
        forward.outputs += residuals
        captured = forward.captured()
        backward, count = reverse.graph(residuals), len(forms)
        backward = replace(backward, inputs=(*backward.inputs[count:], *backward.inputs[:count]))
        op = CustomGradient(forward.graph(captured), backward, count)
        return tree.build(map(leaf_of, active().add_node(op, *self._starts, *captured), forms))

    def _gradients(self, found: Any) -> list[Any]:
        """From what the backward function returned, a gradient or 0.0 for each input."""
        parts = self._tree.parts
        tries = [(found,), found] if len(parts) == 1 else [found]
        for attempt in tries:
            try:
                leaves = self._tree.spread(attempt, only_none=True)
                break
            except Mismatch as mismatch:
                path, wanted, given = mismatch.args
        else:
            problem = f"the backward function must return one gradient for each of the {len(parts)} arguments"
            raise mistake(TypeError, f"{_TITLE}: {problem}; gradients{path} is {given}, not {wanted}")
        paths, gradients = self._tree.paths(), []
        for place, form in self._forms.items():
            leaf, name = unboxed(leaves[place]), f"the gradient of argument{paths[place]}"
            if leaf is not None and not same_shape((given := form_of(leaf, _TITLE, name)).shape, form.shape):
                raise mistake(TypeError, f"{_TITLE}: {name} is {given}, but that argument is {form}")
            gradients.append(0.0 if leaf is None else leaf)
        return gradients


def _spread(tree: Tree, gradients: Sequence[Any]) -> Sequence[Any]:
    """The arguments of a backward function: one for each result."""
    built = tree.build(gradients)
    return built if tree.kind in (tuple, list) else [built]
