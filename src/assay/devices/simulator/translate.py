"""Turns a kernel's loop IR into bytecode. Each lane of a vector gets a register, and calls are inlined."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from assay.devices.simulator.bytecode import Assembler, Bytecode, Region
from assay.devices.simulator.state import pointer_into
from assay.ir.dtypes import BOOL, I32, I64, U8, U64, UNSIGNED, DType
from assay.loops.code import ADDRESS, Block, Function, If, Loop, Repeat, Value

Lanes = Sequence[int]

_IGNORE_SIGN = {"add", "sub", "mul", "and", "or", "xor", "shl", "eq", "ne"}  # fewer handlers to compile
_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}


def translate(kernel: Function, width: int) -> Bytecode:
    """For warps of that width. The kernel has passed the verifier."""
    return _Translator(kernel, width).bytecode()


def _bits(dtype: DType) -> DType:
    return dtype if dtype is BOOL else UNSIGNED[dtype.size]


def _number(dtype: DType) -> DType:
    return U64 if dtype is ADDRESS else dtype


class _Translator:
    def __init__(self, kernel: Function, width: int) -> None:
        self.kernel, self.code = kernel, Assembler(width)
        self.values: dict[Value, Lanes] = {}
        self.constants: dict[tuple[DType, int], int] = {}
        self.regions: list[Region] = []
        self.tables: dict[bytes, int] = {}
        self.roots: dict[int, Region] = {}  # of the pointers whose region is plain to see
        self.strays: set[tuple[str, int, bool]] = set()  # the accesses through all others
        self.breaks: list[int] = []
        self.returns: list[tuple[int, Lanes]] = []

    def bytecode(self) -> Bytecode:
        parameters: list[int | None] = []
        for position, argument in enumerate(self.kernel.arguments):
            register = self.code.constant(("argument", _bits(argument.dtype).name), argument.dtype, position)
            self.values[argument] = [register]
            parameters.append(len(self.regions) if argument.dtype is ADDRESS else None)
            if argument.dtype is ADDRESS:
                self.roots[register] = Region("global", f"argument {position}")
                self.regions.append(self.roots[register])
        self.function(self.kernel)
        self.code.emit(("end",))
        for space, width, writes in self.strays:
            for region in self.regions:
                if region.space == space:
                    _touch(region, width, writes)
        return self.code.finish(self.kernel.threads, self.regions, parameters)

    # Statements

    def function(self, function: Function) -> Lanes:
        assert function.body is not None
        code, type = self.code, function.result
        result = [code.register(type.dtype) for _ in range(type.lanes)] if type else []
        code.emit(("open",), returned := code.register(BOOL))
        self.returns.append((returned, result))
        self.block(function.body)
        self.returns.pop()
        code.emit(("join",), returned)
        return result

    def block(self, block: Block) -> None:
        for statement in block.statements:
            if isinstance(statement, Value):
                method = _METHODS.get(statement.op, _Translator.pure)
                operands = statement.args[1:] if statement.op == "call" else statement.args
                self.values[statement] = method(self, statement, *map(self.lanes, operands)) or ()
            elif isinstance(statement, If):
                self.branch(statement)
            else:
                self.loop(statement)

    def branch(self, branch: If) -> None:
        code = self.code
        (condition,) = self.lanes(branch.condition)
        skip = code.emit(("branch",), waiting := code.register(BOOL), condition)
        self.block(branch.body)
        if branch.otherwise:
            code.jump(skip, code.here)
            skip = code.emit(("otherwise",), waiting)
            self.block(branch.otherwise)
        code.jump(skip, code.emit(("join",), waiting))

    def loop(self, loop: Loop | Repeat) -> None:
        code = self.code
        self.breaks.append(waiting := code.register(BOOL))
        if isinstance(loop, Repeat):
            head = code.emit(("open",), waiting) + 1
            self.block(loop.body)
            code.jump(code.emit(("again",)), head)
        else:
            (start,), (stop,), (step,) = map(self.lanes, (loop.start, loop.stop, loop.step))
            dtype = loop.index.dtype
            self.values[loop.index] = [index := code.register(dtype)]
            enter = code.emit(("count", dtype.name, True), waiting, index, start, stop)
            self.block(loop.body)
            code.jump(code.emit(("count", dtype.name, False), waiting, index, step, stop), enter + 1)
            code.jump(enter, code.here)
        code.emit(("join",), self.breaks.pop())

    def call(self, value: Value, *operands: Lanes) -> Lanes:
        callee = value.args[0].attribute
        self.values.update(zip(callee.arguments, operands, strict=False))
        return self.function(callee)

    def leave(self, value: Value, result: Lanes = ()) -> None:
        if result:
            self.assign(self.returns[-1][1], result, value.args[0].dtype)
        self.code.emit(("leave",), self.breaks[-1] if value.op == "break" else self.returns[-1][0])

    # Operands

    def lanes(self, value: Value) -> Lanes:
        known = self.values.get(value)
        if known is None:
            known = self.values[value] = self.literal(value)
        return known

    def literal(self, value: Value) -> Lanes:
        if value.op == "constant":
            return [self.constant(value.attribute, value.dtype)] * value.lanes
        if value.op == "vector":
            return [self.constant(number, value.dtype) for number in value.attribute]
        if value.attribute not in self.tables:
            self.tables[value.attribute] = self.region("constant", len(value.attribute), value.attribute)
        return [self.tables[value.attribute]]

    def constant(self, number: Any, dtype: DType) -> int:
        if dtype.is_float:
            number = int.from_bytes(struct.pack(_FLOAT_FORMATS[dtype.size], number), "little")
        dtype, number = _bits(dtype), (int(number) + (1 << 63)) % (1 << 64) - (1 << 63)
        if (dtype, number) not in self.constants:
            self.constants[dtype, number] = self.code.constant(("constant", dtype.name), dtype, number)
        return self.constants[dtype, number]

    def region(self, space: str, size: int, data: bytes = b"") -> int:
        name = {"shared": "a shared array", "private": "a local array", "constant": "a table"}[space]
        register = self.code.constant(("constant", U64.name), U64, pointer_into(len(self.regions)))
        self.roots[register] = Region(space, name, size, data)
        self.regions.append(self.roots[register])
        return register

    # Arithmetic

    def emit(self, key: tuple[Any, ...], dtype: DType, *operands: int, numbers: tuple[int, ...] = ()) -> int:
        result = self.code.register(dtype)
        self.code.emit(key, result, *operands, numbers=numbers)
        return result

    def apply(self, op: str, dtype: DType, *operands: int) -> int:
        """For operands of the result's dtype."""
        return self.emit(("pure", op, *[dtype.name] * (len(operands) + 1)), dtype, *operands)

    def cast(self, register: int, old: DType, new: DType) -> int:
        if old.size == new.size and old.is_integer and new.is_integer:
            return register
        return self.emit(("convert", new.name, old.name), new, register)

    def pure(self, value: Value, *operands: Lanes) -> Lanes:
        op, dtypes = value.op, [_number(x.dtype) for x in (value, *value.args)]
        if op == "select" or (op in _IGNORE_SIGN and dtypes[1].is_integer):
            dtypes = [*map(_bits, dtypes)]
        if op in ("div", "rem") and dtypes[0].is_integer:
            key: tuple[Any, ...] = "divide", op, dtypes[0].name
        else:
            key = "pure", op, *(dtype.name for dtype in dtypes)
        return [self.emit(key, dtypes[0], *lane) for lane in zip(*operands, strict=True)]

    def convert(self, value: Value, x: Lanes) -> Lanes:
        return [self.cast(lane, _number(value.args[0].dtype), _number(value.dtype)) for lane in x]

    def bitcast(self, value: Value, x: Lanes) -> Lanes:
        old, new = _bits(value.args[0].dtype), _bits(value.dtype)
        if old.size == new.size:
            return x
        if old.size > new.size:
            shifts = [self.constant(bit, old) for bit in range(0, old.bits, new.bits)]
            return [
                self.cast(self.apply("shr", old, lane, shift), old, new) for lane in x for shift in shifts
            ]
        result: list[int] = []
        for position, lane in enumerate(x):
            bit, wide = position * old.bits % new.bits, self.cast(lane, old, new)
            if bit:
                shifted = self.apply("shl", new, wide, self.constant(bit, new))
                wide = self.apply("or", new, result.pop(), shifted)
            result.append(wide)
        return result

    def extract(self, value: Value, x: Lanes, position: Lanes) -> Lanes:
        if (known := value.args[1].constant) is not None:
            return [x[known]]
        result, name = x[0], _bits(value.dtype).name
        for number, lane in enumerate(x[1:], 1):
            own = self.constant(number, I64)
            is_it = self.emit(("pure", "eq", "bool", "u64", "u64"), BOOL, *position, own)
            result = self.emit(("pure", "select", name, "bool", name, name), value.dtype, is_it, lane, result)
        return [result]

    def any(self, value: Value, flags: Lanes) -> Lanes:
        return [functools.reduce(functools.partial(self.apply, "or", BOOL), flags)]

    def assign(self, targets: Lanes, sources: Lanes, dtype: DType) -> None:
        for target, source in zip(targets, sources, strict=True):
            self.code.emit(("copy", _bits(dtype).name, True), target, source)

    def get(self, value: Value, variable: Lanes) -> Lanes:
        return [self.emit(("copy", _bits(value.dtype).name, False), value.dtype, lane) for lane in variable]

    def from_lane(self, value: Value, x: Lanes, lane: Lanes) -> Lanes:
        if value.dtype is BOOL:
            byte = self.emit(("from_lane", U8.name), U8, self.cast(x[0], BOOL, U8), *lane)
            return [self.cast(byte, U8, BOOL)]
        return [self.emit(("from_lane", _bits(value.dtype).name), value.dtype, *x, *lane)]

    # Memory

    def offset(self, value: Value, pointer: Lanes, position: Lanes) -> Lanes:
        key = "offset", value.args[1].dtype.name
        result = self.emit(key, U64, *pointer, *position, numbers=(value.attribute,))
        if pointer[0] in self.roots:
            self.roots[result] = self.roots[pointer[0]]
        return [result]

    def access(self, value: Value, pointer: Lanes, width: int, *, writes: bool) -> str:
        """Notes how the kernel uses a region, which decides its shadow. Gives the memory space."""
        space = value.args[0].type.space
        if pointer[0] in self.roots:
            _touch(self.roots[pointer[0]], width, writes)
        else:
            self.strays.add((space, width, writes))
        return space

    def load(self, value: Value, pointer: Lanes) -> Lanes:
        space = self.access(value, pointer, value.dtype.size * value.lanes, writes=False)
        result = [self.code.register(value.dtype) for _ in range(value.lanes)]
        key = "load", space, value.dtype.size, value.lanes, value.op == "atomic_load"
        self.code.emit(key, *result, *pointer)
        return result

    def store(self, value: Value, pointer: Lanes, x: Lanes) -> None:
        size = value.args[1].dtype.size
        space = self.access(value, pointer, size * len(x), writes=True)
        self.code.emit(("store", space, size, len(x)), *pointer, *x)

    def atomic(self, value: Value, pointer: Lanes, *operands: Lanes) -> Lanes:
        space = self.access(value, pointer, value.dtype.size, writes=True)
        key = "atomic", space, value.attribute or value.op, value.dtype.name
        return [self.emit(key, value.dtype, *pointer, *(x[0] for x in operands))]


