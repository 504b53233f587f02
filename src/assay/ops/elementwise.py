"""Ops on each element alone. Nothing is promoted or broadcast here, except that an operand may be 0-d."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from assay.ir.dtypes import BOOL, DType
from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.layouts import SUM, Way
from assay.ops.creation import constant_of
from assay.ops.derivatives import DERIVATIVES, Term
from assay.ops.movement import behind_views
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Batching, Gradients
    from assay.ops.sharding import Sharding


@dataclass(frozen=True)
class Function:
    arity: int
    kinds: str  # the dtype kinds that it takes
    reference: Callable[..., Any]
    cost: int  # roughly, vector instructions; fusion weighs recomputing against storing by it
    gives_bool: bool = False
    is_elementary: bool = False  # within 2 ULP for floats, where the others are correctly rounded


def _numpy(names: str, kinds: str, cost: int, **traits: bool) -> dict[str, Function]:
    ufuncs = {name: getattr(np, name) for name in names.split()}
    return {name: Function(ufunc.nin, kinds, ufunc, cost, **traits) for name, ufunc in ufuncs.items()}


def _special(name: str, cost: int) -> dict[str, Function]:
    def reference(x: Array) -> Any:
        function = getattr(importlib.import_module("scipy.special"), name)
        return function(x.astype(np.float64)).astype(x.dtype)

    return {name: Function(1, "f", reference, cost, is_elementary=True)}


def _power(x: Array, y: Array) -> Any:
    # NumPy takes a square root for a scalar exponent of 0.5, which differs at -0.0 and -inf.
    # It refuses negative integer exponents; a front end that does too must add a `Require`.
    shape = np.broadcast_shapes(x.shape, y.shape)
    exponent = np.array(np.broadcast_to(np.maximum(y, 0) if y.dtype.kind == "i" else y, shape), ndmin=1)
    return np.power(x, exponent).reshape(shape)


def _guarded(function: np.ufunc, vanishes: Callable[[Array], Any], cost: int) -> dict[str, Function]:
    """As in gradients: 0 times anything is 0, and dividing by infinity is multiplying by 0."""

    def reference(x: Array, y: Array) -> Any:
        result = np.asarray(function(x, y))
        np.copyto(result, result.dtype.type(0), where=(x == 0) | vanishes(y))
        return result

    return {f"guarded_{function.__name__}": Function(2, "f", reference, cost)}


# Each function means what the NumPy or SciPy function of its name does.
FUNCTIONS: dict[str, Function] = {
    **_numpy("add multiply maximum minimum", "biufc", 1),
    **_numpy("subtract negative", "iufc", 1),
    **_numpy("absolute sign", "iuf", 1),
    **_numpy("divide sqrt", "fc", 6),
    **_numpy("floor_divide remainder fmod", "iuf", 30),
    **_numpy("gcd lcm", "iu", 100),
    **_numpy("bitwise_and bitwise_or bitwise_xor invert", "biu", 1),
    **_numpy("left_shift right_shift", "iu", 2),
    **_numpy("equal not_equal less less_equal greater greater_equal", "biufc", 1, gives_bool=True),
    **_numpy("isnan isinf isfinite", "fc", 1, gives_bool=True),
    **_numpy("signbit", "f", 1, gives_bool=True),
    **_numpy("floor ceil trunc rint copysign", "f", 1),
    **_numpy("fmax fmin heaviside nextafter", "f", 4),
    **_numpy("exp exp2 expm1 log log2 log10 log1p", "fc", 18, is_elementary=True),
    **_numpy("sin cos tan arcsin arccos arctan", "fc", 25, is_elementary=True),
    **_numpy("sinh cosh tanh arcsinh arccosh arctanh", "fc", 30, is_elementary=True),
    **_numpy("cbrt hypot arctan2 logaddexp logaddexp2", "f", 40, is_elementary=True),
    **_special("erf", 25),
    **_special("erfc", 40),
    **_special("expit", 25),
    "power": Function(2, "iufc", _power, 50, is_elementary=True),  # an integer to a negative power is 1
    "where": Function(3, "biufc", np.where, 1),
    "multiply_add": Function(3, "f", lambda a, b, c: a * b + c, 1),  # rounds once or twice
    **_guarded(np.multiply, lambda y: y == 0, 4),
    **_guarded(np.divide, np.isinf, 10),
}


def is_ordinary_number(x: Value) -> bool:
    """Whether all elements are one constant that is finite and not 0."""
    data = constant_of(behind_views(x))
    return data is not None and data.size == 1 and 0 < abs(data.item()) < math.inf


@dataclass(frozen=True)
class Elementwise(Op):
    name = "elementwise"
    function: str

    @property
    def label(self) -> str:
        return self.function

    def infer(self, *inputs: TensorType) -> TensorType:
        self.require(self.function in FUNCTIONS, "is not an elementwise function", *inputs)
        function = FUNCTIONS[self.function]
        self.require(len(inputs) == function.arity, "wrong number of operands", *inputs)
        operands = inputs
        if self.function == "where":
            self.require(inputs[0].dtype is BOOL, "the condition must be bool", *inputs)
            operands = inputs[1:]
        dtype = operands[0].dtype
        self.require(all(x.dtype is dtype for x in operands), "operands must have one dtype", *inputs)
        self.require(dtype.kind in function.kinds, "is not defined for this dtype", *inputs)
        shapes = {x.shape for x in inputs if x.shape}
        self.require(len(shapes) <= 1, "operands must have one shape, or be 0-d", *inputs)
        return TensorType(BOOL if function.gives_bool else dtype, shapes.pop() if shapes else ())

    def reference(self, *inputs: Array) -> Any:
        function = FUNCTIONS[self.function]
        result = np.asarray(function.reference(*inputs))
        # ml_dtypes answers in float32 for the functions that it has no bfloat16 loop for.
        return result if function.gives_bool else result.astype(inputs[-1].dtype, copy=False)

    def passes_gradient(self, active: Sequence[bool]) -> bool:
        formulas = DERIVATIVES.get(self.function, ())
        return any(flag and formula for flag, formula in zip(active, formulas, strict=False))

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        terms = [Term(b, x) for x in (g, b.result, *b.inputs)]
        found: list[Value | None] = []
        for x, wanted, formula in zip(b.inputs, b.wanted, DERIVATIVES[self.function], strict=True):
            part = formula(*terms).value if wanted and formula else None
            found.append(part if part is None or x.shape else b.reduce("sum", part))
        return found

    def batched(self, b: Batching) -> Value:
        return b.add(self, *b.aligned())

    def ways(self, s: Sharding) -> Iterator[Way]:
        yield from s.along()
        if self.function in ("add", "subtract", "negative") and len({x.shape for x in s.node.inputs}) == 1:
            yield s.linear()
        # So that a loop can add up means. Other factors may be infinite, and a part that is 0 would give NaN.
        if self.function in ("multiply", "divide") and not s.node.output.shape:
            if is_ordinary_number(s.node.inputs[1]):
                yield Way((SUM, None), (SUM,))
            elif self.function == "multiply" and is_ordinary_number(s.node.inputs[0]):
                yield Way((None, SUM), (SUM,))


@dataclass(frozen=True)
class Convert(Op):
    """`astype`. A float that is out of an integer dtype's range gives an unspecified value."""

    name = "convert"
    dtype: DType

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        return TensorType(self.dtype, x.shape)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].astype(self.dtype.numpy)

    def gradient(self, b: Backward, *gradients: Value) -> Gradients:
        (g,) = gradients
        return [b.convert(g, b.gradient_type(b.node.inputs[0]).dtype)]

    def batched(self, b: Batching) -> Value:
        return b.add(self, *b.inputs)

    def ways(self, s: Sharding) -> Iterator[Way]:
        return s.along()


@dataclass(frozen=True)
class Bitcast(Op):
    """The same bits as another dtype of the same width."""

    name = "bitcast"
    dtype: DType

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        suits = x.dtype.size == self.dtype.size and BOOL not in (x.dtype, self.dtype)
        self.require(suits, f"can't be read as {self.dtype}", x)
        return TensorType(self.dtype, x.shape)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].view(self.dtype.numpy)

    def batched(self, b: Batching) -> Value:
        return b.add(self, *b.inputs)

    def ways(self, s: Sharding) -> Iterator[Way]:
        return s.along()
