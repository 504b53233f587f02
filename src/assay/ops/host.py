"""Calls of Python functions between compiled parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from assay.ir.graph import Array, Op, TensorType, Value
from assay.ir.size import Symbol, as_symbol
from assay.records import dataclass

if TYPE_CHECKING:
    from assay.ops.rules import Backward, Gradients


@dataclass(frozen=True)
class HostCall(Op):
    """`function(*inputs)` returns a sequence with one array for each of `results`.

    The inputs are read-only and valid during the call only. Each of `new_sizes` stands alone as an axis of
    a result, and gets its value from the array that comes back.
    """

    name = "host_call"
    function: Callable[..., Sequence[Any]]
    title: str  # what the user called, such as "numpy.linalg.inv"
    results: tuple[TensorType, ...]
    new_sizes: tuple[str, ...] = ()
    effect: bool = False
    reason: str = "it has no lowering"

    @property
    def label(self) -> str:
        return self.title

    @property
    def has_effect(self) -> bool:
        return self.effect

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return tuple(map(Symbol, self.new_sizes))

    def defining(self, symbols: Sequence[Symbol]) -> Self:
        return replace(self, new_sizes=tuple(symbol.name for symbol in symbols))

    @property
    def is_random(self) -> bool:
        return self.effect and self.title.startswith("numpy.random.")

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        alone = {as_symbol(dim) for result in self.results for dim in result.shape}
        self.require(alone.issuperset(self.defines), "a new size is no axis of a result", *self.results)
        return self.results

    def reference(self, *inputs: Array) -> tuple[Any, ...]:
        return tuple(self.function(*inputs))

    def defined_sizes(self, inputs: Sequence[Array], results: Sequence[Array]) -> dict[Symbol, int]:
        return {
            symbol: size
            for type, array in zip(self.results, results, strict=False)
            for dim, size in zip(type.shape, array.shape, strict=False)
            if (symbol := as_symbol(dim)) is not None and symbol.name in self.new_sizes
        }

    def gradient(self, b: Backward, *gradients: Value | None) -> Gradients:
        raise b.refusal(
            f"it runs as a host call, because {self.reason}; give it a gradient with assay.custom_gradient, "
            "or pass its arguments through assay.stop_gradient"
        )
