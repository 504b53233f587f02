"""Copies of the user's functions, whose globals, closure cells, defaults and imports are stand-ins."""

from __future__ import annotations

import builtins
import dis
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from assay.errors import Location
from assay.tracing.arrays import Untraceable, user_location
from assay.tracing.guards import Source
from assay.tracing.library import is_library
from assay.tracing.proxy import MISSING

if TYPE_CHECKING:
    from assay.tracing.reader import Reader

# Statements whose meaning a trace can't keep. A handler, for one, would miss the errors that compiled code
# raises and catch those that only tracing causes.
_UNTRACEABLE = {
    "PUSH_EXC_INFO": "it has a `try` statement",
    "LOAD_BUILD_CLASS": "it defines a class",
    "DELETE_GLOBAL": "it deletes a global",
    "MATCH_CLASS": "it matches a class pattern",
    "MATCH_MAPPING": "it matches a mapping pattern",
    "MATCH_SEQUENCE": "it matches a sequence pattern",
}
_WATCHED = frozenset(dis.opmap[name] for name in (*_UNTRACEABLE, "IS_OP"))


class _Globals(dict[str, Any]):
    """Python's loads call `__missing__`. Its stores land here, not in the module, and are found later."""

    def __init__(self, fetch: Callable[[str], Any], fixed: dict[str, Any]) -> None:
        super().__init__(fixed)
        self.fetch = fetch
        self.handed_out = dict(fixed)

    def __missing__(self, name: str) -> Any:
        self[name] = self.handed_out[name] = value = self.fetch(name)
        return value


def is_copy(frame: FrameType) -> bool:
    """Whether a frame runs a copy of one of the user's functions."""
    return type(frame.f_globals) is _Globals and not is_library(frame.f_globals["__name__"])


class Functions:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._guards = reader.guards
        self._copies: dict[int, FunctionType] = {}
        self._globals: dict[int, _Globals] = {}
        self._cells: dict[int, tuple[CellType, Any, str, Source]] = {}  # the copy, its content, name, source

    def call(self, function: FunctionType, source: Source, args: Any, kwargs: dict[str, Any]) -> Any:
        if id(function) not in self._copies:
            self._copies[id(function)] = self._copy(function, source)
        copy = self._copies[id(function)]
        self._give_defaults(copy, function, source, len(args), kwargs)
        return copy(*args, **kwargs)

    def check_unchanged(self) -> None:
        """Refuse the trace if it assigned to a global or a `nonlocal`. Only the copies were changed."""
        for scope in self._globals.values():
            for name, value in scope.items():
                if value is not scope.handed_out.get(name, MISSING) and name != "__warningregistry__":
                    raise self._assignment("STORE_GLOBAL", "global", name)
        for cell, content, name, _ in self._cells.values():
            if cell_content(cell) is not content:
                raise self._assignment("STORE_DEREF", "nonlocal", name)

    def forget(self) -> None:
        for references in (self._copies, self._globals, self._cells):
            references.clear()

    def _copy(self, function: FunctionType, source: Source) -> FunctionType:
        guards, code = self._guards, function.__code__
        # The code and not the function is guarded, so a closure that is made anew for each call still fits.
        guards.require(f"{source.name}.__code__ is {guards.constant(code)}")
        if not self._reader.is_fixed(function, source):
            guards.require(f"{source.name}.__globals__ is {guards.constant(function.__globals__)}")
        self._scan(code)
        cells = tuple(
            self._cell(cell, Source(guards.variable(f"{source.name}.__closure__[{index}]"), name))
            for index, (name, cell) in enumerate(
                zip(code.co_freevars, function.__closure__ or (), strict=True)
            )
        )
        return FunctionType(code, self._scope(function.__globals__), function.__name__, None, cells)

    def _scan(self, outermost: CodeType) -> None:
        for code in nested_code(outermost):
            if _WATCHED.isdisjoint(code.co_code[::2]):
                continue
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
                if step.opname == "IS_OP" and before.opname != "LOAD_CONST":
                    self._reader.identity_matters = True
                if step.opname in _UNTRACEABLE and after.opname != "WITH_EXCEPT_START":
                    line = _line(step) or _line(after) or code.co_firstlineno
                    failure = Untraceable(_UNTRACEABLE[step.opname], Location(code.co_filename, line))
                    raise self._remembered(failure)

    def _cell(self, cell: CellType, source: Source) -> CellType:
        if id(cell) in self._cells:
            copy, _, _, first = self._cells[id(cell)]
            self._guards.require(f"{source.name} is {first.name}")
            return copy
        copy, content = CellType(), cell_content(cell)
        if content is not MISSING:
            content = self._reader.read(content, f"{source.name}.cell_contents", source.label)
            copy.cell_contents = content
        self._cells[id(cell)] = copy, content, source.label, source
        return copy

    def _scope(self, real: dict[str, Any]) -> _Globals:
        if id(real) not in self._globals:

            def import_(name: str, _: Any = None, __: Any = None, names: Any = (), level: int = 0) -> Any:
                return self._import(real, name, names, level)

            fixed = {"__builtins__": {"__import__": import_}, "__name__": real.get("__name__")}
            self._globals[id(real)] = _Globals(lambda name: self._global(real, name), fixed)
        return self._globals[id(real)]

    def _global(self, scope: dict[str, Any], name: str) -> Any:
        constant = self._guards.constant
        for place in (scope, vars(builtins)):
            if name in place:
                return self._reader.read(place[name], f"{constant(place)}[{constant(name)}]", name)
            self._guards.require(f"{constant(name)} not in {constant(place)}")
        raise KeyError(name)  # Python makes a NameError of it

    def _import(self, scope: dict[str, Any], name: str, names: Any, level: int) -> Any:
        module = __import__(name, scope, None, names, level)
        if level:
            name = importlib.util.resolve_name("." * level + name, scope.get("__package__"))
        key = name if names else name.partition(".")[0]
        return self._reader.read(
            module, f"{self._guards.constant(sys.modules)}[{self._guards.constant(key)}]", key
        )

    def _give_defaults(
        self, copy: FunctionType, function: FunctionType, source: Source, given: int, named: dict[str, Any]
    ) -> None:
        """Only the defaults that this call takes are read, and so guarded."""
        code, read = function.__code__, self._reader.read
        defaults = list(function.__defaults__ or ())
        for position in range(max(given, code.co_argcount - len(defaults)), code.co_argcount):
            name, index = code.co_varnames[position], position - code.co_argcount
            if name not in named or position < code.co_posonlyargcount:
                defaults[index] = read(defaults[index], f"{source.name}.__defaults__[{index}]", name)
        copy.__defaults__ = tuple(defaults)
        copy.__kwdefaults__ = {
            name: read(value, f"{source.name}.__kwdefaults__[{self._guards.constant(name)}]", name)
            for name, value in (function.__kwdefaults__ or {}).items()
            if name not in named
        }

    def _assignment(self, opname: str, kind: str, name: str) -> Untraceable:
        stores = (
            Location(code.co_filename, _line(step) or code.co_firstlineno)
            for copy in self._copies.values()
            for code in nested_code(copy.__code__)
            for step in dis.get_instructions(code)
            if step.opname == opname and step.argval == name
        )
        reason = f"it assigns to the {kind} `{name}`, which is a side effect"
        return self._remembered(Untraceable(reason, next(stores, None) or user_location()))

    def _remembered(self, failure: Untraceable) -> Untraceable:
        self._reader.trace.failure = self._reader.trace.failure or failure
        return failure


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested_code(constant)


def _line(step: dis.Instruction) -> int | None:
    return step.positions.lineno if step.positions else None


def cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
