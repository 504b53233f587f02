"""A built library."""

from __future__ import annotations

import ctypes
import hashlib
import re
import shlex
from pathlib import Path
from typing import Any

from assay.errors import error
from assay.native import loading, symbols
from assay.native.recipe import Recipe


class Library:
    """What `build` gives. It holds the verified binary, so it outlives its entry in the cache."""

    def __init__(
        self,
        recipe: Recipe,
        binary: bytes,
        stored: Path | None,
        cached: bool,
        flags: dict[str, str],
        system_dirs: tuple[str, ...],
    ) -> None:
        self.command = recipe.job().command  # its relative file names are in a temporary folder
        self.cached = cached  # whether the cache had it
        self.flags = flags  # each flag, and where it came from
        self.digest = hashlib.sha256(binary).hexdigest()
        self._binary = loading.Binary(recipe, binary, self.digest, system_dirs)
        self._path = stored

    @property
    def path(self) -> Path:
        """The file in the cache or, if that is not there, a copy that lasts as long as the process."""
        if self._path is None or not self._path.exists():
            self._path = loading.private_copy(self._binary)
        return self._path

    def load(self) -> Any:
        """TensorFlow's op module, PyTorch's ops, JAX's FFI target, or else a `ctypes.CDLL`."""
        return loading.for_framework(self._binary)

    def address(self, symbol: str) -> int:
        """The address of an exported C function. It is valid until the process ends."""
        if not isinstance(symbol, str):
            raise error(TypeError, f"the name of a function is a str, not {type(symbol).__name__}")
        opened = loading.opened(self._binary)
        if symbol not in opened.functions:
            raise error(AttributeError, self._why_missing(symbol, opened))
        return ctypes.cast(opened.handle[symbol], ctypes.c_void_p).value or 0

    def _why_missing(self, symbol: str, opened: loading.Opened) -> str:
        start = f"{self._binary.recipe.name} exports no C function {symbol!r}"
        for name in opened.functions:
            if re.search(rf"(^|::){re.escape(symbol)}(\[.*\])?\(", plain := symbols.demangled(name)):
                return f'{start}, only the C++ function {plain}, mangled as {name}; declare it extern "C"'
        if any(s.name == symbol and s.is_function for s in symbols.internal(opened.path)):
            return f'{start}: it is static or hidden; give it __attribute__((visibility("default")))'
        others = sorted(name for name in opened.functions if not name.startswith("_"))
        return f"{start}; it exports {', '.join(others[:20]) or 'none'}"

    def __repr__(self) -> str:
        return f"<assay.native.Library {self._binary.recipe.name!r} {self.digest[:12]}>"

    def __str__(self) -> str:
        width = min(max(map(len, self.flags)), 40)
        how = "from the cache" if self.cached else "compiled"
        return "\n".join(
            [
                f"{self._binary.recipe.name}: {self.path} ({how})",
                f"command: {shlex.join(self.command)}",
                *(f"  {flag:{width}}  {origin}" for flag, origin in self.flags.items()),
            ]
        )
