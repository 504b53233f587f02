"""What each framework says about how to build against it."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from assay.native import options
from assay.native.options import Flag

ABI = "_GLIBCXX_USE_CXX11_ABI"
_TORCH_CMAKE = "share/cmake/Torch/TorchConfig.cmake"


class Report(NamedTuple):
    flags: list[Flag]
    link_flags: list[Flag]


def tensorflow(package: str) -> Report:
    name = "tf.sysconfig.get_{}_flags()"
    return Report(
        _asked("tensorflow", lambda tf: tf.sysconfig.get_compile_flags(), name.format("compile")),
        _asked("tensorflow", lambda tf: tf.sysconfig.get_link_flags(), name.format("link")),
    )


def torch(package: str) -> Report:
    tools = "torch.utils.cpp_extension"
    flags = _asked(tools, lambda m: ["-I" + path for path in m.include_paths()], f"{tools}.include_paths()")
    flags += _asked(
        "torch", lambda m: [f"-D{ABI}={m.compiled_with_cxx11_abi():d}"], "torch.compiled_with_cxx11_abi()"
    )
    # No function tells the standard, but the CMake package does.
    with suppress(OSError), open(os.path.join(package, _TORCH_CMAKE), errors="replace") as file:
        if found := re.search(r"\bCXX_STANDARD\s+(\d+)", file.read()):
            flags.append(Flag((f"-std=c++{found[1]}",), "CXX_STANDARD in torch's TorchConfig.cmake"))
    folders = _asked(tools, lambda m: ["-L" + path for path in m.library_paths()], f"{tools}.library_paths()")
    return Report(flags, folders)


def jax(package: str) -> Report:
    return Report(_asked("jax.ffi", lambda ffi: ["-I" + ffi.include_dir()], "jax.ffi.include_dir()"), [])


def _asked(module: str, ask: Callable[[Any], Iterable[str]], origin: str) -> list[Flag]:
    try:
        words = list(ask(importlib.import_module(module)))
    except Exception:  # an old or self-built framework may lack the function, or fail in it in any way
        return []
    return [Flag(group, origin) for group in options.grouped(words)]
