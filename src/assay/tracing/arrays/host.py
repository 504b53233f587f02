"""A function without a lowering, as a host call whose result types hold in every later call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from assay.ir.graph import Array, TensorType
from assay.ir.size import Dim, Shape, Symbol
from assay.tracing.arrays.arguments import as_axes
from assay.tracing.arrays.examples import DATA
from assay.tracing.arrays.host_function import HostFunction, fresh_results, leaves_of, map_leaves, title_of
from assay.tracing.arrays.host_table import CONSTANT_ONLY, DTYPE_ONLY, Traits, traits_of
from assay.tracing.arrays.layout import is_plain
from assay.tracing.arrays.operands import as_array, element_type, frozen
from assay.tracing.arrays.shapes import unknown_aliasing
from assay.tracing.arrays.sizes import FOUND, mentions
from assay.tracing.arrays.state import active, is_traced, original, refuse
from assay.tracing.arrays.storage import dense_order
from assay.tracing.arrays.traced_array import TracedArray, new_array
from assay.tracing.arrays.traced_scalar import TracedScalar, concrete


def call_on_host(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
    title = title_of(function)
    if title in DTYPE_ONLY:
        return function(*map(_sample, args), **{name: _sample(item) for name, item in kwargs.items()})
    if title in CONSTANT_ONLY:
        return function(*map_leaves(_looked_at, tuple(args)), **map_leaves(_looked_at, dict(kwargs)))
    traits = traits_of(title)
    if traits is None:
        refuse(f"it calls {title}, which can't be traced")
    if getattr(function, "__objclass__", None) is np.ufunc:
        ufunc, *args = args
        if all("O" in loop for loop in ufunc.types):
            refuse("it calls a ufunc that runs Python code")
        is_call = function.__name__ == "__call__"
        function = ufunc if is_call else getattr(ufunc, function.__name__)
        title = title_of(ufunc) + ("" if is_call else f".{function.__name__}")
        kwargs = {"out": tuple(args[ufunc.nin :]), **kwargs} if is_call and len(args) > ufunc.nin else kwargs
        args = args[: ufunc.nin] if is_call else args
    named = _named(function, args, kwargs)
    targets = [
        x for x in leaves_of([named.get("out"), args[:1] if traits.updates else None]) if x is not None
    ]
    can_update = all(isinstance(x, np.ndarray) for x in targets) and (args or not traits.updates)
    if not can_update or _changes_traits(named):
        refuse(f"it calls {title} with arguments that can't be traced")
    if getattr(function, "__objclass__", None) is np.ndarray:
        function = functools.partial(_call_method, function.__name__)
    return _Call(function, title, traits, [as_array(x) for x in targets]).trace(args, kwargs, named, reason)


def _looked_at(value: Any) -> Any:
    """The real value, for a function whose result has no gradient to lose."""
    return value.pin(is_harmless=True) if type(value) in (TracedArray, TracedScalar) else concrete(value)


def _changes_traits(named: dict[str, Any]) -> bool:
    """Whether an argument makes a function update its input, or makes its result hang on layout or data."""
    updates = named.get("overwrite_input") or not named.get("copy", True)
    return bool(
        updates or named.get("order") in ("A", "K") or isinstance(named.get("bins"), str) or "like" in named
    )


def _call_method(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _sample(value: Any) -> Any:
    """A real value of the same type and dtype."""
    if type(value) is TracedArray:
        return np.zeros((1,) * value.ndim, value.dtype)[() if value.is_scalar else ...]
    if isinstance(value, list | tuple):
        return map_leaves(_sample, value)
    return value.__class__() if type(value) is TracedScalar else original(value)


def _named(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by name. Without a signature, one that is positional might be `out`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = None  # type: ignore[assignment]
    if parameters is None:
        if any(isinstance(x, np.ndarray) for x in args[getattr(function, "nin", 2) :]):
            refuse(f"it passes an array to {title_of(function)} in a place that might be `out`")
        return dict(kwargs)
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _folded(result: Any, host: HostFunction) -> Any:
    if not isinstance(result, np.ndarray | np.generic) or (
        isinstance(result, np.generic) and not host.inputs
    ):
        return result
    array = frozen(np.asarray(result), isinstance(result, np.generic))
    array.storage.is_sure = array.ndim < 2 or all(map(is_plain, host.arrays))  # as the function saw them
    return array


class _Call:
    def __init__(
        self, function: Callable[..., Any], title: str, traits: Traits, updated: list[TracedArray]
    ) -> None:
        self.function = function
        self.title = title
        self.traits = traits
        self.sizing = traits.sizing
        self.updated = updated
        self.new_sizes: list[Dim] = []

    def trace(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], named: dict[str, Any], reason: str
    ) -> Any:
        trace, count = active(), self.traits.data_arguments
        for target in self.updated:
            target.require_writable()
        args = [*args[:count], *map_leaves(self._steering, list(args[count:]))]
        kwargs = {name: x if name == "where" else map_leaves(self._steering, x) for name, x in kwargs.items()}
        host = HostFunction(self.function, args, kwargs, self.title, self.updated)
        inputs, (result, after) = self._run(host)
        examples = fresh_results(result, after)
        if host.is_constant:  # such as `np.eye(3)` or `np.tril(np.ones((4, 4)))`: no call is needed
            made = [_folded(x, host) for x in examples]
            contents = [frozen(x).read() for x in after]
        else:
            for example in examples:
                if type(example) is not np.ndarray and not isinstance(example, np.generic):
                    refuse(f"{self.title} turns array data into a Python {type(example).__name__}")
            types = [
                TensorType(element_type(x.dtype), self._dims(x.shape, host, args, named)) for x in examples
            ]
            types += [TensorType(x.element, x.dims) for x in self.updated]
            values = host.add_node(types, reason, self.new_sizes)
            for value, example in zip(values, [*examples, *after], strict=True):
                trace.values.remember(value, np.asarray(example))
            made = [
                new_array(value, dense_order(np.asarray(x)), False, is_scalar=isinstance(x, np.generic))
                for value, x in zip(values, examples, strict=False)
            ]
            contents = list(values[len(examples) :])
        for target, content in zip(self.updated, contents, strict=True):
            target.write(trace.reshape(content, target.dims))
        for array, example in zip(made, examples, strict=True):
            if type(array) is TracedArray and not array.is_scalar:
                self._note_aliasing(array, example, host, inputs)
        results, targets = iter(made), {id(x): target for x, target in zip(after, self.updated, strict=True)}
        return map_leaves(
            lambda x: None if x is None else targets[id(x)] if id(x) in targets else next(results), result
        )

    def _steering(self, leaf: Any) -> Any:
        """An argument that may decide a result's shape."""
        if type(leaf) is not TracedArray and not isinstance(leaf, np.ndarray):
            return leaf.pin() if is_traced(leaf) else leaf
        array, trace = as_array(leaf), active()
        if (array.element.kind in "fc" and self.traits.data_arguments) or any(
            array is x for x in self.updated
        ):
            return array
        if self.traits.resized and array.dims and trace.values.dependence(array.read()) == DATA:
            self.sizing = "data"
            return array
        array.pin(f"an axis, a count or a shape for {self.title}")
        return array

    def _run(self, host: HostFunction) -> tuple[list[Array], tuple[Any, list[Array]]]:
        values = active().values
        try:
            inputs = values.evaluate(host.inputs)
            if host.is_constant:
                inputs = [np.asarray(x, order="C") for x in inputs]
            return inputs, host.replay.run(inputs)
        except Exception as cause:
            if values.has_made_up or "read-only" in str(cause):
                refuse(f"{self.title} could not be tried out while tracing: {cause}", lasting=False)
            raise

    def _dims(
        self, shape: tuple[int, ...], host: HostFunction, args: Sequence[Any], named: dict[str, Any]
    ) -> Shape:
        trace = active()
        sizes = trace.sizes
        given = sizes.resolve_all(dim for x in host.arrays for dim in x.dims)
        if self.sizing != "data" and all(isinstance(dim, int) for dim in given):
            return shape
        if (dims := self._symbolic_dims(host, args, named)) is not None and len(dims) == len(shape):
            return dims
        if self.sizing != "data" and not any(mentions(dim, FOUND) for dim in given):
            for dim in given:
                sizes.pin(dim)
            return shape
        if self.title.endswith(("cov", "corrcoef", "squeeze")):
            refuse(f"the rank of the result of {self.title} depends on the data")
        dims = tuple(sizes.new(FOUND, size) for size in shape)
        for dim, size in zip(dims, shape, strict=True):
            trace.values.found(Symbol(repr(dim)), size)
        self.new_sizes += dims
        return dims

    def _symbolic_dims(self, host: HostFunction, args: Sequence[Any], named: dict[str, Any]) -> Shape | None:
        if not args or type(first := args[0]) is not TracedArray or len(named) < len(args):
            return None
        if any(isinstance(x, list | tuple | range) for x in args[: self.traits.data_arguments]):
            return None
        if any(x.dims not in ((), first.dims) for x in host.arrays):
            return None
        if self.sizing == "same":
            return first.dims
        if self.sizing != "reduced" or any(isinstance(x, list) for x in named.values()):
            return None
        axis = concrete(named.get("axis"))
        axes = range(first.ndim) if axis is None else as_axes(axis, first.ndim)
        dims = (
            1 if a in axes else dim
            for a, dim in enumerate(first.dims)
            if a not in axes or named.get("keepdims")
        )
        return tuple(dims)

    def _note_aliasing(
        self, array: TracedArray, example: Array, host: HostFunction, inputs: list[Array]
    ) -> None:
        for source, given in zip(host.arrays, inputs, strict=True):
            if not source.is_scalar and (self.traits.may_view or np.may_share_memory(example, given)):
                array.storage.is_sure = False
                array.storage.may_be(source.storage, unknown_aliasing(self.title))
