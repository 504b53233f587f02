"""Pure ops that only some targets have. Code that uses one checks the target and has a portable form too."""

from __future__ import annotations

from assay.ir.dtypes import F32, SIGNED
from assay.llvm.instructions import Lowering, Writer, pair, type_text
from assay.loops.code import Value


def _variant(v: Value) -> str:
    return f"{'ps' if v.dtype is F32 else 'pd'}.{v.lanes * v.dtype.bits}"


def _avx512(name: str, *immediates: int) -> Lowering:
    """An instruction that LLVM has only in a masked form, with every lane on."""

    def lower(w: Writer, v: Value) -> str:
        type = type_text(v.type)
        operands = [*(pair(w, arg) for arg in v.args), *(("i32", str(number)) for number in immediates)]
        operands += [(type, "zeroinitializer"), (f"i{max(v.lanes, 8)}", "-1")]
        if v.lanes * v.dtype.bits == 512:
            operands.append(("i32", "4"))  # the current rounding mode
        return w.intrinsic(f"llvm.x86.avx512.mask.{name}.{_variant(v)}", type, *operands)

    return lower


def _lookup(w: Writer, v: Value) -> str:
    index, first, *second = v.args
    integers = type_text(v.type._replace(dtype=SIGNED[v.dtype.size]))
    positions = integers, w.temporary(f"bitcast {w.typed(index)} to {integers}")
    if not second:
        return w.intrinsic("llvm.x86.avx2.permps", type_text(v.type), pair(w, first), positions)
    name = f"llvm.x86.avx512.vpermi2var.{_variant(v)}"
    return w.intrinsic(name, type_text(v.type), pair(w, first), positions, pair(w, second[0]))


def _products(*names: str) -> Lowering:
    """An x86 instruction, by its names for 16, 32 and 64 bytes."""

    def lower(w: Writer, v: Value) -> str:
        name = names[(16, 32, 64).index(v.lanes * v.dtype.size)]
        return w.intrinsic(f"llvm.x86.{name}", type_text(v.type), *(pair(w, arg) for arg in v.args))

    return lower


def _byte_dot(w: Writer, v: Value) -> str:
    type, (total, *factors) = type_text(v.type), v.args
    if not w.target.is_x86:
        return w.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", type, *(pair(w, arg) for arg in v.args))
    # LLVM took these bytes as int32 before version 22, which still reads that form.
    words = ((type, w.temporary(f"bitcast {w.typed(factor)} to {type}")) for factor in factors)
    return w.intrinsic(f"llvm.x86.avx512.vpdpbusd.{v.lanes * v.dtype.bits}", type, pair(w, total), *words)


NATIVE_LOWERINGS: dict[str, Lowering] = {
    "byte_dot": _byte_dot,
    "x86_byte_products": _products("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"),
    "x86_word_products": _products("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
    "x86_scale": _avx512("scalef"),
    "x86_exponent": _avx512("getexp"),
    "x86_mantissa": _avx512("getmant", 0b1100),  # from 1 to 2, positive, NaN for a negative operand
    "x86_lookup": _lookup,
}
