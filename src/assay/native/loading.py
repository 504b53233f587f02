"""Loads a binary into this process, once, in the way that its framework expects."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assay import config
from assay.errors import error
from assay.forks import hold_during_fork
from assay.locks import cached_property
from assay.native import jax_targets, symbols, tensorflow_ops, torch_ops, undefined
from assay.native.recipe import Recipe


@dataclass(frozen=True)
class Binary:
    recipe: Recipe
    data: bytes = field(repr=False)
    digest: str
    system_dirs: tuple[str, ...]


class Handle(ctypes.CDLL):
    """Says why a function is missing."""

    def __init__(self, path: str, title: str) -> None:
        self._title = title
        super().__init__(path, os.RTLD_NOW | os.RTLD_LOCAL)

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name)
        except AttributeError:
            raise error(AttributeError, self.why_missing(name)) from None

    @cached_property
    def exported_functions(self) -> frozenset[str]:
        return frozenset(symbol.name for symbol in symbols.exported(self._name) if symbol.is_function)

    def why_missing(self, symbol: str) -> str:
        start = f"{self._title} exports no C function {symbol!r}"
        for name in self.exported_functions:
            if re.search(rf"(^|::){re.escape(symbol)}(\[.*\])?\(", plain := symbols.demangled(name)):
                return f'{start}, only the C++ function {plain}, mangled as {name}; declare it extern "C"'
        if any(s.name == symbol and s.is_function for s in symbols.internal(self._name)):
            return f'{start}: it is static or hidden; give it __attribute__((visibility("default")))'
        others = sorted(name for name in self.exported_functions if not name.startswith("_"))
        return f"{start}; it exports {', '.join(others[:20]) or 'none'}"


@dataclass(frozen=True)
class Opened:
    path: str
    handle: Handle
    module: Any = None  # what the framework made of it


_opened: dict[tuple[str, str | None], Opened] = {}
_lock = hold_during_fork(threading.RLock())


def for_framework(binary: Binary) -> Any:
    framework = binary.recipe.framework
    with _lock:
        if framework == "torch" and torch_ops.was_replaced(opened(binary).path):
            del _opened[binary.digest, framework]  # only a fresh copy runs its registrations again
        library = opened(binary)
        if framework == "jax":
            return jax_targets.register(library.handle, library.path, binary.recipe, binary.digest)
        return library.module if framework else library.handle


def opened(binary: Binary) -> Opened:
    """From a private copy of the verified bytes: a file in the cache may go, or be damaged, while mapped."""
    key = (binary.digest, binary.recipe.framework)
    with _lock:
        if key not in _opened:
            with _same_rounding():
                _opened[key] = _open(binary, str(private_copy(binary)))
        return _opened[key]


@contextmanager
def _same_rounding() -> Iterator[None]:
    """A library built with -ffast-math would make this thread flush subnormals to zero from then on."""
    maths, environment = ctypes.CDLL(None), ctypes.create_string_buffer(1024)
    maths.fegetenv(environment)
    try:
        yield
    finally:
        maths.fesetenv(environment)


def private_copy(binary: Binary) -> Path:
    """Under a new name each time, as the loader takes a name that it knows for the library that it has."""
    folder = _private_folder(os.getpid())
    try:
        descriptor, path = tempfile.mkstemp(".so", f"{binary.recipe.stem}-", folder)
        with open(descriptor, "wb") as file:
            file.write(binary.data)
    except OSError as cause:
        message = (
            f"can't write {binary.recipe.name} to {folder} ({cause.strerror}); set TMPDIR to another folder"
        )
        raise error(OSError, message) from None
    return Path(path)


@functools.cache
def _private_folder(owner: int) -> str:
    parent = tempfile.gettempdir()
    if os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0) and os.access(config.cache_dir(), os.W_OK):
        parent = str(config.cache_dir())
    folder = tempfile.mkdtemp(prefix="assay-", dir=parent)

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child inherits this
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def _open(binary: Binary, path: str) -> Opened:
    """Every symbol is bound at once, so an undefined one shows here and not in the first call."""
    recipe, module = binary.recipe, None
    try:
        if recipe.framework == "tensorflow":
            module = tensorflow_ops.load(path, binary.data, recipe)
        elif recipe.framework == "torch":
            module = torch_ops.load(path, binary.data, recipe.name)
        return Opened(path, Handle(path, recipe.name), module)
    except OSError as cause:
        text = str(cause.__cause__ or cause).replace(f"{path}: ", "")
    if found := re.search(r"^undefined symbol: ([\w.$]+)", text):
        text = undefined.explained(found[1], path, recipe, binary.system_dirs)
    elif "cannot open shared object" in text:
        text += '\nIts folder is unknown to the loader. Add link_flags=["-Wl,-rpath,FOLDER"].'
    raise error(OSError, f"can't load {recipe.name}: {text}") from None
