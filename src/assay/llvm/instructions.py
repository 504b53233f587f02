"""The LLVM text of each loop IR instruction."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any, Protocol

from assay.ir.dtypes import BOOL, F16, DType
from assay.loops.code import ADDRESS, Type, Value
from assay.target import Target


class Writer(Protocol):
    @property
    def target(self) -> Target: ...

    def name(self, value: Value) -> str: ...

    def typed(self, value: Value) -> str: ...

    def statement(self, instruction: str) -> None: ...

    def temporary(self, instruction: str) -> str:
        """Write an instruction, and give the name of its result."""

    def intrinsic(self, name: str, result: str, *typed_arguments: tuple[str, str]) -> str:
        """The text of a call, from (type, operand) pairs. Declares the function too."""


Lowering = Callable[[Writer, Value], str]

_FLOATS = {"f16": "half", "f32": "float", "f64": "double"}
_SPACES = {"main": 0, "global": 1, "shared": 3, "constant": 4, "private": 5}
# For floats, signed integers, and unsigned integers or masks.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    "min": ("", "smin", "umin"),
    "max": ("", "smax", "umax"),
    "abs": ("fabs", "abs", "abs"),
    "leading_zeros": ("", "ctlz", "ctlz"),
    "trailing_zeros": ("", "cttz", "cttz"),
    "ones": ("", "ctpop", "ctpop"),
    **{name: (name, "", "") for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")},
}
_PERMUTES = {
    ("avx512", "v16i32"): "llvm.x86.avx512.permvar.si.512",
    ("avx512", "v8i32"): "llvm.x86.avx2.permd",
    ("avx2", "v8i32"): "llvm.x86.avx2.permd",
    ("neon", "v16i8"): "llvm.aarch64.neon.tbl1.v16i8",
}


@functools.cache
def type_text(type: Type | None) -> str:
    if type is None or type.lanes == 0:
        return "void"
    dtype = type.dtype
    if dtype is ADDRESS:
        element = "ptr" if type.space == "main" else f"ptr addrspace({_SPACES[type.space]})"
    else:
        element = "i1" if dtype is BOOL else _FLOATS.get(dtype.name, f"i{dtype.bits}")
    return element if type.lanes == 1 else f"<{type.lanes} x {element}>"


def number_text(number: Any, dtype: DType) -> str:
    if dtype is ADDRESS:
        return "null"
    if dtype is BOOL:
        return "true" if number else "false"
    if dtype is F16:
        return "0xH" + struct.pack(">e", number).hex()
    return "0x" + struct.pack(">d", number).hex() if dtype.is_float else str(number)


def _suffix(type: Type) -> str:
    """How a type is spelled in the name of an intrinsic."""
    dtype = type.dtype
    element = f"p{_SPACES[type.space]}" if dtype is ADDRESS else "i1" if dtype is BOOL else dtype.name
    return (f"v{type.lanes}" if type.lanes > 1 else "") + element.replace("u", "i")


def _column(dtype: DType) -> int:
    return {"f": 0, "i": 1}.get(dtype.kind, 2)


def pair(w: Writer, value: Value) -> tuple[str, str]:
    return type_text(value.type), w.name(value)


def _binary(w: Writer, v: Value) -> str:
    a, b = v.args
    return f"{_BINARY[v.op][_column(a.dtype)]} {w.typed(a)}, {w.name(b)}"


def _intrinsic(w: Writer, v: Value) -> str:
    name = _INTRINSICS[v.op][_column(v.dtype)]
    flags = [("i1", "false")] if name in ("abs", "ctlz", "cttz") else []  # defined for every operand
    arguments = [pair(w, arg) for arg in v.args] + flags
    return w.intrinsic(f"llvm.{name}.{_suffix(v.type)}", type_text(v.type), *arguments)


def _convert(w: Writer, v: Value) -> str:
    (x,) = v.args
    old, new = x.dtype, v.dtype
    if old is ADDRESS or new is ADDRESS:
        op = "ptrtoint" if old is ADDRESS else "inttoptr"
    elif old.is_float and new.is_float:
        op = "fpext" if new.size > old.size else "fptrunc"
    elif old.is_float:
        # Out of range the result is poison, which would license LLVM to drop code that uses it.
        op = "fptosi" if new.kind == "i" else "fptoui"
        return f"freeze {type_text(v.type)} {w.temporary(f'{op} {w.typed(x)} to {type_text(v.type)}')}"
    elif new.is_float:
        op = "sitofp" if old.kind == "i" else "uitofp"
    elif old is BOOL or new.size > old.size:
        op = "sext" if old.kind == "i" else "zext"
    else:
        op = "trunc" if new.size < old.size else "bitcast"
    return f"{op} {w.typed(x)} to {type_text(v.type)}"


def _splat(w: Writer, v: Value) -> str:
    type = type_text(v.type)
    first = w.temporary(f"insertelement {type} poison, {w.typed(v.args[0])}, i32 0")
    return f"shufflevector {type} {first}, {type} poison, <{v.lanes} x i32> zeroinitializer"


def _shuffle(w: Writer, v: Value) -> str:
    picks = ", ".join(f"i32 {pick if pick >= 0 else 'poison'}" for pick in v.attribute)
    return f"shufflevector {w.typed(v.args[0])}, {w.typed(v.args[1])}, <{v.lanes} x i32> <{picks}>"


def _any(w: Writer, v: Value) -> str:
    (mask,) = v.args
    return w.intrinsic(f"llvm.vector.reduce.or.{_suffix(mask.type)}", "i1", pair(w, mask))


def _bits(w: Writer, v: Value) -> str:
    (mask,) = v.args
    cast = f"bitcast {w.typed(mask)} to i{mask.lanes}"
    return cast if mask.lanes == 64 else f"zext i{mask.lanes} {w.temporary(cast)} to i64"


def _packed(w: Writer, type: Type, lanes: list[str]) -> str:
    vector, element = type_text(type), type_text(Type(type.dtype))
    result = f"insertelement {vector} poison, {element} {lanes[0]}, i32 0"
    for number, lane in enumerate(lanes[1:], 1):
        result = f"insertelement {vector} {w.temporary(result)}, {element} {lane}, i32 {number}"
    return result


def _permute(w: Writer, v: Value) -> str:
    (x, picks), element = v.args, type_text(Type(v.dtype))
    if name := _PERMUTES.get((w.target.name, _suffix(v.type))):
        return w.intrinsic(name, type_text(v.type), pair(w, x), pair(w, picks))
    places = [w.temporary(f"extractelement {w.typed(picks)}, i32 {lane}") for lane in range(v.lanes)]
    return _packed(w, v.type, [w.temporary(f"extractelement {w.typed(x)}, {element} {at}") for at in places])


def _compress(w: Writer, v: Value) -> str:
    type, name = type_text(v.type), f"llvm.experimental.vector.compress.{_suffix(v.type)}"
    return w.intrinsic(name, type, *(pair(w, arg) for arg in v.args))


def _offset(w: Writer, v: Value) -> str:
    return f"getelementptr i{8 * v.attribute}, {w.typed(v.args[0])}, {w.typed(v.args[1])}"


def _masked_access(
    w: Writer, name: str, address: Value, type: Type, mask: list[Value]
) -> tuple[str, list[Any]]:
    """The intrinsic's name and its address, alignment and mask, in the form that LLVM 20 to 22 all read."""
    all_lanes = (type_text(Type(BOOL, type.lanes)), "splat (i1 true)")
    operands = [pair(w, address), ("i32", str(type.dtype.size)), pair(w, mask[0]) if mask else all_lanes]
    return f"llvm.masked.{name}.{_suffix(type)}.{_suffix(address.type)}", operands


