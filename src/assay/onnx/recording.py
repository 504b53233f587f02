"""Traces a run of nodes. A warm start does not import this, nor any lowering."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from assay.counters import count
from assay.errors import AssayError, AssayWarning
from assay.onnx.files import FileLost
from assay.onnx.history import History
from assay.onnx.plan import Plan
from assay.onnx.scope import Scope
from assay.onnx.segment import Traced, Wrapper
from assay.onnx.trace import SegmentTrace
from assay.onnx.values import Narrow, map_tensors
from assay.tracing.arrays import Recipe, Untraceable
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.state import NoLowering
from assay.tracing.arrays.traced_array import new_array


def trace_segment(plan: Plan, start: int, given: Mapping[str, Any], history: History) -> Traced:
    """As many nodes from `start` on as can be traced. Raises `NoLowering` if the first one can't."""
    count("traces")
    with SegmentTrace(given, history) as trace:
        scope = Scope(trace, plan)
        end = trace.lower_run(functools.partial(_lower, scope), start, len(plan.nodes))
        leaves: list[Any] = []

        def place(value: Any) -> int:
            leaves.append(new_array(value))
            return len(leaves) - 1

        live = [name for name in scope.values if plan.is_read_from(name, end)]
        places = {trace.prelude.name(name): map_tensors(place, scope.values[name]) for name in live}
        names = [input_name(number) for number in range(len(trace.examples))]
        recipe = trace.finish(leaves)
    return Traced(end, recipe, _wrapper(recipe, names, trace.fetches, places))


def _lower(scope: Scope, position: int) -> None:
    node = scope.plan.nodes[position]
    try:
        scope.lower(node)
    except Untraceable as refusal:
        raise NoLowering(refusal.reason) from None
    except (NoLowering, AssayWarning, FileLost):
        raise
    except (ValueError, IndexError, MemoryError, OSError) as cause:
        if isinstance(cause, AssayError):
            raise
        raise node.blamed(cause) from cause
    except Exception as cause:  # the reference will tell whether the model is at fault
        raise NoLowering(f"lowering it raised {type(cause).__name__}: {cause}") from cause


def _wrapper(recipe: Recipe, inputs: list[str], fetches: list[str], places: Mapping[str, Any]) -> Wrapper:
    lines, leaves = recipe.source(inputs, call="call", miss="return False")
    namespace = dict(recipe.namespace)

    def source(item: Any) -> str:
        if type(item) is Narrow:
            namespace[variable := f"dtype{len(namespace)}"] = item.dtype
            return f"{leaves[item.bits]}.view({variable})"
        if type(item) is list:
            return f"[{', '.join(map(source, item))}]"
        return "None" if item is None else leaves[item]

    body = [
        "try:",
        *(f"    {line}" for line in fetches or ["pass"]),
        "except Exception: return False",
        *lines,
    ]
    body += [f"given[{name}] = {source(item)}" for name, item in places.items()]
    return Wrapper([*body, "return True"], namespace)
