"""Traces a run of nodes, and writes the Python that goes round its compiled call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import torch

from assay.counters import count
from assay.torch.cuts import next_cut
from assay.torch.frozen import Freezer
from assay.torch.ops.table import InPython
from assay.torch.outputs import Outputs, viewing
from assay.torch.plan import Plan, aten
from assay.torch.scope import Scope
from assay.torch.trace import GraphTrace
from assay.tracing.arrays import Recipe, Untraceable
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.recipe import generated
from assay.tracing.arrays.state import NoLowering

# Takes `args` and `made`. It adds its results to `made`, or does nothing and returns False if they don't fit.
Run: TypeAlias = Callable[[list[Any], dict[int, Any]], bool]


class Traced(NamedTuple):
    start: int
    end: int  # the position of the first work that is left out
    recipe: Recipe
    body: list[str]  # of its `Run`
    held: Mapping[int, torch.Tensor]  # the frozen inputs, by place
    card: int | None  # None for the CPU

    def bind(self, call: Callable[..., Any]) -> Run:
        if self.card is not None:
            from assay.torch.cards import in_current_stream

            call = in_current_stream(self.card, call)
        return generated("args, made", self.body, {**self.recipe.namespace, "call": call}, "ATen segment")


def trace_segment(
    plan: Plan, start: int, stop: int, args: list[Any], made: dict[int, Any], freezer: Freezer
) -> Traced:
    """As much of the work from `start` to `stop` as can be traced. Raises `NoLowering` if none can."""
    count("traces")
    stop = min(stop, next_cut(plan, start))
    try:
        with GraphTrace(plan, args, made, freezer) as trace:
            return _traced(trace, start, stop)
    except Untraceable as refusal:  # an updated input overlaps itself or another
        writes = (place for place in range(start, stop) if plan.work[place].target is aten.copy_.default)
        if (first := next(writes, start)) > start:
            return trace_segment(plan, start, first, args, made, freezer)
        is_write = plan.work[start].target is aten.copy_.default
        raise (InPython if is_write else NoLowering)(refusal.reason) from None


def _traced(trace: GraphTrace, start: int, stop: int) -> Traced:
    scope, plan = Scope(trace), trace.plan
    end = trace.lower_run(lambda position: scope.lower(plan.work[position]), start, stop)

    name = trace.prelude.name
    outputs = Outputs(trace)
    for node in plan.passed_on(start, end):
        outputs.add(node, scope.values[node])
    trace.prelude.guard(f"{name(torch.get_num_threads)}() == {torch.get_num_threads()}")
    fetches = [
        f"[{', '.join(trace.tensors)}] = {name(viewing(trace))}({', '.join(trace.tensors.values())})",
        *(f"{variable} = {source}" for variable, source in trace.numbers.items()),
        *outputs.allocations(),
    ]
    handlers = [f"except {name(torch.OutOfMemoryError)}: raise", "except Exception: return False"]
    variables = [input_name(number) for number in range(len(trace.examples))]
    recipe = trace.finish(outputs.leaves)
    if not recipe.graph.outputs and not any(node.op.has_effect for node in recipe.graph.nodes):
        raise InPython("it makes no tensor")

    lines, results = recipe.source(variables, call="call", miss="return False")
    body = ["try:", *(f"    {line}" for line in fetches), *handlers, *lines]
    body += [*outputs.handovers(results), "return True"]
    return Traced(start, end, recipe, body, trace.held, trace.card)