def _load(w: Writer, v: Value) -> str:
    address, *mask = v.args
    type = type_text(v.type)
    if address.lanes == 1 and not mask:
        return f"load {type}, {w.typed(address)}, align {v.dtype.size}"
    name, operands = _masked_access(w, "load" if address.lanes == 1 else "gather", address, v.type, mask)
    return w.intrinsic(name, type, *operands, (type, "zeroinitializer"))


def _store(w: Writer, v: Value) -> str:
    address, value, *mask = v.args
    if address.lanes == 1 and not mask:
        return f"store {w.typed(value)}, {w.typed(address)}, align {value.dtype.size}"
    name, operands = _masked_access(
        w, "store" if address.lanes == 1 else "scatter", address, value.type, mask
    )
    return w.intrinsic(name, "void", pair(w, value), *operands)


def _prefetch(w: Writer, v: Value) -> str:
    options = [("i32", "0"), ("i32", str(4 - v.attribute)), ("i32", "1")]  # read, locality, data
    return w.intrinsic("llvm.prefetch.p0", "void", pair(w, v.args[0]), *options)


def _finish_first(w: Writer, v: Value) -> str:
    operands = ("v," if w.target.is_x86 else "w,") * len(v.args)  # in vector registers
    return f'call void asm sideeffect "", "{operands}~{{memory}}"({", ".join(map(w.typed, v.args))})'


def _atomic(w: Writer, v: Value) -> str:
    if v.attribute == "load":
        return f"load atomic i64, {w.typed(v.args[0])} seq_cst, align 8"
    op = {"add": "add", "exchange": "xchg"}[v.attribute]
    return f"atomicrmw {op} {w.typed(v.args[0])}, {w.typed(v.args[1])} seq_cst"


def _pause(w: Writer, v: Value) -> str:
    if w.target.is_x86:
        return w.intrinsic("llvm.x86.sse2.pause", "void")
    return w.intrinsic("llvm.aarch64.hint", "void", ("i32", "1"))


def _call(w: Writer, v: Value) -> str:
    callee, *arguments = v.args
    return f"call {type_text(v.type)} {w.name(callee)}({', '.join(map(w.typed, arguments))})"


def _listed(instruction: str) -> Lowering:
    return lambda w, v: f"{instruction} {', '.join(map(w.typed, v.args))}"


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_INTRINSICS, _intrinsic),
    "neg": _listed("fneg"),
    "select": _listed("select"),
    "extract": _listed("extractelement"),
    "convert": _convert,
    "bitcast": lambda w, v: f"bitcast {w.typed(v.args[0])} to {type_text(v.type)}",
    "splat": _splat,
    "shuffle": _shuffle,
    "pack": lambda w, v: _packed(w, v.type, [*map(w.name, v.args)]),
    "any": _any,
    "bits": _bits,
    "permute": _permute,
    "compress": _compress,
    "offset": _offset,
    "load": _load,
    "store": _store,
    "prefetch": _prefetch,
    "finish_first": _finish_first,
    "variable": lambda w, v: f"alloca {type_text(v.attribute)}",
    "local_array": lambda w, v: f"alloca [{v.attribute} x i8], align 64",
    "get": lambda w, v: f"load {type_text(v.type)}, {w.typed(v.args[0])}",
    "set": lambda w, v: f"store {w.typed(v.args[1])}, {w.typed(v.args[0])}",
    "atomic": _atomic,
    "pause": _pause,
    "call": _call,
}
