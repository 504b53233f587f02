"""A program as source text, with the calls to make of it."""

import inspect
import itertools
import linecache
from dataclasses import dataclass

import numpy as np
from scipy import special

import assay

from . import samples

GLOBALS = {"np": np, "assay": assay, "special": special, "bfloat16": samples.bfloat16}
_serial = itertools.count()


@dataclass(frozen=True)
class Step:
    """One line of a program, and what `bounds` needs to know of it."""

    text: str
    destination: str  # the new variable, or a view of what the line updates
    rule: str  # a key of `bounds.RULES`
    formula: str  # the value that is stored, with {0}, {1}, ... for the operands
    operands: tuple[str, ...] = ()  # variables and constants
    name: str = ""  # of the NumPy function
    axis: int | tuple[int, ...] | None = None
    mask: str = "True"  # which elements are stored
    updates: bool = False


@dataclass(frozen=True)
class Program:
    parameters: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[str, ...]
    calls: tuple[str, ...]  # for each call, source text that assigns to the parameters

    @property
    def source(self):
        lines = [*(step.text for step in self.steps), f"return {', '.join(self.results) or None}"]
        return f"def program({', '.join(self.parameters)}):\n" + "".join(f"    {x}\n" for x in lines)

    def function(self):
        name, namespace = f"<program {next(_serial)}>", dict(GLOBALS)
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(keepends=True), name)
        exec(compile(self.source, name, "exec"), namespace)
        return namespace["program"]

    def arguments(self, call):
        """New arrays each time, since a call may update them."""
        variables = assigned(self.calls[call])
        return [variables[name] for name in self.parameters]

    def argument_sets(self):
        return [self.arguments(call) for call in range(len(self.calls))]

    def script(self, with_samples=True):
        """Text that prints NumPy's answer and the compiled one for each call."""
        parts = [inspect.getsource(samples)] if with_samples else []
        parts += ["import assay\nfrom scipy import special\n", self.source]
        parts.append("jitted = assay.jit(program, strict=True)")
        names = ", ".join(self.parameters)
        for call in self.calls:
            lines = [*call.splitlines(), f"print(run({names}))"]
            parts.append("for run in program, jitted:\n" + "\n".join(f"    {line}" for line in lines))
        return "\n".join(parts)


def assigned(call):
    variables = {**GLOBALS, "sample": samples.sample}
    exec(call, variables)
    return variables