def _touch(region: Region, width: int, writes: bool) -> None:
    region.unit = min(region.unit, width)
    region.is_written |= writes


def _barrier(t: _Translator, value: Value) -> None:
    t.code.emit(("barrier",))


_METHODS: dict[str, Callable[..., Lanes | None]] = {
    "call": _Translator.call,
    **dict.fromkeys(("break", "return"), _Translator.leave),
    "byte_dot": lambda t, v, total, a, w: [t.emit(("byte_dot",), I32, *total, *a, *w)],
    "convert": _Translator.convert,
    "bitcast": _Translator.bitcast,
    "splat": lambda t, v, x: [*x] * v.lanes,
    "pack": lambda t, v, *scalars: [lane for (lane,) in scalars],
    "shuffle": lambda t, v, x, y: [[*x, *y][pick] for pick in v.attribute],
    "extract": _Translator.extract,
    "any": _Translator.any,
    "variable": lambda t, v: [t.code.register(v.attribute.dtype) for _ in range(v.attribute.lanes)],
    "get": _Translator.get,
    "set": lambda t, v, variable, x: t.assign(variable, x, v.args[1].dtype),
    "thread": lambda t, v: [t.code.constant(("thread",), I32)],
    "block": lambda t, v: [t.emit(("block",), I32)],
    "from_lane": _Translator.from_lane,
    "ballot": lambda t, v, flag: [t.emit(("ballot",), U64, *flag)],
    "barrier": _barrier,
    "shared_array": lambda t, v: [t.region("shared", v.attribute)],
    "local_array": lambda t, v: [t.region("private", v.attribute)],
    "offset": _Translator.offset,
    **dict.fromkeys(("load", "atomic_load"), _Translator.load),
    "store": _Translator.store,
    **dict.fromkeys(("atomic_update", "compare_and_swap"), _Translator.atomic),
}
