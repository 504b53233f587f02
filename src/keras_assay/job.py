"""A script that `mpiexec` has started several times. Every rank runs all of it, and follows rank 0."""

from __future__ import annotations

import functools
import itertools
import random
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from assay.ir.graph import Array
from assay.ir.layouts import Layout, Mesh
from assay.parallel.sharded import join
from assay.parallel.world import world

if TYPE_CHECKING:
    from keras_assay.variable import Variable

T = TypeVar("T")


class Placement(NamedTuple):
    """How a variable lies on the ranks."""

    mesh: Mesh
    layout: Layout


class _Request(NamedTuple):
    number: int  # of a variable
    value: Array | None = None  # that it is to take; None asks for its parts


# Ranks split their variables in the same order, so a number names one variable on all.
_numbers = itertools.count()
_split: weakref.WeakValueDictionary[int, Variable] = weakref.WeakValueDictionary()
_first_alone: list[str] = []  # what rank 0 is doing while the others serve it


def is_parallel() -> bool:
    """Whether other ranks are running the same code."""
    return world().size > 1 and not _first_alone


def is_first_alone() -> bool:
    return bool(_first_alone)


def share_seeds() -> None:
    """Keras takes default seeds from Python's generator, and shuffles with NumPy's."""
    if is_parallel():
        python, numpy = world().from_first(
            "shares its seeds", lambda: (random.getstate(), np.random.get_state())
        )
        random.setstate(python)
        np.random.set_state(numpy)


def as_on_first(text: str, value: T) -> T:
    return world().from_first(text, lambda: value)


def on_any(flag: Any) -> bool:
    """For a decision that the ranks must share."""
    return any(world().everyone(bool(flag))) if is_parallel() else bool(flag)


def enrolled(variable: Variable) -> int:
    _split[number := next(_numbers)] = variable
    return number


def joined(variable: Variable) -> Array:
    """A split variable's whole value. All ranks ask for it together, unless rank 0 is alone."""
    assert variable.memory is not None and variable.placement is not None and variable.number is not None
    if _first_alone:
        as_on_first(_first_alone[0], _Request(variable.number))
    return join(variable.memory, variable.shape, variable.placement.layout, variable.placement.mesh)


def tell_others(variable: Variable) -> None:
    """Of a whole value that rank 0, alone, has given to a variable."""
    if _first_alone and variable.number is not None:
        as_on_first(_first_alone[0], _Request(variable.number, variable.memory))


def first_alone(text: str, action: Callable[[], T]) -> T:
    """Rank 0 runs `action`, and all get its result or its exception. It may use any variable.

    The others hand over their parts of one variable at a time, so none has to hold the whole model.
    """
    if _first_alone:
        return action()
    if world().rank:
        while isinstance(answer := world().from_first(text, action), _Request):
            if answer.value is None:
                joined(_split[answer.number])
            else:
                _split[answer.number].keep(answer.value)
        return answer
    _first_alone.append(text)
    try:
        outcome = functools.partial(_itself, action())
    except Exception as problem:
        outcome = functools.partial(_raise, problem)
    finally:
        _first_alone.clear()
    return world().from_first(text, outcome)


def _itself(result: T) -> T:
    return result


def _raise(problem: Exception) -> Any:
    raise problem
