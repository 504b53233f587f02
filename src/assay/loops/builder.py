"""Builds loop IR functions.

The builder shares equal pure instructions and puts each in the outermost loop where its operands exist.
That leaves LLVM's middle end nothing to do, so compiles skip it.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from assay.errors import InternalError
from assay.ir.dtypes import BOOL, F32, I32, I64, U8, U64, UNSIGNED, DType
from assay.ir.graph import Array
from assay.loops.code import ADDRESS, POINTER, Block, Function, If, Loop, Operand, Repeat, Type, Value
from assay.target import Target

_INDEX = Type(I64)
_FOLDS: dict[str, Any] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "rem": lambda a, b: abs(a) % abs(b or 1) * (-1 if a < 0 else 1),
    "min": min,
    "max": max,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
}


class Variable:
    """A value that changes from one turn of a loop to the next."""

    def __init__(self, builder: Builder, first: Value) -> None:
        self.builder = builder
        self.type = first.type
        self.slot = builder.at_entry("variable", POINTER, first.type)
        self.set(first)

    def get(self) -> Value:
        return self.builder.effect("get", self.type, self.slot)

    def set(self, value: Operand) -> None:
        self.builder.effect("set", None, self.slot, self.builder.coerce(value, self.type))


class Builder:
    """Python numbers take the type of the value beside them, and scalars spread to vectors."""

    def __init__(
        self, target: Target, name: str, parameters: Sequence[Type], result: Type | None = None
    ) -> None:
        self.target = target
        self._blocks = [Block()]
        self._known: dict[Hashable, Value] = {}
        self.arguments = tuple(
            Value(self, self._blocks[0], "argument", type, (), i) for i, type in enumerate(parameters)
        )
        self.function = Function(name, tuple(parameters), result, self._blocks[0], self.arguments)

    # Instructions

    def pure(
        self, op: str, type: Type, *args: Value, attribute: Hashable = None, traps: bool = False
    ) -> Value:
        """An instruction without an effect. One that `traps` on some operands is not hoisted."""
        key = (op, type, args, attribute)
        known = self._known.get(key)
        if known is not None and known.block.open:
            return known
        depth = self._blocks[-1].depth if traps else self._blocks[-1].floor
        for arg in args:
            depth = max(depth, arg.block.depth)
        self._known[key] = value = self._append(self._blocks[depth], op, type, args, attribute)
        return value

    def effect(self, op: str, type: Type | None, *args: Value, attribute: Any = None) -> Value:
        """An instruction that stays where it is written. `type` is None if it has no result."""
        return self._append(self._blocks[-1], op, type or Type(BOOL, 0), args, attribute)

    def at_entry(self, op: str, type: Type, attribute: Any) -> Value:
        value = Value(self, self._blocks[0], op, type, (), attribute)
        self._blocks[0].statements.insert(0, value)
        return value

    def _append(self, block: Block, op: str, type: Type, args: tuple[Value, ...], attribute: Any) -> Value:
        for arg in args:
            if arg.builder is not self or not arg.block.open:
                raise InternalError(f"{self.function.name}: `{op}` uses a `{arg.op}` that is out of scope")
        value = Value(self, block, op, type, args, attribute)
        block.statements.append(value)
        return value

    def _literal(self, op: str, type: Type, attribute: Any, key: Hashable) -> Value:
        value = self._known.get((op, type, key))
        if value is None:
            value = self._known[op, type, key] = Value(self, self._blocks[0], op, type, (), attribute)
        return value

    # Constants

    def constant(self, number: float, dtype: DType = I64, lanes: int = 1) -> Value:
        """Floats round to the dtype and integers wrap."""
        if dtype is I64 and lanes == 1 and (index := ("constant", _INDEX, number)) in self._known:
            return self._known[index]
        number = _fitted(number, dtype)
        key = struct.pack("d", number) if dtype.is_float else number
        return self._literal("constant", Type(dtype, lanes), number, key)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Value:
        """A constant with a number for each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        fitted = tuple(_fitted(number, dtype) for number in numbers)
        return self._literal("vector", Type(dtype, len(fitted)), fitted, repr(fitted))

    def table(self, data: Array) -> Value:
        """A pointer to read-only data."""
        content = np.ascontiguousarray(data).tobytes()
        return self._literal("table", POINTER, content, content)

    def address(self, of: Function | str) -> Value:
        """A pointer to a function, or to the data that is linked in under a name."""
        return self._literal("address", POINTER, of, of)

    def coerce(self, value: Operand, type: Type) -> Value:
        if not isinstance(value, Value):
            if isinstance(value, float) and not type.dtype.is_float:
                raise InternalError(f"{self.function.name}: the float {value} is used as {type}")
            return self.constant(value, type.dtype, type.lanes)
        if value.type == type:
            return value
        if value.dtype is type.dtype and value.lanes == 1 and value.type.space == type.space:
            return self.splat(value, type.lanes)
        raise InternalError(f"{self.function.name}: expected {type}, got {value.type} from `{value.op}`")

    def _unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        widest = None
        for operand in operands:
            if isinstance(operand, Value) and (widest is None or operand.type.lanes > widest.lanes):
                widest = operand.type
        type = widest or _INDEX
        type = type._replace(lanes=lanes) if lanes > type.lanes else type
        return [self.coerce(operand, type) for operand in operands]

    def index(self, value: Operand) -> Value:
        return self.coerce(value, _INDEX)

    # Arithmetic

    def binary(self, op: str, left: Operand, right: Operand) -> Value:
        """add, sub, mul, div, rem; and, or, xor, shl, shr, min, max on integers; copysign on floats.

        Integers wrap. Dividing them by 0, or the lowest by -1, and shifting by the width are undefined.
        """
        a, b = self._unify(left, right)
        if a.dtype.is_integer:
            if a.constant is not None and b.constant is not None and op in _FOLDS:
                return self.constant(_FOLDS[op](a.constant, b.constant), a.dtype, a.lanes)
            if op in ("add", "mul") and a.constant is not None:
                a, b = b, a
            if (op, b.constant) in (("add", 0), ("sub", 0), ("mul", 1), ("div", 1)):
                return a
            if (op, b.constant) in (("mul", 0), ("rem", 1)):
                return self.constant(0, a.dtype, a.lanes)
        traps = op in ("div", "rem") and a.dtype.is_integer and not (b.constant or 0) > 0
        return self.pure(op, a.type, a, b, traps=traps)

    def minimum(self, left: Operand, right: Operand) -> Value:
        """For floats, `right` if either is NaN or both are zero."""
        a, b = self._unify(left, right)
        return self.select(a < b, a, b) if a.dtype.is_float else self.binary("min", a, b)

    def maximum(self, left: Operand, right: Operand) -> Value:
        """For floats, `right` if either is NaN or both are zero."""
        a, b = self._unify(left, right)
        return self.select(a > b, a, b) if a.dtype.is_float else self.binary("max", a, b)

    def unary(self, op: str, x: Value) -> Value:
        """abs; neg, sqrt, floor, ceil, trunc, rint on floats; leading_zeros, trailing_zeros, ones on ints."""
        return self.pure(op, x.type, x)

    def fma(self, left: Operand, right: Operand, addend: Operand) -> Value:
        """`left * right + addend`, rounded once if the target `has_fma` and twice if not."""
        a, b, c = self._unify(left, right, addend)
        return self.pure("fma", a.type, a, b, c) if self.target.has_fma and a.dtype.is_float else a * b + c

    def compare(self, op: str, left: Operand, right: Operand) -> Value:
        a, b = self._unify(left, right)
        if a.constant is not None and b.constant is not None:
            return self.constant(_FOLDS[op](a.constant, b.constant), BOOL, a.lanes)
        return self.pure(op, Type(BOOL, a.lanes), a, b)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        a, b = self._unify(if_true, if_false, lanes=condition.lanes)
        if condition.constant is not None:
            return a if condition.constant else b
        return self.pure("select", a.type, self.coerce(condition, Type(BOOL, a.lanes)), a, b)

    def convert(self, x: Value, dtype: DType) -> Value:
        """As in C. A float out of an integer's range gives some value. f16 needs a target that `has_half`."""
        if x.dtype is dtype:
            return x
        if dtype is BOOL:
            return x.ne(0)
        if x.constant is not None and not x.dtype.is_float and not dtype.is_float:
            return self.constant(x.constant, dtype, x.lanes)
        return self.pure("convert", Type(dtype, x.lanes), x)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        """The same bits; the number of lanes changes if the width does."""
        return (
            x
            if x.dtype is dtype
            else self.pure("bitcast", Type(dtype, x.lanes * x.dtype.size // dtype.size), x)
        )

    # Vectors

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.constant is not None:
            return self.constant(x.constant, x.dtype, lanes)
        return self.pure("splat", x.type._replace(lanes=lanes), x)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """Lanes of `a` followed by `b`, by position; -1 for a lane whose value does not matter."""
        if len(picks) == 1:
            return self.lane(a, picks[0]) if picks[0] < a.lanes else self.lane(b, picks[0] - a.lanes)
        return self.pure("shuffle", a.type._replace(lanes=len(picks)), a, b, attribute=tuple(picks))

    def reverse(self, x: Value) -> Value:
        return self.shuffle(x, x, range(x.lanes - 1, -1, -1))

    def lane(self, x: Value, position: Operand) -> Value:
        return x if x.lanes == 1 else self.pure("extract", x.type._replace(lanes=1), x, self.index(position))

    def pack(self, scalars: Sequence[Value]) -> Value:
        """A vector with these lanes."""
        return self.pure("pack", scalars[0].type._replace(lanes=len(scalars)), *scalars)

    def any(self, mask: Value) -> Value:
        return mask if mask.lanes == 1 else self.pure("any", Type(BOOL), mask)

    def bits(self, mask: Value) -> Value:
        """A u64 with a bit for each lane, the first lane's lowest."""
        return mask.to(U64) if mask.lanes == 1 else self.pure("bits", Type(U64), mask)

    def permute(self, x: Value, picks: Value) -> Value:
        """Lanes of `x`, by positions that are in range. `picks` has the type of `x`."""
        return self.pure("permute", x.type, x, picks)

    def compress(self, x: Value, mask: Value, rest: Value) -> Value:
        """The lanes that `mask` selects, moved to the front. The lanes after them are those of `rest`."""
        return self.pure("compress", x.type, x, mask, rest)

    def first_lanes(self, count: Operand, lanes: int) -> Value:
        """A mask of the first `count` lanes, for a count from 0 to `lanes`."""
        count = self.index(count)
        if count.constant is not None:
            return self.vector([lane < count.constant for lane in range(lanes)], BOOL)
        dtype = I32 if lanes <= 16 else UNSIGNED[2 if lanes <= 32 else 1]
        return self.vector(range(lanes), dtype) < count.to(dtype)

    # Memory. Positions count elements. A bool takes a byte, and any byte but 0 is true.

    def offset(self, pointer: Value, position: Operand, dtype: DType = U8) -> Value:
        """`pointer + position`; a vector of positions gives a vector of pointers."""
        position = position if isinstance(position, Value) else self.constant(position)
        if position.constant == 0 and position.lanes == 1:
            return pointer
        type = pointer.type._replace(lanes=position.lanes)
        return self.pure("offset", type, pointer, position, attribute=dtype.size)

    def load(
        self,
        pointer: Value,
        position: Operand,
        dtype: DType,
        lanes: int = 1,
        mask: Value | None = None,
        *,
        fixed: bool = False,
    ) -> Value:
        """Consecutive elements or, for a vector of positions, a gather. Lanes that are masked off are 0.

        `fixed` promises that the memory does not change while the function runs and can be read even if the
        enclosing loops run no turn, so that the load may be shared and hoisted.
        """
        if dtype is BOOL:
            return self.load(pointer, position, U8, lanes, mask, fixed=fixed).ne(0)
        address = self.offset(pointer, position, dtype)
        args = (address,) if mask is None else (address, mask)
        return (self.pure if fixed else self.effect)("load", Type(dtype, max(lanes, address.lanes)), *args)

    def store(self, pointer: Value, position: Operand, value: Value, mask: Value | None = None) -> None:
        value = value.to(U8) if value.dtype is BOOL else value
        address = self.offset(pointer, position, value.dtype)
        if mask is not None and mask.op == "vector" and sum(mask.attribute) == 1 and address.lanes == 1:
            # LLVM 22 makes this a scalar store too, but if the value was narrowed it writes the wide one.
            lane = mask.attribute.index(True)
            address, value, mask = self.offset(address, lane, value.dtype), self.lane(value, lane), None
        self.effect("store", None, address, value, *(() if mask is None else (mask,)))

    def prefetch(self, pointer: Value, level: int = 1) -> None:
        """Ask for a cache line in the cache of that level. The address need not be valid."""
        self.effect("prefetch", None, pointer, attribute=level)

    def finish_first(self, values: Sequence[Value]) -> None:
        """Have these float vectors computed before any later load. It takes no instruction."""
        self.effect("finish_first", None, *values)

    def local_array(self, size: int) -> Value:
        """A pointer to `size` bytes that last until the function returns."""
        return self.at_entry("local_array", POINTER, size)

    def variable(self, first: Operand) -> Variable:
        return Variable(self, first if isinstance(first, Value) else self.constant(first))

    def atomic(self, op: str, pointer: Value, *operands: Operand) -> Value:
        """A sequentially consistent load, add or exchange of an i64. Gives the old value."""
        return self.effect("atomic", Type(I64), pointer, *map(self.index, operands), attribute=op)

    # Control

    def call(self, function: Function, *operands: Operand, through: Value | None = None) -> Value:
        """Call a function or, `through` a pointer, another with the same parameters and result."""
        args = [self.coerce(x, type) for x, type in zip(operands, function.parameters, strict=True)]
        return self.effect(
            "call", function.result, self.address(function) if through is None else through, *args
        )

    def ret(self, value: Operand | None = None) -> None:
        result = self.function.result
        self.effect(
            "return", None, *(() if value is None or result is None else (self.coerce(value, result),))
        )

    @contextmanager
    def _nested(self, branch: bool) -> Iterator[Block]:
        depth = len(self._blocks)
        block = Block(depth, depth if branch else self._blocks[-1].floor)
        self._blocks.append(block)
        yield block
        self._blocks.pop().open = False

    @contextmanager
    def loop(
        self, start: Operand, stop: Operand, step: Operand = 1, *, breaks: bool = False
    ) -> Iterator[Value]:
        """A loop of one turn is left out, unless it `breaks`."""
        first, last, stride = self.index(start), self.index(stop), self.index(step)
        numbers = first.constant, last.constant, stride.constant
        if None not in numbers and len(range(*numbers)) == 1 and not breaks:
            yield first
            return
        with self._nested(branch=False) as body:
            index = Value(self, body, "index", Type(I64), (), None)
            yield index
        self._blocks[-1].statements.append(Loop(index, first, last, stride, body))

    @contextmanager
    def repeat(self, *, rolled: bool = False) -> Iterator[None]:
        with self._nested(branch=False) as body:
            yield
        self._blocks[-1].statements.append(Repeat(body, rolled))

    def break_if(self, condition: Value) -> None:
        """Leave the innermost `repeat`, or `loop` that `breaks`."""
        with self.when(condition):
            self.effect("break", None)

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        with self._nested(branch=True) as body:
            yield
        self._blocks[-1].statements.append(If(self.coerce(condition, Type(BOOL)), body, rare=rare))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before."""
        branch = self._blocks[-1].statements[-1]
        assert isinstance(branch, If)
        with self._nested(branch=True) as branch.otherwise:
            yield


def _fitted(number: float, dtype: DType) -> Any:
    if dtype is F32:
        with np.errstate(over="ignore"):
            return float(np.float32(number))
    if dtype.is_float:
        return float(number)
    if dtype is BOOL:
        return bool(number)
    wrapped = int(number) % (1 << dtype.bits)
    return wrapped - (1 << dtype.bits) if dtype.kind == "i" and wrapped >> (dtype.bits - 1) else wrapped


def null(builder: Builder) -> Value:
    return builder.constant(0, ADDRESS)
