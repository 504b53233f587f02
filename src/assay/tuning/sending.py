"""Pickles for the worker process."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from assay.ir.size import Size
from assay.tuning.problem import Problem


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        return (Size, (item.terms,)) if isinstance(item, Size) else NotImplemented  # its hash would differ


class _CodePickler(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if by_value := getattr(type(item), "_reduce_by_value", None):  # a jitted function of `__main__`
            return by_value(item)
        return super().reducer_override(item)


def _with_code(item: Any) -> bytes:
    _CodePickler(file := io.BytesIO()).dump(item)
    return file.getvalue()


def pickle_problem(problem: Problem, *more: Any) -> bytes:
    """A list whose last item is `(problem, *more)`."""
    kernel = problem.distinct.kernel
    stages = tuple(replace(stage, nodes=()) for stage in kernel.stages)  # those lead to the whole graph
    light = replace(problem, distinct=replace(problem.distinct, kernel=replace(kernel, stages=stages)))
    file = io.BytesIO()
    # Each expression comes after its operands, so that pickle need not recurse.
    _Pickler(file).dump([[stage.expressions for stage in kernel.stages], (light, *more)])
    return file.getvalue()


def pickle_candidate(candidate: Any, modules: Collection[str] = ()) -> bytes:
    """Code from the user's `modules` goes as it is now, and not as a name that the worker would import."""
    already = cloudpickle.list_registry_pickle_by_value()
    own = [sys.modules[name] for name in modules if name in sys.modules and name not in already]
    try:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
        return _with_code(candidate)
    except Exception:
        if not own:
            raise
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return _with_code(candidate)  # importing its module may make what can't be sent
