"""`while_loop` and `scan`, and how they run as plain Python."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from assay.ir.size import Dim
from assay.tracing.arrays import current_trace, is_traced, traceable
from assay.tracing.arrays.arguments import as_size
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import mistake
from assay.tracing.control.eager import foresee, is_eager_here
from assay.tracing.control.forms import common_size, form_of, require_callable, truth_of
from assay.tracing.control.live import is_live_here, live, seen_size
from assay.tracing.control.state import Stack, State, split_step
from assay.tracing.control.traced_loops import traced_scan, traced_while
from assay.tracing.control.trees import Tree, class_of, flatten


@traceable
def while_loop(test: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
    """`while test(state): state = body(state)`, in a form that `jit` can compile. Gives the last state.

    The state keeps its structure, shapes and dtypes. A Python number takes the dtype that the body gives it.
    """
    require_callable("while_loop", test=test, body=body)
    if current_trace() is not None and not is_eager_here():
        return traced_while(test, body, state)
    test, body = live(test), live(body)
    current, has_run = State("while_loop", "state", state), False
    while truth_of(test(current.build()), "while_loop", "the result of the test"):
        current.advance(body(current.build()))
        has_run = True
    is_unknown = not has_run and any(form.is_loose for form in current.forms)
    if is_unknown and (foreseen := foresee(while_loop, test=test, body=body, state=state)) is not None:
        current.take_forms(current.tree.match(foreseen))
    return current.build()


@traceable
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`carry, y = step(carry, x)` for each row `x` of `xs`. Gives the last carry and the `y`s, stacked.

    Without `xs`, it takes `length` steps and `x` is None. `reverse` starts at the last row; the `y`s keep
    the order of the rows. The carry follows the rules for the state of `while_loop`.
    """
    require_callable("scan", step=step)
    tree, stacks = flatten(xs)
    stacks = [_from_range(x) if class_of(x) is range else x for x in stacks]
    count = _count(tree, stacks, length)
    if current_trace() is not None and not (is_live_here() and count):
        return traced_scan(step, carry, tree, stacks, count, bool(reverse))
    assert isinstance(count, int)

    step = live(step)
    current, ys, was_settled = State("scan", "carry", carry), Stack("scan", "y", count), False
    for position in range(count)[:: -1 if reverse else 1]:
        new, y = split_step(step(current.build(), tree.build(x[position] for x in stacks)))
        was_settled = current.advance(new)
        ys.put(position, y, is_provisional=not was_settled)
    if was_settled:
        return current.build(), ys.build()
    # Too few steps were taken to show the types.
    foreseen = foresee(scan, step=step, carry=current.build(), xs=tree.build(stacks), length=count)
    if foreseen is None and not count:
        problem = "scan: with no rows, only tracing the step could show the types of its results"
        raise mistake(ValueError, f"{problem}, and it can't be traced; test for that case first")
    if foreseen is None:
        return current.build(), ys.build()
    current.take_forms(current.tree.match(foreseen[0]))
    return current.build(), ys.build(foreseen[1])


def step_count(xs: Any, length: Any) -> Dim:
    """How many steps `scan` would take."""
    return _count(*flatten(xs), length)


def _from_range(numbers: range) -> Any:
    return np.array(numbers, np.int64) if current_trace() is None else as_array(numbers)


def _count(tree: Tree, stacks: Sequence[Any], length: Any) -> Dim:
    counts: dict[str, Dim] = {}
    if length is not None:
        if not hasattr(class_of(length), "__index__"):
            raise mistake(TypeError, f"scan: length must be an int, not {class_of(length).__name__}")
        problem = "scan: length must not be negative"
        if not is_traced(length) and length < 0:
            raise mistake(ValueError, problem)
        counts["length"] = (
            seen_size(as_size(length, problem)) if is_traced(length) else operator.index(length)
        )
    for path, stack in zip(tree.paths(), stacks, strict=True):
        form = form_of(stack, "scan", f"xs{path}")
        if not form.shape:
            advice = "a list is a tree of arrays here, and np.array makes one array of it"
            raise mistake(TypeError, f"scan: xs{path} has no axis to scan; {advice}")
        counts[f"len(xs{path})"] = seen_size(form.shape[0])
    if not counts:
        raise mistake(TypeError, "scan: without xs, give the number of steps as length=")
    return common_size("scan", counts)
