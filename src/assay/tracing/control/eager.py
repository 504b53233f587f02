"""Traces that serve one call outside `jit`. Their examples are the real values, and nothing is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from assay.interpret import interpret
from assay.ir.graph import Array, Value
from assay.passes.remove_dead_code import remove_dead_code
from assay.tracing import library
from assay.tracing.arrays import (
    Trace,
    TracedArray,
    TracedScalar,
    Untraceable,
    current_trace,
    is_traced,
    original,
)
from assay.tracing.arrays.finishing import check_apart
from assay.tracing.arrays.inputs import has_distinct_elements
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import is_misuse, refuse
from assay.tracing.control.forms import form_of
from assay.tracing.control.trees import flatten
from assay.tracing.history import History
from assay.tracing.limits import BoundedTrace
from assay.tracing.proxy import handle_of
from assay.tracing.reader import Reader
from assay.transforms.expand_markers import without_markers

LOST_GRADIENT = "it turns a differentiated value into a Python number or a real array, which have no gradient"


class EagerTrace(Trace):
    """Lets Python look at any value, unless that would cut the path of a gradient."""

    is_eager = True

    def reveal(self, value: Value, is_harmless: bool = False) -> Array | None:
        self.check_alive([value])
        if not is_eager_here():
            return super().reveal(value)
        if not is_harmless and self.carries_gradient(value):
            refuse(LOST_GRADIENT)
        return self.values.evaluate([value])[0]

    def host_call(self, *args: Any, title: str, **kwargs: Any) -> TracedArray:
        if kwargs.get("effect"):  # its example would be made up
            refuse(f"it calls {title}")
        return super().host_call(*args, title=title, **kwargs)

    def carries_gradient(self, value: Value) -> bool:
        sources = set(self.region.differentiated if self.region else ())
        pending, seen = [value], {value}
        while pending and sources:
            current = pending.pop()
            node = current.node
            if current in sources:
                return True
            if node and current.dtype.kind in "fc" and node.op.passes_gradient([True] * len(node.inputs)):
                pending += [x for x in node.inputs if x not in seen]
                seen.update(node.inputs)
        return False

    def realised(self, result: Any) -> Any:
        """Runs the graph: updates the real arrays that it has changed, and gives the real result."""
        tree, leaves = flatten(result)
        places = [place for place, x in enumerate(leaves) if type(x) in (TracedArray, TracedScalar)]
        real = [None if type(x) in (TracedArray, TracedScalar) else self.real_object(x) for x in leaves]
        inputs = list(self.array_inputs.values())
        written = [given for given in inputs if given.traced.storage.written_at]
        check_apart(written, inputs)
        if not all(has_distinct_elements(given.example) for given in written):
            refuse("it updates an array whose elements overlap")
        outputs = [as_array(leaves[place]).read() for place in places] + [x.traced.read() for x in written]
        self.check_alive(outputs)
        if self.failure:
            raise self.failure
        graph = remove_dead_code(without_markers(self.builder.finish(outputs)))
        found = interpret(graph, self.values.given(self.builder.inputs), self.sizes.examples)
        arrays = list(map(np.array, found))  # any may be a view of an input or of another
        for given, array in zip(written, arrays[len(places) :], strict=True):
            given.example[...] = array
        for place, array in zip(places, arrays, strict=False):
            leaf = leaves[place]
            real[place] = (
                array.item() if type(leaf) is TracedScalar else array[()] if leaf.is_scalar else array
            )
        return tree.build(real, real=True)

    def real_object(self, leaf: Any) -> Any:
        if (handle := handle_of(leaf)) is not None and handle.source is not None:
            return handle.real
        real = leaf.pin() if is_traced(leaf) else original(leaf)
        if not library.is_immutable(real):
            refuse(f"it returns a {type(leaf).__name__}")
        return real


def is_eager_here() -> bool:
    """Whether a trace is running in which Python may branch on data."""
    trace = current_trace()
    return trace is not None and trace.is_eager and (trace.region is None or trace.region.is_certain)


class Declined(Exception):
    """A function can't run on stand-ins, or it raised there. Nothing has had an effect."""

    def __init__(self, cause: Untraceable | Exception) -> None:
        self.cause = cause


def interpreted(function: Callable[..., Any], **arguments: Any) -> Any:
    """`function(**arguments)`, traced as under `jit` and run by the interpreter. May raise `Declined`."""
    trace = EagerTrace()
    return _on_stand_ins(trace, function, arguments, trace.realised)


def foresee(function: Callable[..., Any], **arguments: Any) -> Any:
    """The forms that the leaves of `function(**arguments)` have under `jit`, or None if it won't trace."""

    def forms(result: Any) -> Any:
        tree, leaves = flatten(result)
        return tree.build([form_of(leaf, "", "") for leaf in leaves], real=True)

    try:
        return None if current_trace() else _on_stand_ins(BoundedTrace(), function, arguments, forms)
    except Declined:
        return None


def _on_stand_ins(
    trace: Trace, function: Callable[..., Any], arguments: dict[str, Any], finish: Callable[[Any], Any]
) -> Any:
    reader = Reader(trace, History())
    try:
        with trace:
            result = function(**{name: reader.fixed(value, name) for name, value in arguments.items()})
            reader.finish()
            return finish(result)
    except (Untraceable, Exception) as cause:
        if is_misuse(cause) or isinstance(cause, MemoryError):
            raise
        raise Declined(cause) from None
    finally:
        reader.forget()
