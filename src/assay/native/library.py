"""A built library."""

from __future__ import annotations

import ctypes
import hashlib
import shlex
from pathlib import Path
from typing import Any

from assay.errors import error
from assay.native import loading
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
        self._is_cuda = recipe.language == "cuda"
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
        handle = loading.opened(self._binary).handle
        if symbol not in handle.exported_functions:  # the loader would also find those of its dependencies
            raise error(AttributeError, handle.why_missing(symbol))
        return ctypes.cast(handle[symbol], ctypes.c_void_p).value or 0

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
