"""Traces one step of a model into a graph whose inputs are a batch and the variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import optree

from assay.counters import count
from assay.ir.graph import Array
from assay.ir.size import Size
from assay.passes.remove_dead_code import remove_dead_code
from assay.tracing.arrays import Recipe, TracedArray
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.recipe import generated
from assay.tracing.arrays.traced_array import new_array
from keras_assay.batches import flatten
from keras_assay.tensor import Tensor, unwrapped
from keras_assay.tracing import KerasTrace
from keras_assay.variable import Variable


class Recording(NamedTuple):
    """The inputs of the recipe are the batch's arrays, and then the variables."""

    recipe: Recipe
    batch_arrays: int
    variables: tuple[Variable, ...]
    result: optree.PyTreeSpec

    def bind(self, call: Callable[..., Any]) -> Callable[[Sequence[Array]], list[Any] | None]:
        """A function from a batch's arrays to the result's leaves, or to None if the batch does not fit."""
        names = [input_name(number) for number in range(self.batch_arrays + len(self.variables))]
        fetches = [
            f"{names[number]} = variables[{place}]"
            + (".writable()" if number in self.recipe.written else ".memory")
            for place, number in enumerate(range(self.batch_arrays, len(names)))
        ]
        lines, leaves = self.recipe.source(names, call="call", miss="return None")
        unpacking = f"[{', '.join(names[: self.batch_arrays])}] = batch"
        body = [unpacking, *fetches, *lines, f"return [{', '.join(leaves)}]"]
        scope = {**self.recipe.namespace, "call": call, "variables": self.variables}
        return generated("batch", body, scope, "Keras step")


class AlreadyRun(NamedTuple):
    """A step that made variables. It is no model for later steps, so the interpreter has run it."""

    result: Any


def record(
    function: Callable[[Any], Any],
    structure: optree.PyTreeSpec,
    arrays: Sequence[Array],
    varying: Sequence[dict[int, int]] = (),
    may_run: bool = True,
) -> Recording | AlreadyRun:
    """`varying` has each array's symbolic axes, with their typical sizes. May raise `Untraceable`."""
    count("traces")
    axes: Sequence[Collection[int]] = varying or [()] * len(arrays)
    with KerasTrace(getattr(function, "__name__", "the step")) as trace:
        inputs = [trace.array(*pair) for pair in zip(arrays, axes, strict=True)]
        try:
            result = function(structure.unflatten(map(Tensor, inputs)))
            if trace.has_made_variables and may_run:
                trace.run_now()
                return AlreadyRun(result)
        finally:
            trace.keep_constants()
        leaves, shape = flatten(unwrapped(result))
        # A tensor never changes, so it does not matter whether a result would be a view.
        recipe = trace.finish([new_array(x.read()) if type(x) is TracedArray else x for x in leaves])

    hints = dict(recipe.signature.hints)
    for traced, sizes in zip(inputs, varying, strict=False):
        for axis, size in sizes.items():
            if isinstance(dim := trace.sizes.resolve(traced.dims[axis]), Size) and len(dim.symbols) == 1:
                hints.update({symbol: size for symbol in dim.symbols if symbol.dim == dim})
    recipe = replace(
        recipe, graph=remove_dead_code(recipe.graph), signature=replace(recipe.signature, hints=hints)
    )
    return Recording(recipe, len(arrays), tuple(x.variable for x in trace.held.values()), shape)
