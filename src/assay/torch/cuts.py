"""Where a large backward graph is cut into segments.

A segment holds its inputs until it ends. In one piece, a backward graph would hold all the saved tensors and
all the gradients at once, where eager PyTorch lets go of the former as it makes the latter.
"""

from __future__ import annotations

import weakref

from assay.torch.editing import bytes_of
from assay.torch.plan import Plan, nodes_in

# How far memory may rise above what the graph needs at its start or end. Each cut costs time to compile.
_LEAST_SLACK, _SLACK_SHARE = 64 << 20, 1 / 16

_cuts: weakref.WeakKeyDictionary[Plan, list[int]] = weakref.WeakKeyDictionary()


def next_cut(plan: Plan, start: int) -> int:
    if plan not in _cuts:
        _cuts[plan] = _find_cuts(plan) if plan.role == "backward" else []
    return next((position for position in _cuts[plan] if position > start), len(plan.work))


def is_large_backward(plan: Plan) -> bool:
    return plan.role == "backward" and sum(map(bytes_of, plan.inputs)) > _LEAST_SLACK


def _find_cuts(plan: Plan) -> list[int]:
    saved = {x: bytes_of(x) for x in plan.inputs if not x.name.startswith(("primals", "tangents"))}
    gradients = {x: bytes_of(x) for x in plan.stored_under(nodes_in(plan.outputs)) if x not in plan.inputs}
    held, spent, cuts = sum(saved.values()), 0, []
    slack = max(_LEAST_SLACK, held * _SLACK_SHARE)
    most = max(held, sum(gradients.values())) + slack
    for position, node in enumerate(plan.work):
        held += sum(gradients.get(x, 0) for x in plan.results(node))
        if held > most and spent >= slack:
            cuts.append(position)
            held, spent = held - spent, 0
        spent += sum(saved.get(x, 0) for x in plan.reads(node) if not plan.is_read_from(x, position + 1))
    return cuts
