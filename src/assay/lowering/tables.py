"""What the front ends' tables of ops share."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from assay.tracing.arrays.state import NoLowering


def import_families(package: str) -> None:
    """Each module registers its ops as it is imported, so a new one needs no entry in a list."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def require_form(lowering: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """After a `TypeError`: raises `NoLowering` if the lowering does not take these arguments at all."""
    try:
        inspect.signature(lowering).bind(*args, **kwargs)
    except TypeError as cause:
        raise NoLowering(f"it has no lowering in this form ({cause})") from None
