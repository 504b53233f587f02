"""What NumPy means: one trace, its arrays and Python scalars, and NumPy's functions on them.

The caller runs a copy of the user's function whose globals hand out stand-ins:

    with Trace() as trace:
        x, rate = trace.array(example, symbolic_axes=[0]), trace.scalar(0.5)   # inputs 0 and 1
        leaves = [copy_of_function(x, rate)]
        recipe = trace.finish(leaves)
    call = compile_graph(recipe.graph, recipe.signature).call
    lines, results = recipe.source(["x", "rate"], call="call", miss="return MISS")

`isinstance` sees a traced value as what it stands for (an `ndarray`, a NumPy scalar, a `float`, an `int`),
so that libraries take their usual branches. Ask `is_traced` first, or look at `type(value)`.

- `stand_in(value)`: the tracing form of the modules numpy, numpy.linalg, numpy.fft, scipy, scipy.special
  and math, and of a function of theirs; any other value comes back itself. `numpy_proxy` is
  `stand_in(numpy)`, and `original` undoes it. Stand-ins hold no state, and outside a trace they are the
  real thing. `numpy_proxy.random` is the current trace's `random`.
- `BUILTINS`: stand-ins to lay over the builtins of the copied function. `print` is not among them:
  formatting a traced array is untraceable, and formatting a traced Python scalar guards its value.
- `concrete(value)`: a traced Python scalar's example, with a guard on that value. Tuples, lists, dicts
  and slices are searched, a traced array is untraceable, and anything else comes back itself.
- `@traceable`: lets a traced function call one of Assay's own functions or callable objects.
- `constant(array)`, `is_constant(array)`: data that may be folded. See `Trace.constant`.
"""

from assay.tracing.arrays.builtin_forms import BUILTINS
from assay.tracing.arrays.constants import constant, is_constant
from assay.tracing.arrays.recipe import Recipe
from assay.tracing.arrays.stand_ins import numpy_proxy, stand_in
from assay.tracing.arrays.state import (
    NODE_LIMIT,
    Overlap,
    Untraceable,
    current_trace,
    is_traced,
    original,
    user_location,
)
from assay.tracing.arrays.trace import Trace
from assay.tracing.arrays.traceable import is_traceable, traceable
from assay.tracing.arrays.traced_array import TracedArray
from assay.tracing.arrays.traced_scalar import TracedScalar, concrete

__all__ = [
    "BUILTINS",
    "NODE_LIMIT",
    "Overlap",
    "Recipe",
    "Trace",
    "TracedArray",
    "TracedScalar",
    "Untraceable",
    "concrete",
    "constant",
    "current_trace",
    "is_constant",
    "is_traceable",
    "is_traced",
    "numpy_proxy",
    "original",
    "stand_in",
    "traceable",
    "user_location",
]
