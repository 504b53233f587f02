"""What passes from one turn of a loop to the next, and what the turns leave behind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from assay.tracing.arrays import is_traced
from assay.tracing.arrays.state import mistake, misuse
from assay.tracing.control.forms import Form, coerced, form_of, joined
from assay.tracing.control.trees import Mismatch, class_of, flatten


class State:
    """`title` is the public function, and `name` what it calls the state."""

    def __init__(self, title: str, name: str, first: Any) -> None:
        self.title, self._name = title, name
        self.tree, self.leaves = flatten(first)
        self._names = [f"the {name}{path}" for path in self.tree.paths()]
        self.forms = self.forms_of(self.leaves)

    def build(self) -> Any:
        return self.tree.build(self.leaves)

    def match(self, new: Any) -> list[Any]:
        try:
            return self.tree.match(new)
        except Mismatch as mismatch:
            path, old, found = mismatch.args
            raise self._change(f"the {self._name}{path}", old, found) from None

    def follow(self, new: Any) -> tuple[list[Any], list[Form]]:
        """The leaves of the next state, and the forms that serve for both it and this one."""
        leaves, forms = self.match(new), []
        for name, old, found in zip(self._names, self.forms, self.forms_of(leaves), strict=True):
            if (form := joined(old, found)) is None:
                raise self._change(name, old, found)
            forms.append(form)
        return leaves, forms

    def advance(self, new: Any) -> bool:
        """Go on to the next state. Tells whether the forms stayed as they were."""
        before = self.forms
        self.leaves, forms = self.follow(new)
        self.take_forms(forms)
        return forms == before

    def take_forms(self, forms: list[Form]) -> None:
        self.leaves, self.forms = list(map(coerced, self.leaves, forms)), forms

    def forms_of(self, leaves: Sequence[Any]) -> list[Form]:
        return [form_of(leaf, self.title, name) for leaf, name in zip(leaves, self._names, strict=True)]

    def _change(self, name: str, old: object, new: object) -> Exception:
        problem = f"{self.title}: {name} must keep its type, but it starts as {old} and comes back as {new}"
        return misuse(TypeError, f"{problem}; start with what the loop gives, or convert that")


class _Results(State):
    def _change(self, name: str, old: object, new: object) -> Exception:
        kind = (
            ValueError
            if isinstance(old, Form) and isinstance(new, Form) and old.shape != new.shape
            else TypeError
        )
        problem = f"{self.title}: {name} is once {old} and once {new}"
        return mistake(kind, f"{problem}; to be stacked, all must have one structure, size and dtype")


class Stack:
    """The results of the turns of a loop that runs in Python, copied as they come."""

    def __init__(self, title: str, name: str, count: int) -> None:
        self._title, self._name = title, name
        self._rows: list[list[Any]] = [[] for _ in range(count)]
        self._state: State | None = None
        self._was_provisional = False

    def put(self, position: int, result: Any, *, is_provisional: bool = False) -> None:
        """The dtypes of a provisional result, made from a Python number in the carry, are not yet final."""
        if self._state is None:
            self._state = _Results(self._title, self._name, result)
        elif self._was_provisional:
            self._state.forms = self._state.forms_of(self._state.match(result))
        leaves, self._state.forms = self._state.follow(result)
        self._was_provisional = is_provisional
        self._rows[position] = [x.copy() if isinstance(x, np.ndarray) else x for x in leaves]

    def build(self, foreseen: Any = None) -> Any:
        """`foreseen` is the tree of the forms of the stacks, for when the rows can't show them."""
        if self._state is None:
            tree, forms = flatten(foreseen)
            return tree.build(np.empty(form.shape, form.dtype) for form in forms)
        tree = self._state.tree
        forms = self._state.forms if foreseen is None else tree.match(foreseen)
        return tree.build(map(_stacked, zip(*self._rows, strict=True), forms))


def _stacked(rows: Sequence[Any], form: Form) -> Any:
    if any(map(is_traced, rows)):
        return np.stack(rows, dtype=form.dtype, casting="unsafe")
    return np.array(rows, form.dtype)


def split_step(result: Any) -> tuple[Any, Any]:
    if class_of(result) not in (tuple, list) or len(result) != 2:
        found = flatten(result)[0].describe()
        raise mistake(TypeError, f"scan: the step must return a pair (carry, y), not {found}; y may be None")
    return result[0], result[1]
