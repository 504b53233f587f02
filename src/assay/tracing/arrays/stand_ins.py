"""Tracing forms of modules, their functions and the builtins."""

from typing import Any

import numpy as np

BUILTINS: dict[str, Any] = {}


def stand_in(value: Any) -> Any:
    return value


def original(value: Any) -> Any:
    return value


wrap_callable = stand_in
numpy_proxy = stand_in(np)
