"""Loads a library of PyTorch ops.

PyTorch aborts the process when a library defines a namespace or an op that exists. So the registrations of an
earlier build are withdrawn first, and any other clash is reported before the library is loaded.
"""

from __future__ import annotations

import ctypes
import importlib
import re
from dataclasses import dataclass
from typing import Any

from assay.errors import error, warn
from assay.native import symbols

# The static variables that TORCH_LIBRARY and its kin declare. Each is a torch::Library.
_REGISTRATION = re.compile(r"_ZL\d+(STABLE_)?TORCH_LIBRARY_(FRAGMENT_|IMPL_)?static_init_(\w+)")
_RESET = "_ZN5torch7Library5resetEv"
_RTLD_DI_LINKMAP = 2


@dataclass(frozen=True)
class _Loaded:
    name: str
    namespaces: set[str]  # those that it has claimed with TORCH_LIBRARY
    ops: set[str]
    registrations: list[int] | None  # offsets; None if they can't be withdrawn


_loaded: dict[str, _Loaded] = {}  # by path
_pins: dict[str, Any] = {}  # by op


def was_replaced(path: str) -> bool:
    return path not in _loaded


def load(path: str, binary: bytes, name: str) -> Any:
    """Gives `torch.ops.NAMESPACE` if the library defines ops in just one, and otherwise `torch.ops`."""
    torch = importlib.import_module("torch")
    table = symbols.internal(path)
    found = [(match, s.offset) for s in table if (match := _REGISTRATION.match(s.name))]
    claimed = {match[3] for match, _ in found if match[2] is None}
    extended = {match[3].rpartition("_")[0] for match, _ in found if match[2] == "FRAGMENT_"}
    if not table:
        raise error(ValueError, f"can't load {name}: without symbols its ops are unknown; leave out -s")

    spaces = claimed | extended
    existing = _ops(torch)
    clashes = {op for op in existing if op.partition("::")[0] in spaces and _defines(binary, op)}
    earlier = {p: old for p, old in _loaded.items() if old.namespaces & claimed or old.ops & clashes}
    freed = {thing for old in earlier.values() for thing in old.namespaces | old.ops}
    taken = [space for space in claimed - freed if _is_claimed(torch, space)]
    taken += [op for op in clashes - freed if _has_schema_in(binary, op)]
    if taken:
        raise error(
            RuntimeError,
            f"can't load {name}: other code has already defined {', '.join(sorted(taken))} in PyTorch; "
            "choose another name, or add to a namespace with TORCH_LIBRARY_FRAGMENT",
        )
    for old_path in earlier:
        _withdraw(torch, old_path, name)
    torch.ops.load_library(path)
    offsets = None if any(match[1] for match, _ in found) else [offset for _, offset in found]
    now = _ops(torch)
    _loaded[path] = _Loaded(name, claimed, now - (existing - freed), offsets)
    if lost := sorted(existing - now):
        warn(
            f"{name} has replaced a library with the same namespace or ops, so {', '.join(lost)} can no "
            "longer be called; libraries can share a namespace with TORCH_LIBRARY_FRAGMENT"
        )
    return getattr(torch.ops, spaces.pop()) if len(spaces) == 1 else torch.ops


def _ops(torch: Any) -> set[str]:
    """As "namespace::name.overload". Only those with a schema."""
    schemas = torch._C._jit_get_all_schemas()
    return {f"{s.name}.{s.overload_name}".removesuffix(".") for s in schemas}


def _defines(binary: bytes, op: str) -> bool:
    """Whether it holds the op's name as `def` takes it: alone, or at the start of a schema."""
    return _has_schema_in(binary, op) or re.search(_spelled(op) + rb"\0", binary) is not None


def _has_schema_in(binary: bytes, op: str) -> bool:
    return re.search(_spelled(op) + rb"\s*\([^\0]*->", binary) is not None


def _spelled(op: str) -> bytes:
    space, _, name = (re.escape(part.encode()) for part in op.partition("::"))
    return rb"\0(?:%b::)?%b" % (space, name)


def _is_claimed(torch: Any, namespace: str) -> bool:
    try:
        torch._C._dispatch_library("DEF", namespace, "").reset()
    except RuntimeError:
        return True
    return False


def _withdraw(torch: Any, path: str, successor: str) -> None:
    """The old code stays mapped, as tensors and compiled programs may still point into it."""
    old, handle = _loaded[path], ctypes.CDLL(path)
    if old.registrations is None or not hasattr(handle, _RESET):
        raise error(
            RuntimeError,
            f"can't load {successor}: it defines the same ops as {old.name}, which can't be unloaded; "
            "restart Python, or choose another namespace",
        )
    for op in old.ops:
        space, _, name = op.partition("::")
        if op not in _pins:
            # PyTorch frees an op with its last registration, though the user may still hold it.
            _pins[op] = torch._C._dispatch_library("IMPL", space, "")
            _pins[op].impl(name, "TESTING_ONLY_GenericMode", torch.library.fallthrough_kernel)
        vars(getattr(torch.ops, space)).pop(name.partition(".")[0], None)
    link_map = ctypes.POINTER(ctypes.c_size_t)()  # starts with the address at which the library is loaded
    ctypes.CDLL(None).dlinfo(ctypes.c_void_p(handle._handle), _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    reset = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((_RESET, handle))
    for offset in old.registrations:
        reset(link_map[0] + offset)
    del _loaded[path]
