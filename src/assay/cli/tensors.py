"""A model's feed from files or at random, and its outputs to a file."""

from __future__ import annotations

import math
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from assay.errors import error
from assay.files import replacing
from assay.ir.dtypes import BF16
from assay.ir.graph import Array
from assay.onnx.feeds import element_of, shape_text, unknown_name
from assay.onnx.interface import NodeArg
from assay.onnx.room import memory_bytes


def read_feed(
    specifications: Sequence[str], inputs: Sequence[NodeArg], known: Sequence[str]
) -> dict[str, Array]:
    """Each is "NAME=FILE.npy", "FILE.npz" or, for a model with one input, "FILE.npy"."""
    feed: dict[str, Array] = {}
    for text in specifications:
        name = max((x for x in known if text.startswith(f"{x}=")), key=len, default=None)
        if name is None and "=" in text and not os.path.exists(text):
            raise unknown_name("input", text.partition("=")[0], known)
        found = _read_arrays(path := text if name is None else text[len(name) + 1 :])
        if name is not None and isinstance(found, dict):
            if len(found) != 1:
                raise error(ValueError, f"{path} holds {len(found)} arrays; give it without a name")
            (found,) = found.values()
        if not isinstance(found, dict):
            if name is None and len(inputs) != 1:
                raise error(ValueError, f"the model has {len(inputs)} inputs, so write NAME={path}")
            found = {name or inputs[0].name: found}
        for key, array in found.items():
            if (key := key if key in known else unquote(key)) in feed:
                raise error(ValueError, f"the input {key!r} is given twice")
            feed[key] = array
    return feed


def _read_arrays(path: str) -> Array | dict[str, Array]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is no .npy or .npz file")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {name: loaded[name] for name in loaded.files}
    except Exception as cause:  # NumPy's reader raises many kinds for a damaged file
        raise error(ValueError, f"can't read {path}: {getattr(cause, 'strerror', None) or cause}") from None


def parse_sizes(specifications: Sequence[str], inputs: Sequence[NodeArg]) -> dict[str, tuple[int, ...]]:
    """Each is "AXIS=N", for the axes of that name, or "INPUT=AxBxC"."""
    names = {x.name for x in inputs}
    axes = {size for x in inputs for size in x.shape if isinstance(size, str)}
    sizes = {}
    for text in specifications:
        name, _, value = text.rpartition("=")
        parts = re.split(r"\s*[x×,]\s*", value.strip(" []()").rstrip(","), flags=re.IGNORECASE)
        if not name or not all(part.isdecimal() and len(part) < 19 for part in parts):
            raise error(ValueError, f"--size takes AXIS=N or INPUT=AxBxC, not {text!r}")
        if name not in names and name not in axes:
            raise unknown_name("input or axis name", name, sorted(axes | names))
        if name not in names and len(parts) != 1:
            raise error(ValueError, f"{name!r} is an axis, so it takes one size, not {value!r}")
        sizes[name] = tuple(map(int, parts))
    return sizes


def random_feed(
    inputs: Sequence[NodeArg], given: Mapping[str, Array], sizes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, Array]:
    """For the inputs that are not given. An axis takes its size from `sizes`, from a given array, or is 1."""
    named = {name: size[0] for name, size in sizes.items() if len(size) == 1}
    for x in inputs:
        for axis, size in zip(
            x.shape, given[x.name].shape if x.name in given else sizes.get(x.name, ()), strict=False
        ):
            if isinstance(axis, str):
                named.setdefault(axis, size)
    drawn = {part for x in inputs if x.name not in given for part in (x.name, *x.shape)}
    if idle := [name for name in sizes if name not in drawn]:
        raise error(ValueError, f"--size is for random inputs, and all that have {idle[0]!r} come from files")
    wanted = []
    for x in inputs:
        if x.name in given or x.type.startswith("optional("):
            continue
        if not x.type.startswith("tensor(") or (dtype := _dtype(element_of(x))) is None:
            raise error(ValueError, f"input {x.name!r} is a {x.type}, which can't be made at random")
        if not x.has_rank and x.name not in sizes:
            raise error(ValueError, f"input {x.name!r} may have {shape_text(x)}; give it one with --size")
        shape = sizes.get(x.name) or tuple(
            n if isinstance(n, int) else named.get(n or "", 1) for n in x.shape
        )
        wanted.append((x.name, shape, dtype))
    # NumPy refuses an empty array too, if its other sizes are vast.
    needed = sum(math.prod(filter(None, shape)) * max(dtype.itemsize, 4) for _, shape, dtype in wanted)
    if needed > (present := memory_bytes()):
        problem = (
            f"inputs of these sizes take {needed / 1e9:.3g} GB, and this machine has {present / 1e9:.3g} GB"
        )
        raise error(MemoryError, problem)
    rng = np.random.default_rng(seed)
    return {name: _random(rng, name, shape, dtype) for name, shape, dtype in wanted}


def _dtype(element: str) -> np.dtype[Any] | None:
    if element == "bfloat16":
        return BF16.numpy
    return np.dtype(element) if element in np.sctypeDict and element != "string" else None


def _random(rng: np.random.Generator, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """0 and 1 are in range for nearly any index. A random mask could hide all of a row."""
    if "mask" in name.lower():
        return np.ones(shape, dtype)
    if dtype.kind in "biu":
        return np.asarray(rng.integers(0, 2, shape, np.uint8), dtype)
    return np.asarray(rng.standard_normal(shape, np.float32), dtype)


def flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays in an output: item 2 of the sequence `x` is `x.2`."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(f"{name}.{key}", item)
    elif value is not None:
        yield name, np.asarray(value)


def check_destination(path: Path, suffix: str, *spared: str) -> None:
    """Before the work, so that none is lost."""
    if path.suffix.lower() != suffix:
        raise error(ValueError, f"{path} must end in {suffix}")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise error(OSError, f"can't write {path}: no such writable folder")
    try:
        is_folder = path.is_dir()
    except OSError as cause:
        raise error(OSError, f"can't write {path}: {cause.strerror}") from None
    if is_folder:
        raise error(OSError, f"can't write {path}: it is a folder")
    if path.exists() and any(os.path.exists(other) and path.samefile(other) for other in spared):
        raise error(ValueError, f"{path} is an input too, and would be overwritten")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Whole or not at all. A name is a path within the archive, so it is escaped as in a URL."""
    try:
        with replacing(path) as part, zipfile.ZipFile(part, "w") as archive:
            for name, array in arrays.items():
                if array.dtype.hasobject or array.dtype.type.__module__ != "numpy":  # which .npy can't hold
                    array = array.astype(str if array.dtype.hasobject else np.float32)
                with archive.open(f"{quote(name, safe='')}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    except OSError as cause:
        raise error(OSError, f"can't write {path}: {cause.strerror or cause}") from None
