"""One thread's part of a reduction."""

from __future__ import annotations

from assay.ir.dtypes import F32, DType
from assay.loops.builder import Builder
from assay.loops.code import Value
from assay.loops.combine import Combiner, ExactTotal, State
from assay.loops.conversion import convert


class Running:
    """Terms come in the order of their positions. An `exact` sum of floats is cut into runs."""

    def __init__(
        self, b: Builder, kind: str, dtype: DType, index_dtype: DType | None = None, *, exact: bool = False
    ) -> None:
        self.b, self.dtype = b, dtype
        self.combiner = Combiner(b, kind, F32 if dtype.is_half else dtype, index_dtype)
        self.variables = [b.variable(part) for part in self.combiner.start(1)]
        self.exact = exact and kind == "sum" and dtype.is_float
        self.total = ExactTotal(b, self.combiner.dtype, 1) if self.exact else None

    def add(self, term: tuple[Value, ...], valid: Value | None = None) -> None:
        """A term is a value, a value with its position, or the two factors of a sum's product."""
        combiner, old = self.combiner, self._get()
        value = convert(self.b, term[0], self.dtype, combiner.dtype)
        if combiner.index_dtype:
            new = combiner.step(old, (value, term[1].to(combiner.index_dtype)))
        else:
            new = (self.b.fma(value, term[1], old[0]),) if len(term) == 2 else combiner.step(old, (value,))
        self._set(new if valid is None else combiner.choose(valid, new, old))

    def end_run(self) -> None:
        if self.total:
            self.total.add(self.variables[0].get())
            self.variables[0].set(0)

    def state(self) -> State:
        """After the last `end_run`."""
        return (self.total.result(),) if self.total else self._get()

    def result(self, dtype: DType, state: State | None = None) -> Value:
        """The reduction's value, from its own state or from one that was merged with others."""
        last = (state or self.state())[-1]
        return convert(self.b, last, last.dtype, dtype)

    def _get(self) -> State:
        return tuple(variable.get() for variable in self.variables)

    def _set(self, state: State) -> None:
        for variable, value in zip(self.variables, state, strict=True):
            variable.set(value)
