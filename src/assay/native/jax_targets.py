"""Registers a library's XLA FFI handlers with JAX."""

from __future__ import annotations

import ctypes
import importlib
import re
from typing import Any

from assay.errors import error, warn
from assay.native import symbols
from assay.native.recipe import Recipe

_DECLARED = re.compile(r"XLA_FFI_DEFINE_HANDLER_SYMBOL\s*\(\s*(\w+)|XLA_FFI_Error\s*\*\s*(\w+)\s*\(")
_HANDLER_VARIABLE = re.compile(r"_ZZ\d+(\w+)E7handler\b")  # the static variable that the macro declares

_owners: dict[str, str] = {}  # the digest of the binary behind each target
_registered: dict[str, Targets] = {}


class Targets(str):
    """The name of a library's only FFI target. Each handler's target is also an attribute."""

    def __new__(cls, targets: dict[str, str]) -> Targets:
        names = list(targets.values())
        hint = f"<one of the attributes {', '.join(targets)} of what load() gave>"
        self = super().__new__(cls, names[0] if len(names) == 1 else hint)
        vars(self).update(targets)
        return self

    def __getnewargs__(self) -> tuple[Any]:
        return (vars(self),)


def register(handle: ctypes.CDLL, path: str, recipe: Recipe, digest: str) -> Targets:
    if digest in _registered:
        return _registered[digest]
    ffi = importlib.import_module("jax.ffi")
    targets = {}
    for handler in _handlers(path, recipe):
        # XLA can't replace a target, and JAX keeps the programs that it compiled with one.
        is_taken = _owners.setdefault(handler, digest) != digest
        targets[handler] = f"{handler}_{digest[:12]}" if is_taken else handler
        platform = "CUDA" if recipe.language == "cuda" else "cpu"
        ffi.register_ffi_target(targets[handler], ffi.pycapsule(handle[handler]), platform=platform)
    _registered[digest] = Targets(targets)
    if renamed := [f"{old!r} is {new!r}" for old, new in targets.items() if old != new]:
        warn(
            f"JAX can't replace an FFI target, so in this build of {recipe.name} {', '.join(renamed)}, "
            "and the plain name still runs the earlier code. Pass what load() gives to jax.ffi.ffi_call"
        )
    return _registered[digest]


def _handlers(path: str, recipe: Recipe) -> list[str]:
    """XLA calls a target when it is registered, so any other function would crash the process."""
    marked = {a or b for a, b in _DECLARED.findall(recipe.source)}
    marked |= {found[1] for s in symbols.internal(path) if (found := _HANDLER_VARIABLE.match(s.name))}
    handlers = sorted(s.name for s in symbols.exported(path) if s.is_function and s.name in marked)
    if not handlers:
        raise error(
            ValueError,
            f"can't load {recipe.name} for JAX: it exports no FFI handler; define one with "
            "XLA_FFI_DEFINE_HANDLER_SYMBOL, and don't build with -fvisibility=hidden",
        )
    return handlers
