"""Cuts a failing program down to the lines, results and calls that the failure needs."""

import re
from dataclasses import replace

from .comparison import Mismatch, check
from .program import Step


def shrink(program, mismatch, run=check):
    """The smallest program found that fails in the same way, and its mismatch."""
    while True:
        for candidate in filter(_is_closed, _smaller(program)):
            try:
                run(candidate)
            except Mismatch as found:
                if found.kind == mismatch.kind:
                    program, mismatch = candidate, found
                    break
        else:
            return program, mismatch


def _without_each(items):
    return [items[:place] + items[place + 1 :] for place in reversed(range(len(items)))]


def _smaller(program):
    steps = program.steps
    yield from (replace(program, calls=calls) for calls in _without_each(program.calls) if calls)
    for end, step in enumerate(steps[:-1], 1):
        yield replace(program, steps=steps[:end], results=() if step.updates else (step.destination,))
    yield from (replace(program, steps=fewer) for fewer in _without_each(steps))
    yield from (replace(program, results=fewer) for fewer in _without_each(program.results))
    for place, step in enumerate(steps):
        for x in step.operands if not step.updates else ():
            alias = Step(f"{step.destination} = {x}", step.destination, "move", "{0}", (x,))
            if re.fullmatch(r"[xv]\d+", x) and alias != step:
                yield replace(program, steps=(*steps[:place], alias, *steps[place + 1 :]))
    yield from (replace(program, parameters=fewer) for fewer in _without_each(program.parameters))


def _is_closed(program):
    defined = {*program.parameters, *(step.destination for step in program.steps if not step.updates)}
    return set(re.findall(r"\b[xvsk]\d+\b", program.source)) <= defined
