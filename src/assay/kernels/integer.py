"""The expression of an `IntegerMatmul`."""

from __future__ import annotations

from assay.ir.dtypes import I32
from assay.ir.size import Symbol
from assay.kernels.expr import Apply, Element, Expr, Nested, Reduction
from assay.ops import Convert, Elementwise


class IntegerProduct(Reduction):
    """A contraction of a uint8 and an int8 element, each widened to int32."""

    __slots__ = ("narrow_terms",)

    def __init__(self, k: Symbol, a: Expr, b: Expr, narrow_terms: int) -> None:
        body = Apply(Elementwise("multiply"), I32, Apply(Convert(I32), I32, a), Apply(Convert(I32), I32, b))
        super().__init__("sum", (k,), body, contraction=True)
        self.narrow_terms = narrow_terms

    def rebuilt(self, over: tuple[Symbol, ...], *args: Expr) -> Nested:
        a, b = (widened.args[0] for widened in args[0].args)
        return IntegerProduct(over[0], a, b, self.narrow_terms)

    @property
    def factors(self) -> tuple[Element, Element]:
        a, b = (widened.args[0] for widened in self.body.args)
        assert isinstance(a, Element) and isinstance(b, Element)
        return a, b
