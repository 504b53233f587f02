"""The `jit` decorator and its options."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from assay import config
from assay.errors import error
from assay.tracing.dispatch import make_jitted
from assay.tracing.jitted import Options, name_of


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    check: str | None = None,
    tune: bool = False,
    strict: bool = False,
    device: str = "cpu",
    static: str | Iterable[str] = (),
) -> Callable[..., Any]:
    """Compile a NumPy function when it is first called. Also `@jit` and `@jit(...)`.

    What can't be compiled runs in NumPy or as plain Python, with one `AssayWarning`; with `strict`, it raises
    instead. `static` names arguments that are always compile-time constants. `check` is "first", "always"
    or "off"; None reads ASSAY_CHECK, and else means "first". `tune` times the candidates of each matmul,
    convolution, attention and reduction, and takes the fastest. `device` is "cpu", "cuda" or "gpu-sim".
    """
    if check is not None:
        config.check_mode(check)
    if not isinstance(tune, bool | int | np.bool_):
        raise error(TypeError, f"jit: tune must be True or False, not {tune!r}")
    if not isinstance(device, str) or device != "cpu":
        from assay.devices import full_name

        device = full_name(device)
    names = tuple(static) if isinstance(static, Iterable) and not isinstance(static, str) else (static,)
    if not all(isinstance(name, str) for name in names):
        raise error(TypeError, f"jit: static takes the names of arguments, such as ('axis',), not {static!r}")
    if fn is None:
        return functools.partial(jit, check=check, tune=tune, strict=strict, device=device, static=names)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(jit(fn.__func__, check=check, tune=tune, strict=strict, device=device, static=names))
    if not callable(fn):
        raise error(TypeError, f"jit: expected a function, not {type(fn).__name__}; give options by keyword")
    if names:
        _check_parameters(fn, names)
    return make_jitted(fn, Options(bool(strict), names, check, bool(tune), device))


def _check_parameters(function: Callable[..., Any], names: tuple[str, ...]) -> None:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise error(ValueError, f"jit: static needs the signature of {name_of(function)}") from None
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in names:
        if name not in parameters:
            problem = f"static names {name!r}, which is not a parameter of {name_of(function)}"
            raise error(ValueError, f"jit: {problem}({', '.join(parameters)})")
