"""`cond`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.errors import AssayError, InternalError
from assay.ir.dtypes import BOOL
from assay.ir.graph import Value
from assay.ops import Cond, Require
from assay.tracing.arrays import TracedArray, current_trace, is_traced, traceable
from assay.tracing.arrays.operands import element_type, truth
from assay.tracing.arrays.regions import Region, captured_by, pair_twins
from assay.tracing.arrays.state import active, misuse, refuse, user_location
from assay.tracing.arrays.storage import Storage
from assay.tracing.control.eager import foresee, is_eager_here
from assay.tracing.control.effects import without_effects
from assay.tracing.control.forms import (
    Form,
    coerced,
    form_of,
    graph_value,
    in_trace,
    is_in_order,
    joined,
    leaf_of,
    memory_of,
    require_callable,
    truth_of,
)
from assay.tracing.control.live import live
from assay.tracing.control.trees import Mismatch, flatten


@traceable
def cond(pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`, in a form that `jit` can compile.

    Both branches must give the same structure, shapes and dtypes.
    """
    require_callable("cond", if_true=if_true, if_false=if_false)
    pred = truth_of(pred, "cond", "the predicate")
    if is_traced(pred) and not is_eager_here():
        return _traced(truth(pred), if_true, if_false, operands)
    result = live(if_true if pred else if_false)(*operands)
    if current_trace() is not None or not isinstance(pred, np.ndarray | np.generic):
        return result
    # A Python number takes the dtype that the other branch has in its place.
    tree, leaves = flatten(result)
    if not any(type(x) in (bool, int, float) or (type(x) is np.ndarray and not x.ndim) for x in leaves):
        return result
    foreseen = foresee(_cond_of, pred=pred, if_true=if_true, if_false=if_false, operands=operands)
    return result if foreseen is None else tree.build(map(coerced, leaves, tree.match(foreseen)))


def _cond_of(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    return cond(pred, if_true, if_false, *operands)


class _Branch:
    def __init__(self, function: Callable[..., Any], operands: Sequence[Any]) -> None:
        self.region = Region("cond")
        self.raised: Exception | None = None
        with self.region:
            try:
                self.result = without_effects("cond", function, *operands, shared=operands)
            except (ArithmeticError, IndexError, ValueError) as raised:
                self._raise_when_taken(raised)
            else:
                self.tree, leaves = flatten(self.result)
                # Read now, since leaving the region undoes its updates.
                self._contents = {id(x): x.read() for x in map(in_trace, leaves) if type(x) is TracedArray}

    def give(self, leaf: Any, form: Form) -> None:
        """Adds an output. The region must be open."""
        trace = active()
        if self.raised is not None:
            value = trace.broadcast(trace.literal(0, element_type(form.dtype)), form.shape)
        elif id(leaf) in self._contents:
            value = self._contents[id(leaf)]
            if self.region.sets_size_of(value):
                refuse("a branch of assay.cond gives an array whose size depends on the data")
            value = trace.reshape(value, form.shape)
        else:
            value = graph_value(leaf, form)
        self.region.output(value)

    def _raise_when_taken(self, raised: Exception) -> None:
        """An error that NumPy would raise too, such as for `x[0]` of an empty `x`, waits for its branch."""
        kind = next(base for base in type(raised).__mro__ if base.__module__ == "builtins")
        is_numpys = isinstance(raised, AssayError) and not isinstance(raised, InternalError)
        if not (is_numpys or kind is ZeroDivisionError) or active().failure:
            raise raised
        self.raised = raised
        trace = active()
        never = trace.literal(False, BOOL)
        trace.builder.location = None if is_numpys else user_location()  # Assay's messages name their line
        trace.builder.add_node(Require(kind.__name__, str(raised)), never)


def _traced(
    pred: Value, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    branches = _Branch(if_true, operands), _Branch(if_false, operands)
    returning = [branch for branch in branches if branch.raised is None]
    if not returning:
        assert branches[0].raised is not None
        raise branches[0].raised
    tree = returning[0].tree
    try:
        sides = [[in_trace(x) for x in tree.match(branch.result)] for branch in (returning[0], returning[-1])]
    except Mismatch as mismatch:
        raise _difference(*mismatch.args) from None

    results = list(sides[0])
    forms: dict[int, Form] = {}
    for place, (path, one, other) in enumerate(zip(tree.paths(), *sides, strict=True)):
        if not _is_settled(one, other, returning[0].region):
            both = [form_of(leaf, "cond", f"the result{path}") for leaf in (one, other)]
            if (form := joined(*both)) is None:
                raise _difference(path, *both)
            forms[place] = form
    regions = [branch.region for branch in branches]
    written = list({**regions[0].written, **regions[1].written})
    for branch, leaves in zip(branches, sides, strict=True):
        finals = [branch.region.final(storage) for storage in written]
        with branch.region:
            for place, form in forms.items():
                branch.give(leaves[place], form)
            for value in finals:
                branch.region.output(value)

    captured = captured_by(*regions)
    values = active().add_node(Cond(*(region.graph(captured) for region in regions)), pred, *captured)
    for storage, value in zip(written, values[len(forms) :], strict=True):
        storage.write((), value)
    memories: dict[Storage, set[Storage]] = {}
    for (place, form), value in zip(forms.items(), values, strict=False):
        one, other = sides[0][place], sides[1][place]
        results[place] = result = leaf_of(value, form, is_in_order(one) and is_in_order(other))
        if form.kind == "array":
            memories[result.storage] = memory_of(one) | memory_of(other)
    pair_twins(memories, regions[0])
    return tree.build(results)


def _is_settled(one: Any, other: Any, region: Region) -> bool:
    """Whether both branches give one thing that was there before, so that nothing has to choose."""
    if type(one) is TracedArray and type(other) is TracedArray:
        is_same = one.storage is other.storage and one.steps == other.steps
        return is_same and one.is_scalar == other.is_scalar and region.is_outer(one.storage)
    return one is other


def _difference(path: str, one: object, other: object) -> Exception:
    problem = f"cond: the branches must give the same types, but the result{path} is {one} if true"
    return misuse(TypeError, f"{problem}, and {other} if false")
