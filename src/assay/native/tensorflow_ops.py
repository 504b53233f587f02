"""Loads a library of TensorFlow ops."""

from __future__ import annotations

import importlib
import re
from typing import Any

from assay.errors import error
from assay.native.recipe import Recipe

_owners: dict[str, str] = {}  # the library that defined each op


def load(path: str, binary: bytes, recipe: Recipe) -> Any:
    """TensorFlow would silently take an op a second time, and then run the old kernel or neither."""
    tf = importlib.import_module("tensorflow")
    defined = set(re.findall(r'REGISTER_OP\s*\(\s*"(\w+)"', recipe.source))
    if b"12OpDefBuilder" in binary:  # a macro or a header may hide the name from the source
        defined.update(op for op in _owners if b"\0%b\0" % op.encode() in binary)
    if clashes := sorted(defined & _owners.keys()):
        raise error(
            RuntimeError,
            f"can't load {recipe.name}: {clashes[0]} is already loaded from {_owners[clashes[0]]}, "
            "and TensorFlow can't replace an op; restart Python, or give the op another name",
        )
    try:
        module = tf.load_op_library(path)
    except Exception as cause:  # TensorFlow has its own class for each status
        raise OSError(str(cause)) from None
    # The module has a function under each op's own name, among others that it imports.
    ops = (op for op in vars(module) if op[0].isupper() and b"\0%b\0" % op.encode() in binary)
    _owners.update(dict.fromkeys((*defined, *ops), recipe.name))
    return module
