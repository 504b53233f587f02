"""What all ops need: NumPy in a form that traces, and Keras's rules for dtypes."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from keras.src.backend import config
from keras.src.backend.common import KerasVariable, dtypes, standardize_dtype

from assay.errors import error
from assay.lowering.formulas import widened as widened
from assay.tracing.arrays import TracedArray, current_trace, numpy_proxy
from keras_assay.tensor import Tensor, unwrapped

np: Any = numpy_proxy

_NARROWED = {numpy.dtype(wide): numpy.dtype(narrow) for wide, narrow in dtypes.BIT64_TO_BIT32_DTYPE.items()}


def dtype_of(dtype: Any) -> numpy.dtype[Any]:
    """NumPy's dtype for one of Keras's. None is `floatx`."""
    return _numpy_dtype(config.floatx() if dtype is None else dtype)


def narrowed(dtype: numpy.dtype[Any]) -> numpy.dtype[Any]:
    """Keras holds data in 32 bits, unless a cast asks for more."""
    return _NARROWED.get(dtype, dtype)


def array(x: Any, dtype: Any = None) -> Any:
    """Whatever Keras passes for a tensor, as a real or traced array. It may be shared, so never change it."""
    if isinstance(x, KerasVariable):
        x = x.value
    if type(x) is Tensor:
        x = x.array if type(x.array) is numpy.ndarray and current_trace() is None else np.asarray(x.array)
        return x if dtype is None else _as_type(x, dtype_of(dtype))
    wanted = None if dtype is None else dtype_of(dtype)
    if type(x) is TracedArray or isinstance(x, numpy.ndarray | numpy.generic):
        x = np.asarray(x if type(x) is TracedArray else numpy.asarray(x))
    elif isinstance(x, int | float | complex | list | tuple | range):
        x = unwrapped(x)
        wanted = _promoted_type(_leaves(x)) if wanted is None else wanted
        # By way of NumPy's own choice, so that a number that does not fit wraps round, as in a cast.
        x = np.asarray(x)
    elif x is None:
        raise error(ValueError, "None is not a tensor. A loss or a metric gets it if the data has no targets")
    else:  # another library's array
        x = np.asarray(numpy.asarray(x))
    return _as_type(x, narrowed(x.dtype) if wanted is None else wanted)


def is_number(x: Any) -> bool:
    """Whether it is a Python number, which takes the dtype of the tensors that it meets."""
    return isinstance(x, int | float | complex) and not isinstance(x, numpy.generic)


def promoted(*operands: Any, to_float: bool = False) -> list[Any]:
    """Arrays of the one dtype that Keras gives the operands together."""
    given = [x if is_number(x) else array(x) for x in operands]
    dtype = _promoted_type(given, to_float)
    return [_as_type(np.asarray(x) if is_number(x) else x, dtype) for x in given]


def floating(x: Any) -> Any:
    """An array, with integers and bools as floats."""
    return promoted(x, to_float=True)[0]


def _as_type(x: Any, dtype: numpy.dtype[Any]) -> Any:
    return x if x.dtype == dtype else x.astype(dtype)


def _leaves(x: Any) -> list[Any]:
    return [leaf for item in x for leaf in _leaves(item)] if isinstance(x, list | tuple | range) else [x]


def _promoted_type(items: list[Any], to_float: bool = False) -> numpy.dtype[Any]:
    kinds = dict.fromkeys(x.dtype if hasattr(x, "dtype") else x.__class__ for x in items)
    return _result_type(tuple(kinds), to_float, config.floatx(), config.x64_mode())


@functools.cache
def _result_type(kinds: tuple[Any, ...], to_float: bool, *settings: str) -> numpy.dtype[Any]:
    dtype = dtypes.result_type(*(kind.name if isinstance(kind, numpy.dtype) else kind for kind in kinds))
    return dtype_of(dtypes.promote_to_float_dtype(dtype) if to_float else dtype)


@functools.lru_cache(typed=True)
def _numpy_dtype(dtype: Any) -> numpy.dtype[Any]:
    name = standardize_dtype(dtype)
    return numpy.dtype(object if name == "string" else name)
