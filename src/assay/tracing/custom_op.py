"""`custom_op`: a function of a native library, as a step of compiled programs.

Like those of `transforms`, the functions made here are traced into as the user's are, so that `jit` guards
what `result` and `gradient` read.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from assay.errors import error
from assay.tracing.arrays.native_call import NativeCaller, as_arrays
from assay.tracing.control.custom import call_with_gradient

if TYPE_CHECKING:
    from assay.native import Library


def custom_op(
    library: Library,
    symbol: str,
    *,
    result: Any,
    gradient: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """A function of arrays that calls `int symbol(void **buffers, const int64_t *sizes, void *stream)`.

    `buffers` are the inputs and then the results, in C order, and `sizes` are all their shapes in a row. A
    status other than 0 raises. `result` is `(shape, dtype)`, or anything with those attributes, or a list
    of them, or a function of the inputs that gives one of these. `gradient(result_gradient, *inputs)` gives
    a gradient for each input. `reference(*inputs)` is the op in NumPy, against which `jit` checks it.
    """
    from assay.native import Library

    if not isinstance(library, Library):
        problem = f"library must be what assay.native.build returns, not a {type(library).__name__}"
        raise error(TypeError, f"custom_op: {problem}")
    for name, function in (("gradient", gradient), ("reference", reference)):
        if function is not None and not callable(function):
            raise error(TypeError, f"custom_op: {name} must be a function, not a {type(function).__name__}")
    call = NativeCaller(library, symbol, reference)
    describe = result if callable(result) else call.fixed(result)

    def plain(*inputs: Any) -> Any:
        arrays = as_arrays(inputs)
        return call(describe(*arrays), arrays)

    def with_backward(*arrays: Any) -> Any:
        assert gradient is not None
        results = plain(*arrays)
        return results, lambda *given: gradient(given if isinstance(results, tuple) else given[0], *arrays)

    def differentiable(*inputs: Any) -> Any:
        return call_with_gradient(with_backward, as_arrays(inputs), {})

    op = plain if gradient is None else differentiable
    op.__name__ = op.__qualname__ = symbol
    return op
