"""One run of a function on traced values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, Self

from assay.ir.graph import Array
from assay.tracing.arrays.recipe import Recipe
from assay.tracing.arrays.state import Untraceable, refuse, running
from assay.tracing.arrays.traced_array import TracedArray


class Trace:
    """Use it as a context manager, round the making of inputs, the function's run and `finish`.

    Tracing changes no real array. Leaving the block raises `failure`, if there is one, in place of whatever
    else happened; after it, a traced value raises an error when it is used.

    Each call of `array` or `scalar`, before or during the run, adds one *input*, numbered from 0 as in
    `examples`. The recipe checks all that it needs of its inputs (type, dtype, shape, strides, overlap,
    identity, guarded values), so it may be offered any objects.
    """

    def __init__(self, capture: Callable[[Array], TracedArray] | None = None, random: Any = None) -> None:
        """`capture(array)` is called when an op meets a real array that is no constant and no input yet.

        It returns `trace.array(array)` if it can fetch that array anew for each call, or else calls
        `trace.refuse`. `random` is what the stand-in for NumPy gives for `numpy.random`. Either may be set
        later; while it is None, its use is untraceable.
        """
        self.capture = capture
        self.random = random
        self.examples: list[Any] = []
        self.failure: Untraceable | None = None

    def __enter__(self) -> Self:
        self._outer, running.trace = running.trace, self
        return self

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        running.trace = self._outer
        if self.failure and raised is not self.failure and not isinstance(raised, KeyboardInterrupt):
            raise self.failure

    def refuse(self, reason: str, *, lasting: bool = True) -> NoReturn:
        """Raise `Untraceable` at the user's current line, and remember it in `failure`."""
        refuse(reason, lasting=lasting)

    def array(
        self, example: Array, symbolic_axes: Collection[int] = (), symbolic_strides: bool = False
    ) -> TracedArray:
        """An input that is an array. The same object again gives the same traced array.

        The sizes of `symbolic_axes` may differ in later calls. An array that is dense in some order of its
        axes fits later arrays that are dense in that order. Other strides are constants unless
        `symbolic_strides` is set or an axis is symbolic. Subclasses and unaligned arrays, dtypes that graphs
        can't hold, and writing to an input that overlaps itself or another input are untraceable.
        """
        raise NotImplementedError

    def scalar(self, example: Any) -> Any:
        """An input that is a run-time scalar: a NumPy scalar, or exactly a Python `float` or `int`."""
        raise NotImplementedError

    def constant(self, array: Array) -> TracedArray:
        """Frozen data, for which `is_constant` holds. It is no input: the caller guards its identity."""
        raise NotImplementedError

    def host_call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        title: str,
        reason: str,
        shape: Sequence[Any],
        dtype: Any,
        scalar: bool = False,
        effect: bool = False,
    ) -> TracedArray:
        """The new C-ordered array (or NumPy `scalar`) that `function(*args, **kwargs)` gives in each call.

        Traced values in the arguments reach it as real ones, and `shape` may hold traced ints. A function
        with an `effect`, such as a random draw, runs exactly once a call, in order, and never while tracing.
        """
        raise NotImplementedError

    def finish(self, leaves: Sequence[Any]) -> Recipe:
        """End the trace with the function's flattened results. Raises `failure` if there is one.

        A real array among the leaves goes through `capture`. Any other leaf that is not traced is returned
        by every call as the same object (`original` of it, if it is a stand-in).
        """
        raise NotImplementedError
