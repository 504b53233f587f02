"""A Python call with traced arguments, packaged as the function of a `HostCall`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from assay.ir.graph import Array, TensorType, Value
from assay.ir.size import Dim
from assay.ops import HostCall
from assay.tracing.arrays.examples import NOTHING
from assay.tracing.arrays.operands import as_array
from assay.tracing.arrays.state import active, is_traced, located, original, refuse, user_location
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_scalar import TracedScalar, settled

_UNCHANGING = (
    int,
    float,
    complex,
    str,
    bytes,
    range,
    type,
    np.number,
    np.bool_,
    np.dtype,
    np.ufunc,
    type(np._NoValue),
)  # type: ignore[attr-defined]


class _Hole(NamedTuple):
    position: int
    form: str  # "array", "scalar" or "python"


def title_of(function: Any) -> str:
    """A function's name as the user knows it."""
    name = getattr(function, "__name__", repr(function))
    if owner := getattr(function, "__objclass__", None):
        return f"numpy.{owner.__name__}.{name}"
    if isinstance(function, np.ufunc):
        return f"numpy.{name}" if hasattr(np._core.umath, name) else f"scipy.special.{name}"  # type: ignore[attr-defined]
    parts = (getattr(function, "__module__", None) or "numpy").split(".")
    return ".".join([*(part for part in parts if not part.startswith("_")), name])


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    kind = type(tree)
    if isinstance(tree, list):
        return [map_leaves(function, item) for item in tree]
    if isinstance(tree, tuple) and kind is not _Hole:
        return getattr(kind, "_make", tuple)(map_leaves(function, item) for item in tree)
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    if kind is slice:
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def leaves_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


class Replay:
    """What runs in each call. It holds nothing of the trace, which can then be freed."""

    def __init__(
        self, function: Callable[..., Any], arguments: Any, updated: Sequence[int], title: str
    ) -> None:
        self.function = function
        self.arguments = arguments
        self.updated = updated
        self.location = user_location()
        self.__name__ = title

    def run(self, arrays: Sequence[Array]) -> tuple[Any, list[Array]]:
        """The function's result, and the arrays that it has updated."""
        arrays = [x.copy(order="K") if position in self.updated else x for position, x in enumerate(arrays)]

        def fill(leaf: Any) -> Any:
            if type(leaf) is not _Hole:
                return leaf
            array = arrays[leaf.position]
            return array if leaf.form == "array" else array[()] if leaf.form == "scalar" else array.item()

        args, kwargs = map_leaves(fill, self.arguments)
        try:
            with np.errstate(all="ignore"):
                return self.function(*args, **kwargs), [arrays[position] for position in self.updated]
        except (ArithmeticError, IndexError, TypeError, ValueError) as cause:
            raise located(cause, self.location) from None

    def __call__(self, *arrays: Array) -> list[Array]:
        result, updated = self.run(arrays)
        results = [np.asarray(x) for x in fresh_results(result, updated)]
        # The inputs are valid only during the call.
        return [x.copy() if any(np.may_share_memory(x, y) for y in arrays) else x for x in results] + updated


def fresh_results(result: Any, updated: Sequence[Array]) -> list[Any]:
    return [x for x in leaves_of(result) if x is not None and not any(x is y for y in updated)]


class HostFunction:
    """Its results are the arrays that the function returns, then the new contents of `updated`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        title: str | None = None,
        updated: Sequence[TracedArray] = (),
    ) -> None:
        self.title = title or title_of(function)
        self.inputs: list[Value] = []
        self.arrays: list[TracedArray] = []
        self._holes: dict[int, _Hole] = {}
        arguments = map_leaves(self._hole, (tuple(args), dict(kwargs)))
        self.replay = Replay(function, arguments, [self._holes[id(x)].position for x in updated], self.title)

    def _hole(self, leaf: Any) -> Any:
        leaf = settled(leaf)
        if not is_traced(leaf) and not isinstance(leaf, np.ndarray):
            leaf = original(leaf)
            if not (leaf is None or leaf is ... or issubclass(type(leaf), _UNCHANGING)):
                refuse(f"it passes a {leaf.__class__.__name__} to {self.title}")
            return leaf
        array = as_array(leaf)
        if id(array) not in self._holes:
            form = "python" if type(leaf) is TracedScalar else "scalar" if array.is_scalar else "array"
            self._holes[id(array)] = _Hole(len(self.inputs), form)
            self.inputs.append(array.read())
            self.arrays.append(array)
        return self._holes[id(array)]

    @property
    def is_constant(self) -> bool:
        return all(active().values.dependence(value) == NOTHING for value in self.inputs)

    def add_node(
        self,
        results: Sequence[TensorType],
        reason: str,
        new_sizes: Sequence[Dim] = (),
        *,
        effect: bool = True,
    ) -> tuple[Value, ...]:
        """Raising is an effect: an index that is out of range must raise even if the result is not used."""
        op = HostCall(self.replay, self.title, tuple(results), tuple(map(repr, new_sizes)), effect, reason)
        return active().add_node(op, *self.inputs)

    def add_pure(
        self,
        results: Sequence[TensorType],
        reason: str,
        new_sizes: Sequence[Dim] = (),
        *,
        may_raise: bool = True,
    ) -> tuple[Value, ...]:
        """Like `add_node`, but a call on nothing but constants is made at once."""
        trace = active()
        if self.is_constant and all(isinstance(dim, int) for result in results for dim in result.shape):
            return tuple(map(trace.data, self.replay(*trace.values.evaluate(self.inputs))))
        return self.add_node(results, reason, new_sizes, effect=may_raise)
