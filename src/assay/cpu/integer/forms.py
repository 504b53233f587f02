"""The ways in which a CPU multiplies bytes. All give exact sums."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from assay.ir.dtypes import I8, I16, U8, DType
from assay.loops.code import Value
from assay.loops.dots import add_byte_products, saturated_byte_products, word_products
from assay.target import Target


@dataclass(frozen=True)
class Form:
    """In one step each int32 of a tile meets `parts` words of its row, and as many vectors of weights."""

    name: str
    left: DType  # of the elements in those words
    parts: int
    narrow_terms: int  # how many products are added in 16 bits
    multiplies: int  # instructions, for each vector of sums
    additions: int

    @property
    def group(self) -> int:
        return 4 // self.left.size

    @property
    def depth(self) -> int:
        """The terms of one step."""
        return self.parts * self.group

    def flips_sign(self, target: Target) -> bool:
        """NEON multiplies only bytes of one signedness, so there the tile takes 128 off the left ones."""
        return self == DOT and not target.is_x86

    def add_products(self, total: Value, words: Sequence[Value], weights: Sequence[Value]) -> Value:
        b = total.builder
        lefts = [b.splat(word, total.lanes).view(self.left) for word in words]
        if self == DOT:
            left = (lefts[0] ^ 0x80).view(I8) if self.flips_sign(b.target) else lefts[0]
            return add_byte_products(total, left, weights[0])
        if self == WORDS:
            return total + word_products(lefts[0], weights[0].to(I16))
        first, *others = map(saturated_byte_products, lefts, weights)
        return total + word_products(sum(others, first), b.constant(1, I16, first.lanes))


DOT = Form("dot products of bytes", U8, 1, 1, 1, 0)
QUADS = Form("four bytes summed in 16 bits", U8, 2, 4, 3, 2)
PAIRS = Form("two bytes summed in 16 bits", U8, 1, 2, 2, 1)
WORDS = Form("bytes widened to 16 bits", I16, 1, 1, 1, 1)


def forms_for(target: Target, narrow_terms: int) -> list[Form]:
    """Best first. Without an instruction of its own `DOT` is slow, and is left for when the others fail."""
    narrow = [QUADS, PAIRS] if target.is_x86 and target.vector_bytes >= 32 else []
    others = [*(form for form in narrow if form.narrow_terms <= narrow_terms), WORDS]
    return [DOT, *others] if target.has_byte_dot else [*others, DOT]
