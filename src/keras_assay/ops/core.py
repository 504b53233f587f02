"""Conversions, indexing and gradients."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy
from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import standardize_argnums

from assay.errors import error
from assay.tracing.arrays import current_trace
from assay.tracing.control import gradients
from keras_assay.gradients import differentiate
from keras_assay.ops.common import array, dtype_of
from keras_assay.ops.float8 import Float8
from keras_assay.ops.table import CORE, provides
from keras_assay.tensor import Tensor, unwrapped


@provides(CORE)
def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Any:
    if sparse or ragged:
        raise error(ValueError, f"the Assay back end has no {'sparse' if sparse else 'ragged'} tensors")
    if type(x) is Tensor and (dtype is None or x.dtype == dtype):
        return x  # with its mask
    if type(x) is Float8:
        if dtype is None:
            return x
        x = x.values
    if dtype is not None and current_trace() is not None and dtype_of(dtype).name.startswith("float8"):
        return Float8(array(x), dtype_of(dtype))
    result = array(x, dtype)
    is_users = type(result) is numpy.ndarray and not isinstance(x, Tensor | KerasVariable)
    return result.copy() if is_users else result


@provides(CORE)
def cast(x: Any, dtype: Any) -> Any:
    return convert_to_tensor(x, dtype)


def convert_to_numpy(x: Any) -> Any:
    return x.numpy() if isinstance(x, Tensor | KerasVariable) else numpy.array(x)


def is_tensor(x: Any) -> bool:
    return type(x) is Tensor


def shape(x: Any) -> tuple[Any, ...]:
    return tuple(x.shape) if hasattr(x, "shape") else array(x).shape


vars(CORE).update(convert_to_numpy=convert_to_numpy, is_tensor=is_tensor, shape=shape)


@provides(CORE)
def get_item(x: Any, key: Any) -> Any:
    return array(x)[unwrapped(key)]


@provides(CORE)
def stop_gradient(variable: Any) -> Any:
    return tree.map_structure(lambda x: gradients.stop_gradient(array(x)), variable)


@provides(CORE)
def grad(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    return lambda *args, **kwargs: _gradient(f, argnums, args, kwargs)


def _gradient(f: Callable[..., Any], argnums: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    positions = standardize_argnums(argnums, len(args))
    chosen = tuple(args[position] for position in positions)

    def loss(tensors: list[Any]) -> tuple[Any, None]:
        given = dict(zip(positions, tree.pack_sequence_as(chosen, tensors), strict=True))
        return f(*(given.get(position, x) for position, x in enumerate(args)), **kwargs), None

    found = tree.pack_sequence_as(chosen, differentiate(loss, tree.flatten(chosen))[1])
    return found[0] if isinstance(argnums, int) else found


@contextlib.contextmanager
def device_scope(device_name: str) -> Iterator[None]:
    if str(device_name).lower().partition(":")[0] != "cpu":
        raise error(ValueError, f"the Assay back end runs Keras on the CPU only, not on {device_name!r}")
    yield
