"""The Python that runs before a compiled call: it fetches inputs and tests what the trace assumed."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeAlias

# A "fallback" stands for calls like one that could not be traced; a "loose" one ignores values and sizes.
Purpose: TypeAlias = Literal["compiled", "fallback", "loose"]

MISS = object()
LEAVE = "break"  # the statement by which generated code gives up on a call

# A tuple of arguments and a dict of keywords would take a quarter of a call on scalars.
_TEMPLATE = """\
def variant({parameters}):
    while True:
        try:
{guards}
        except Exception:
            break
{body}
    args = {positional} + rest
    while args and args[-1] is MISS:
        args = args[:-1]
    return missed(args, kwargs)
"""


class Source(NamedTuple):
    """Where generated code has a value."""

    name: str  # its variable
    label: str  # what the user would call it, such as "self.layers[0]"; never part of the code
    static: bool = False  # whether scalars in it are always constants


class _Line(NamedTuple):
    text: str
    exact: bool = False
    native: bool = False


class Guards:
    """Lines of code in the order of the reads. A read that raises, such as of a deleted key, is a miss."""

    def __init__(self) -> None:
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._variables: dict[str, str] = {}
        self._lines: dict[_Line, None] = {}
        self._parameters: list[str] = []

    def arguments(self, count: int, keywords: Sequence[str]) -> list[str]:
        """Requires so many positional arguments and these keywords, and gives a variable for each."""
        self._parameters = [f"a{index}" for index in range(count)]
        self.require(f"not rest and a{count - 1} is not MISS" if count else "not rest")
        # The order of keywords is visible to a function that takes **kwargs.
        self.require(f"[*kwargs] == {self.constant([*keywords])}" if keywords else "not kwargs")
        return self._parameters + [self.variable(f"kwargs[{self.constant(name)}]") for name in keywords]

    @property
    def positional(self) -> str:
        """An expression for the tuple of the positional arguments."""
        return f"({''.join(f'{name}, ' for name in self._parameters)})"

    def constant(self, value: Any) -> str:
        """An expression for this very object. The user's text enters generated code only through here."""
        if type(value) is str or (type(value) is int and abs(value) < 2**63):
            return ascii(value)
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._constants[name] = value
        return name

    def names(self, value: Any, name: str) -> bool:
        """Whether `name` is the constant for this object."""
        return self._names.get(id(value)) == name

    def attribute(self, owner: str, name: str) -> str:
        if type(name) is str and name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f"{owner}.{name}"
        return f"getattr({owner}, {self.constant(name)})"

    def variable(self, expression: str) -> str:
        """A variable that holds the value of `expression`, which is evaluated once a call."""
        if expression not in self._variables:
            self._variables[expression] = name = f"v{len(self._variables)}"
            self.run(f"{name} = {expression}")
        return self._variables[expression]

    def run(self, statement: str) -> None:
        self._lines[_Line(statement)] = None

    def require(self, condition: str, *, exact: bool = False, native: bool = False) -> None:
        """`exact` marks a test of a value or a size, and `native` one that a compiled call makes itself."""
        self._lines[_Line(f"if not ({condition}): {LEAVE}", exact, native)] = None

    def function(
        self,
        purpose: Purpose,
        body: Sequence[str],
        namespace: Mapping[str, Any],
        title: str,
        keywords: bool = True,
    ) -> Callable[..., Any]:
        """A function that takes the user's arguments and runs `body`, or returns MISS if a guard fails.

        Without `keywords` it is quicker, and must be given none.
        """
        parameters = [f"{name}=MISS" for name in self._parameters] + ["/"] * bool(self._parameters)
        guards = [
            line.text
            for line in self._lines
            if not (line.native and purpose == "compiled") and not (line.exact and purpose == "loose")
        ]
        text = _TEMPLATE.format(
            parameters=", ".join([*parameters, "*rest"] + ["**kwargs"] * keywords),
            positional=self.positional,
            guards="\n".join(" " * 12 + line for line in guards or ["pass"]),
            body="\n".join(" " * 8 + line for line in body),
        )
        scope = {
            **self._constants,
            **namespace,
            "MISS": MISS,
            "kwargs": {},
            "missed": lambda args, kwargs: MISS,
        }
        # The file name lies in this package, so that the frame is never taken for the user's.
        exec(compile(text, f"{__file__}: generated for {title!a}", "exec"), scope)
        return scope["variant"]


def on_miss(variant: Callable[..., Any], missed: Callable[..., Any]) -> Callable[..., Any]:
    """A twin of a generated function that ends in `missed(args, kwargs)`, so that it needs no wrapper."""
    scope = {**variant.__globals__, "missed": missed}
    return FunctionType(variant.__code__.replace(), scope, None, variant.__defaults__)
