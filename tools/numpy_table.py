"""Writes docs/numpy-ops.md from the front end's tables: python tools/numpy_table.py"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

from assay.tracing.arrays.formulas import has_formula
from assay.tracing.arrays.host_function import title_of
from assay.tracing.arrays.host_table import CONSTANT_ONLY, DTYPE_ONLY, traits_of
from assay.tracing.arrays.table import lowering_of

PAGE = Path(__file__).parent.parent / "docs" / "numpy-ops.md"
VERSION = "NumPy " + ".".join(np.__version__.split(".")[:2])

COMPILED, TRACING, CONSTANT, HOST, PYTHON = (
    "Compiled",
    "While tracing",
    "On constants",
    "Host call",
    "Falls back",
)
MEANINGS = {
    COMPILED: "It becomes part of the machine code, and `grad` and `vmap` see through it.",
    TRACING: "It looks only at dtypes, so it costs nothing in a call.",
    CONSTANT: "It gives a Python value. If that depends on an array's data, the function falls back.",
    HOST: "NumPy runs it between two compiled parts; on constants, it runs just once, while tracing.",
    PYTHON: "The whole jitted function runs as plain Python.",
}
INTRODUCTION = f"""# NumPy functions

How each function of {VERSION} runs under `assay.jit`. A host call or a fallback gives NumPy's answer and one
warning, or an error with `strict=True`. `assay.explain(f, *args)` tells what happened to your own function.

Operators, indexing, `np.mgrid`, `np.ogrid`, `np.r_`, `np.c_` and `item()` of a scalar compile too.
`python tools/numpy_table.py` writes this page from the front end's tables.
"""
LIMITS = """## Arguments that are not compiled

A compiled function becomes a host call, or else falls back, for complex numbers, for an `out` of another
dtype, and for rare forms such as `np.pad(mode="mean")` or `np.delete` of several positions. The warning gives
the reason. The same holds for `like`, `device`, `subok` and these arguments:
"""
_NEVER_LISTED = ("like", "device", "subok")


def status(function: Any) -> str:
    if lowering_of(function) or (isinstance(function, np.ufunc) and has_formula(function)):
        return COMPILED
    title = title_of(function)
    if title in DTYPE_ONLY or title in CONSTANT_ONLY:
        return TRACING if title in DTYPE_ONLY else CONSTANT
    return HOST if isinstance(function, np.ufunc) or traits_of(title) else PYTHON


def functions_of(owner: Any) -> dict[str, Any]:
    names = sorted(name for name in getattr(owner, "__all__", dir(owner)) if not name.startswith("_"))
    members = {name: getattr(owner, name) for name in names if name != "test"}
    return {name: x for name, x in members.items() if callable(x) and not isinstance(x, type)}


def sections() -> dict[str, tuple[str, dict[str, Any]]]:
    """By heading, the prefix of the names and the functions."""
    top = functions_of(np)
    special = functions_of(scipy.special)
    return {
        "Functions": ("", {name: x for name, x in top.items() if not isinstance(x, np.ufunc)}),
        "Ufuncs": ("", {name: x for name, x in top.items() if isinstance(x, np.ufunc)}),
        "Methods of ufuncs": ("ufunc.", functions_of(np.ufunc)),
        "Methods of arrays": ("ndarray.", functions_of(np.ndarray)),
        "numpy.linalg": ("linalg.", functions_of(np.linalg)),
        "numpy.fft": ("fft.", functions_of(np.fft)),
        "numpy.lib.stride_tricks": ("lib.stride_tricks.", functions_of(np.lib.stride_tricks)),
        "scipy.special": (
            "scipy.special.",
            {n: x for n, x in special.items() if status(x) != (HOST if isinstance(x, np.ufunc) else PYTHON)},
        ),
    }


def missing_arguments(function: Any) -> list[str]:
    """NumPy's optional arguments that the lowering does not take."""
    if not lowering_of(function) or isinstance(function, np.ufunc):
        return []
    try:
        theirs = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    ours = inspect.signature(lowering_of(function)).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in ours.values()):
        return []
    optional = (p.name for p in theirs if p.default is not p.empty and p.kind is not p.POSITIONAL_ONLY)
    return [name for name in optional if name not in ours and name not in _NEVER_LISTED]


def table(heads: tuple[str, str], rows: dict[str, str]) -> str:
    lines = [heads, ("---", "---"), *((name, cell) for name, cell in rows.items() if cell)]
    return "".join(f"| {left} | {right} |\n" for left, right in lines)


def listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def parts() -> Iterator[str]:
    yield INTRODUCTION
    yield table(("How it runs", "Meaning"), MEANINGS)
    gaps = {}
    for heading, (prefix, functions) in sections().items():
        yield f"## {heading}\n"
        rows = {kind: listed(name for name, x in functions.items() if status(x) == kind) for kind in MEANINGS}
        yield table(("How it runs", "Names"), rows)
        gaps |= {f"`{prefix}{name}`": listed(missing_arguments(x)) for name, x in functions.items()}
    yield "SciPy's other special ufuncs are host calls, and its other functions fall back.\n"
    yield LIMITS
    yield table(("Function", "Arguments"), gaps)


def page() -> str:
    return "\n".join(parts())


if __name__ == "__main__":
    PAGE.write_text(page())
