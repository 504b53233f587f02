"""A digest of all that a user's function does: its code, and the values and helpers that it reaches.

A pickle would not serve. It has only the name of a function from a module, and its bytes vary with line
numbers and with the order of sets.
"""

from __future__ import annotations

import copyreg
import dis
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_ATOMS = (type(None), bool, int, float, complex, str, bytes, type(...))
_THIS_PROCESS = os.urandom(8).hex()
_CODE_PARTS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_exceptiontable"),
)
_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "_abc_impl"}


def fingerprint(function: Any) -> tuple[str, frozenset[str]]:
    """The digest, which is the same in every process, and the user's modules that hold the code."""
    digest, modules = hashlib.sha256(), set()
    seen: dict[int, tuple[int, Any]] = {}
    pending = [function]
    while pending:
        item = pending.pop()
        if type(item) in _ATOMS:
            digest.update(f"{hex(item) if type(item) is int else item!r};".encode())
        elif id(item) in seen:
            digest.update(f"@{seen[id(item)][0]};".encode())
        else:
            if type(item) not in (tuple, frozenset, CodeType):  # whether equal ones are shared means nothing
                seen[id(item)] = len(seen), item
            if isinstance(item, FunctionType | type) and not _is_installed(_home(item)):
                modules.add(_home(item))
            parts = _parts(item)
            digest.update(f"{type(item).__qualname__} {len(parts)};".encode())
            pending += parts
    return digest.hexdigest()[:32], frozenset(modules)


def _parts(item: Any) -> list[Any]:
    kind = type(item)
    if kind in (tuple, list):
        return list(item)
    if kind is dict:
        return [part for pair in item.items() for part in pair]
    if kind in (set, frozenset):
        return sorted(item, key=repr)
    if kind is CodeType:
        return [getattr(item, name) for name in _CODE_PARTS]
    if kind is CellType:
        with suppress(ValueError):
            return [item.cell_contents]
        return []
    if kind is np.ndarray and not item.dtype.hasobject:
        return [str(item.dtype), item.shape, hashlib.sha256(item.tobytes()).hexdigest()]
    if isinstance(item, ModuleType):
        package = sys.modules.get(item.__name__.partition(".")[0], item)
        return [item.__name__, str(vars(package).get("__version__"))]
    if kind is FunctionType:
        own = [item.__closure__, item.__defaults__, item.__kwdefaults__]
        if _is_installed(_home(item)):
            name = [sys.modules[_home(item)], item.__qualname__, item.__code__]
            return [*name, *own] if "<locals>" in item.__code__.co_qualname else name
        return [item.__code__, *own, vars(item), *_reached(item)]
    if isinstance(item, type):
        if _is_installed(_home(item)):
            return [sys.modules[_home(item)], item.__qualname__]
        members = {name: value for name, value in vars(item).items() if name not in _BOOKKEEPING}
        return [item.__qualname__, item.__bases__, members]
    if kind in (staticmethod, classmethod):
        return [item.__func__]
    if kind is property:
        return [item.fget, item.fset]
    return _reduced(item)


def _reduced(item: Any) -> list[Any]:
    """Any other object is what it would pickle as. One that can't say is new in each process."""
    try:
        reducer = copyreg.dispatch_table.get(type(item))
        recipe = reducer(item) if reducer else item.__reduce_ex__(4)
        if isinstance(recipe, str):
            home = sys.modules.get(getattr(item, "__module__", None) or "")
            return [recipe, home, getattr(item, "__wrapped__", None)]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]
    except Exception:
        return [_THIS_PROCESS, id(item)]


def _reached(function: FunctionType) -> list[Any]:
    """The globals that a function names, what it may name in the user's modules, and what it imports."""
    names: dict[str, None] = {}
    found: list[Any] = []
    codes = [function.__code__]
    while codes:
        code = codes.pop()
        names |= dict.fromkeys(code.co_names)
        codes += (constant for constant in code.co_consts if isinstance(constant, CodeType))
        found += (
            _sources(step.argval) for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"
        )
    cells = [content for cell in function.__closure__ or () for content in _parts(cell)]
    scopes = [function.__globals__]

    def look_inside(values: list[Any]) -> None:
        for module in (value for value in values if isinstance(value, ModuleType)):
            if not _is_installed(module.__name__) and all(vars(module) is not other for other in scopes):
                scopes.append(vars(module))

    look_inside(cells)
    for scope in scopes:
        values = {name: scope[name] for name in names if name in scope}
        look_inside([*values.values()])
        found.append(values)
    return found


def _sources(module: str) -> list[bytes]:
    """The user's files that an import would run. Whether it has run yet must make no difference."""
    texts, folders = [], sys.path
    for part in module.split("."):
        spec = PathFinder.find_spec(part, folders) if part else None
        if spec is None or (spec.origin or "").startswith(_libraries()):
            break
        with suppress(OSError):
            texts.append(Path(spec.origin or "").read_bytes())
        folders = [os.path.join(folder, part) for folder in folders]
    return texts


def _home(item: Any) -> str:
    """A decorator may have given a function the `__module__` of another."""
    return str(item.__globals__.get("__name__") if isinstance(item, FunctionType) else item.__module__)


def _is_installed(name: str) -> bool:
    """Whether a module changes only with its version."""
    if name == "__main__" or name not in sys.modules:
        return False
    file = getattr(sys.modules[name], "__file__", None)
    is_known = name.partition(".")[0] in ("assay", *sys.builtin_module_names)
    return is_known or (file is not None and (file.startswith(_libraries()) or not file.endswith(".py")))


@cache
def _libraries() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)
