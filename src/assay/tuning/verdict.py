"""What the worker process says of a candidate."""

from __future__ import annotations

import os
import traceback
from typing import NamedTuple


class Verdict(NamedTuple):
    status: str
    message: str
    scratch_bytes: int | None = None


def describe_exception(cause: BaseException) -> str:
    text = f"{type(cause).__name__}: {cause}".removesuffix(": ")[:2000]
    root = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frames = [
        frame for frame in traceback.extract_tb(cause.__traceback__) if not frame.filename.startswith(root)
    ]
    if not frames:
        return text
    file, line = frames[0].filename, frames[0].lineno  # a pickled function may have lost its file's name
    return f"{text} (at line {line})" if file.startswith("<") else f"{text} (at {file}:{line})"


def over_limit(needed: int, limit: int) -> str:
    return f"it needs {needed:,} bytes of scratch memory, and ASSAY_TUNE_SCRATCH allows {limit:,}"
