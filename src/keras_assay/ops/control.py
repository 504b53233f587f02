"""Branches, loops and maps. Where Python may look at values, they are plain Python."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from keras.src import tree

from assay.errors import error
from assay.tracing.arrays import current_trace
from assay.tracing.arrays.state import active
from assay.tracing.control import branches, loops
from assay.tracing.control.eager import is_eager_here
from assay.tracing.control.forms import truth_of
from assay.tracing.control.mapping import mapped
from assay.tracing.control.state import split_step
from assay.tracing.control.traced_loops import traced_while
from keras_assay.ops.common import array, is_number, np
from keras_assay.ops.table import CORE, provides
from keras_assay.regions import following_assignments
from keras_assay.tensor import unwrapped, wrapped
from keras_assay.tracing import EagerKerasTrace

Function = Callable[..., Any]


def is_plain_python() -> bool:
    return current_trace() is None or is_eager_here()


def arrays(given: Any, *, keeps_numbers: bool = False) -> Any:
    """The same nest, with arrays for its leaves."""

    def leaf(x: Any) -> Any:
        return x if x is None or isinstance(x, str) or (keeps_numbers and is_number(x)) else array(x)

    return tree.map_structure(leaf, unwrapped(given))


@provides(CORE, calls_back=True)
def cond(pred: Any, true_fn: Function, false_fn: Function) -> Any:
    flag = pred if type(pred) is bool else truth_of(array(pred), "cond", "the predicate")
    if type(flag) is bool or is_plain_python():
        result = (true_fn if flag else false_fn)()
        return arrays(result) if any(map(is_number, tree.flatten(result))) else result
    with following_assignments():
        # A Python number takes the dtype that the other branch has in its place.
        sides = [lambda side=side: arrays(side(), keeps_numbers=True) for side in (true_fn, false_fn)]
        return arrays(branches.cond(flag, *sides))


@provides(CORE, calls_back=True)
def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    if not len(branches):
        raise error(ValueError, "switch: there must be at least one branch")
    index, operands = index if type(index) is int else array(index), wrapped(arrays(operands))

    def among(first: int, end: int) -> Any:
        if end - first == 1:
            return branches[first](*operands)
        middle = (first + end) // 2
        return cond(index < middle, lambda: among(first, middle), lambda: among(middle, end))

    return among(0, len(branches))


@provides(CORE, calls_back=True)
def while_loop(cond: Function, body: Function, loop_vars: Any, maximum_iterations: Any = None) -> Any:
    is_many = isinstance(loop_vars, tuple | list)
    limit = None if maximum_iterations is None else array(maximum_iterations)

    def test(state: Any) -> Any:
        flag = truth_of(array(cond(*wrapped(state[1]))), "while_loop", "the result of cond")
        return flag if limit is None else np.logical_and(flag, state[0] < limit)

    def turn(state: Any) -> tuple[Any, None]:
        new = body(*wrapped(state[1]))
        return (None if limit is None else state[0] + 1, tuple(new) if is_many else (new,)), None

    def run(turn: Function, state: Any) -> Any:
        if not is_plain_python():
            return traced_while(test, lambda state: turn(state)[0], state)
        while test(state):
            state = turn(state)[0]
        return state

    first = None if limit is None else 0, tuple(loop_vars) if is_many else (loop_vars,)
    last = _looped(run, turn, first)[1]
    return last if is_many else last[0]


@provides(CORE, calls_back=True)
def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    def turn(i: Any, state: Any) -> tuple[Any, Any]:
        return wrapped(array(i) + 1), body_fun(i, state)

    if is_number(lower) and is_number(upper) and not is_plain_python() and upper > lower:
        # The gradient of a counted loop need not run it twice.
        last, _ = scan(lambda pair, _: (turn(*wrapped(pair)), None), (lower, init_val), None, upper - lower)
        return last[1]
    return while_loop(lambda i, _: array(i) < array(upper), turn, (lower, init_val))[1]


@provides(CORE, calls_back=True)
def scan(
    f: Function, init: Any, xs: Any = None, length: Any = None, reverse: bool = False, unroll: Any = 1
) -> tuple[Any, Any]:
    """`unroll` is a hint, and the compiler decides that itself."""
    if not isinstance(unroll, int) or (unroll < 1 and unroll is not False):
        raise error(ValueError, f"scan: `unroll` must be a positive int or a bool, not {unroll!r}")
    xs = arrays(xs)
    count = loops.step_count(xs, unwrapped(length))

    def step(carry: Any, x: Any) -> tuple[Any, Any]:
        return split_step(f(wrapped(carry), wrapped(x)))

    def run(step: Function, carry: Any) -> tuple[Any, Any]:
        if is_plain_python() and count != 0:
            return unrolled_scan(step, carry, xs, count, reverse)
        return loops.scan(step, carry, xs, length=unwrapped(length), reverse=reverse)

    if count == 0 and current_trace() is None:  # only tracing the step can show the types of its results
        with EagerKerasTrace("scan") as trace:
            result = wrapped(scan(f, init, xs, length))
            trace.run_now()
        return result
    return _looped(run, step, init)


def unrolled_scan(step: Function, carry: Any, xs: Any, count: Any, reverse: bool) -> tuple[Any, Any]:
    ys = [None] * operator.index(count)
    for position in range(len(ys))[:: -1 if reverse else 1]:
        carry, ys[position] = step(carry, each(operator.itemgetter((position, ...)), xs))
    return carry, each(lambda *rows: np.stack(rows), *map(arrays, ys))


@provides(CORE, calls_back=True)
def map_(f: Function, xs: Any) -> Any:
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


class _Assigns(Exception):
    """The function assigns to a variable, so the elements must take turns."""


@provides(CORE, calls_back=True)
def vectorized_map(function: Function, elements: Any) -> Any:
    def one(element: Any) -> Any:
        result, region = arrays(function(wrapped(element))), active().region
        if region and region.before:
            raise _Assigns
        return result

    if is_plain_python():
        return map_(function, elements)
    try:
        with following_assignments():
            return mapped(one, 0, 0, (arrays(elements),), {})
    except _Assigns:
        return map_(function, elements)


@provides(CORE, calls_back=True)
def associative_scan(f: Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    direction = -1 if reverse else 1
    xs = each(lambda x: np.moveaxis(x, axis, 0)[::direction], arrays(elems))
    count = loops.step_count(xs, None)

    def combined(*sides: Any) -> Any:
        given = [wrapped(each(lambda x: np.moveaxis(x, 0, axis), side)) for side in sides]
        return tree.pack_sequence_as(xs, [np.moveaxis(array(x), axis, 0) for x in tree.flatten(f(*given))])

    def part(nest: Any, start: int | None, stop: int | None) -> Any:
        return each(lambda x: x[start:stop], nest)

    def joined(*nests: Any) -> Any:
        return each(lambda *parts: np.concatenate(parts), *nests)

    def step(total: Any, x: Any) -> tuple[Any, Any]:
        total = combined(arrays(total), each(lambda row: array(row)[None], x))
        return total, each(operator.itemgetter((0, ...)), total)

    if is_plain_python():  # few calls of `f` matter more here than little work
        for gap in (1 << level for level in range(max(cast(int, count) - 1, 0).bit_length())):
            xs = joined(part(xs, None, gap), combined(part(xs, None, -gap), part(xs, gap, None)))
    elif tree.flatten(xs)[0].shape[0] > 1:
        xs = joined(part(xs, None, 1), scan(step, part(xs, None, 1), part(xs, 1, None))[1])
    return each(lambda x: np.moveaxis(x[::direction], 0, axis), xs)


def each(function: Function, *nests: Any) -> Any:
    return tree.map_structure(lambda *leaves: None if leaves[0] is None else function(*leaves), *nests)


class _Retyped(Exception):
    """Holds the dtypes that a step has given to the state."""


def _looped(run: Function, step: Function, first: Any) -> Any:
    """`run(step, first)` on arrays, where `step(state, ...)` gives the next state and something else.

    A Python number in the first state takes the dtype that the step gives it, and the other way round.
    """
    given = tree.flatten(first := arrays(first, keeps_numbers=True))

    def on_arrays(old: Any, *rest: Any) -> tuple[Any, Any]:
        new, extras = step(old, *rest)
        leaves = tree.flatten(arrays(new, keeps_numbers=True))
        if len(leaves) != len(given):
            problem = f"it starts with {len(given)} parts and comes back with {len(leaves)}"
            raise error(TypeError, f"the state of a loop must keep its structure, but {problem}")
        pairs = zip(leaves, tree.flatten(old), strict=True)
        leaves = [array(x, before.dtype) if is_number(x) else x for x, before in pairs]
        if not is_plain_python():
            trios = zip(given, tree.flatten(old), leaves, strict=True)
            if any(is_number(x) and one.dtype != other.dtype for x, one, other in trios):
                raise _Retyped([x.dtype if x is not None else None for x in leaves])
        return tree.pack_sequence_as(first, leaves), arrays(extras)

    with contextlib.nullcontext() if is_plain_python() else following_assignments():
        try:
            return run(on_arrays, arrays(first))
        except _Retyped as retyped:
            pairs = zip(given, retyped.args[0], strict=True)
            given = [array(x, dtype) if is_number(x) else x for x, dtype in pairs]
            return run(on_arrays, tree.pack_sequence_as(first, given))
