"""Communication between the ranks that run the shards of one graph."""

from __future__ import annotations

from assay.errors import error
from assay.ir.graph import Array, Op, TensorType
from assay.records import dataclass

KINDS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all")


@dataclass(frozen=True)
class Collective(Op):
    """An exchange within a group: the ranks that differ on one mesh `dimension`. This one is at `position`.

    Arrays are cut and joined along their first axis, so that each piece is contiguous. `sent` and `received`
    have the number of rows for each member, which may be 0.

    - "all_reduce" gives the sum of all inputs.
    - "reduce_scatter" cuts that sum by `sent`, and gives this member's piece.
    - "all_gather" joins all inputs, whose lengths are `received`.
    - "all_to_all" cuts the input by `sent`, and joins the pieces that are meant for this member.

    Bools and 16-bit floats are never summed. It has an effect, as the other members wait for this one.
    """

    name = "collective"
    kind: str
    dimension: int
    position: int
    sent: tuple[int, ...] = ()
    received: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        return self.kind

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        self.require(self.kind in KINDS, "is not a collective", x)
        if self.kind == "all_reduce":
            return x
        taken = self.received[self.position] if self.kind == "all_gather" else sum(self.sent)
        self.require(x.shape[:1] == (taken,), f"expected {taken} rows", x)
        given = self.sent[self.position] if self.kind == "reduce_scatter" else sum(self.received)
        return TensorType(x.dtype, (given, *x.shape[1:]))

    def reference(self, *inputs: Array) -> Array:
        raise error(RuntimeError, f"{self.kind} needs the other ranks, so it can't be interpreted alone")
