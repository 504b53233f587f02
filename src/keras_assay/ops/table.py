"""The namespaces in which Keras finds a back end's ops, and the way from its tensors to arrays and back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from assay.errors import error
from assay.lowering.tables import import_families
from assay.tracing.arrays import Untraceable, user_location
from keras_assay.tensor import wrapped
from keras_assay.tracing import keras_trace

Function = TypeVar("Function", bound=Callable[..., Any])

# Keras makes these of other ops, unless the back end has them.
_COMPOSED = """
    allclose angle argpartition array_split blackman cbrt copysign corrcoef correlate cov deg2rad diagflat
    dsplit dstack empty_like exp2 fabs fliplr flipud float_power fmax fmin fmod geomspace
    hamming hanning histogram hsplit hypot layer_normalization lgamma nanargmax nanargmin nancumprod nancumsum
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar rad2deg
    rms_normalization vsplit
""".split()  # noqa: SIM905


class Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        """Keras fetches some ops as it is imported, so a missing one fails only when it is called."""
        if name.startswith("_") or name in _COMPOSED:
            raise AttributeError(name)

        def missing(*args: Any, **kwargs: Any) -> Any:
            where = user_location() if keras_trace() else None
            raise error(NotImplementedError, f"the Assay back end has no op {self._name}.{name}", where)

        return missing


CORE, NUMPY, NN, MATH, LINALG, IMAGE, RANDOM, RNN = map(
    Namespace, ("core", "numpy", "nn", "math", "linalg", "image", "random", "rnn")
)


def provides(namespace: Namespace, *names: str, calls_back: bool = False) -> Callable[[Function], Function]:
    """Offers a function to Keras, by default under its own name less a final underscore.

    It gets Keras's arguments as they are, and the arrays in its result become tensors. Other ops call the
    plain function. An op that `calls_back` into Keras's code is not named in the messages about that code.
    """

    def register(function: Function) -> Function:
        for name in names or (function.__name__.removesuffix("_"),):
            assert name not in vars(namespace), f"{name} is provided twice"
            setattr(namespace, name, _on_tensors(function, None if calls_back else name))
        return function

    return register


def all_ops() -> Namespace:
    """What Keras calls `backend.ops`. Importing the modules beside this one fills it."""
    import_families(__package__)
    ops = Namespace("core")
    vars(ops).update(vars(CORE), core=CORE, numpy=NUMPY, nn=NN, math=MATH, linalg=LINALG, image=IMAGE)
    return ops


def _on_tensors(function: Callable[..., Any], name: str | None) -> Callable[..., Any]:
    @functools.wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        trace = keras_trace()
        if trace is None:
            with np.errstate(all="ignore"):  # compiled code gives no such warnings, nor does another back end
                return wrapped(function(*args, **kwargs))
        if name is None or trace.op:
            return wrapped(function(*args, **kwargs))
        trace.op, before = name, trace.failure
        try:
            return wrapped(function(*args, **kwargs))
        except Untraceable as refusal:
            if before is None:
                trace.failure = Untraceable(f"in the op {name}, {refusal.reason}", refusal.location)
            raise
        finally:
            trace.op = None

    return op
