"""The Python that runs before each compiled call: arithmetic on Python scalars, and guards."""

from __future__ import annotations

import math
from typing import Any

from assay.tracing.arrays.state import NODE_LIMIT, refuse


def input_name(index: int) -> str:
    return f"_t_in{index}"


class Prelude:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        # In order, each expression with the variable that it is assigned to, or None if it must be true.
        self.steps: dict[str, str | None] = {}
        # Sets of inputs are bit masks, so that joining them stays cheap for long lists of scalars.
        self.pinned = 0
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        """Source for an object. Builtins go through here too, since the caller's names may hide them."""
        if (type(value) is int and abs(value) < 2**64) or (type(value) is float and math.isfinite(value)):
            return f"({value!r})"
        name = self._names.setdefault(id(value), f"_t_g{len(self._names)}")
        self.namespace[name] = value
        return name

    def assign(self, expression: str) -> str:
        variable = self._add(f"({expression}) ", f"_t_v{len(self.steps)}")  # spelt unlike any guard
        assert variable is not None
        return variable

    def guard(self, expression: str) -> None:
        self._add(expression, None)

    def guard_type(self, source: str, kind: type) -> None:
        self.guard(f"{self.name(type)}({source}) is {self.name(kind)}")

    def guard_value(self, source: str, value: Any, inputs: int) -> None:
        if type(value) is int or (type(value) is float and value and value == value):
            self.guard(f"{source} == {self.name(value)}")
        elif type(value) is float:  # equality tells neither -0.0 from 0.0 nor NaN from anything
            self.guard(f"{source}.hex() == {value.hex()!r}")
        else:
            self.guard(f"{source}.tobytes() == {self.name(value.tobytes())}")
        self.pinned |= inputs

    def _add(self, expression: str, variable: str | None) -> str | None:
        if len(self.steps) >= NODE_LIMIT:
            refuse(f"it does more than {NODE_LIMIT:,} operations on Python scalars")
        return self.steps.setdefault(expression, variable)
