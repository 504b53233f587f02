"""The trace of a run of nodes, whose inputs are what the caller and earlier steps have given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import fx

from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.llvm.machine import LOCK
from assay.lowering.trace import ModelTrace
from assay.torch.crossing import is_served, require_plain, resolved, to_array
from assay.torch.eager import eager_function
from assay.torch.frozen import Freezer
from assay.torch.plan import Plan, meta
from assay.tracing.arrays import TracedArray
from assay.tracing.arrays.arguments import as_dim
from assay.tracing.arrays.found_sizes import is_found, require_equal
from assay.tracing.arrays.prelude import input_name
from assay.tracing.arrays.state import NoLowering

if TYPE_CHECKING:
    from assay.torch.cards import Examples


class GraphTrace(ModelTrace):
    takes_unaligned = True  # as weights may be that are mapped from a safetensors file

    def __init__(self, plan: Plan, args: list[Any], made: dict[int, Any], freezer: Freezer) -> None:
        super().__init__()
        self.plan = plan
        self.tensors: dict[str, str] = {}  # each array input's variable, and the Python that finds its tensor
        self.numbers: dict[str, str] = {}  # likewise
        self.held: dict[int, torch.Tensor] = {}  # the frozen inputs, by place
        self.arrays: dict[fx.Node, TracedArray] = {}  # the array inputs, which may be written to
        self.device: torch.device | None = None  # of its work, once any needs one
        self._copies: Examples | None = None
        self._args, self._made, self._freezer = args, made, freezer
        self._dims: dict[Any, Dim] = {}  # by PyTorch's expression for each

    def __exit__(self, *raised: Any) -> None:
        self._args, self._made, self.held = [], {}, {}  # or they would wait for the collector
        self._copies = None
        super().__exit__(*raised)

    @property
    def card(self) -> int | None:
        return self.device.index if self.device is not None and self.device.type == "cuda" else None

    def settle_on(self, device: torch.device | None) -> None:
        if device is None or device == self.device:
            return
        if self.device is not None:
            raise NoLowering(f"it runs on {device}, among work on {self.device}")
        if device.type == "cuda" and is_served(device):
            with LOCK:  # a fork waits for it, so no child finds the devices half imported
                from assay.torch import cards

            cards.card(device.index)
            self._copies = cards.Examples()
        self.device = device

    def is_given(self, node: fx.Node) -> bool:
        return node in self.plan.inputs or self.plan.number[node] in self._made

    def fetch(self, node: fx.Node) -> Any:
        """A stored node from before the trace, as a value or a number."""
        real, place = self.plan.real(node, self._args, self._made), self.plan.inputs.get(node)
        if place is not None and isinstance(real, torch.Tensor) and self._freezer.takes(place, real):
            self.held[place] = real
            return self.data(to_array(real.detach()))  # so that the parameter itself can be deleted
        if isinstance(real, torch.Tensor) and node.name.startswith("tangents"):
            return self._enter(
                node, resolved(real), f"{self.prelude.name(resolved)}({self.plan.place(node)})"
            )
        return self._enter(node, real, self.plan.place(node))

    def fetch_view(self, node: fx.Node) -> Any:
        """A view of given tensors, which PyTorch then makes before each call."""
        make = eager_function(self.plan, 0, 0, [node])
        return self._enter(node, make(self._args, self._made)[0], f"{self.prelude.name(make)}(args, made)[0]")

    def require_offset(self, node: fx.Node, may_have_moved: bool) -> None:
        """A tensor that has moved, as into the result of compiled code, starts its new storage."""
        offset = self.plan.real(node, self._args, self._made).storage_offset()
        expected = meta(node).storage_offset()
        if not (may_have_moved and offset == 0) and (_is_symbolic(expected) or offset != int(expected)):
            raise NoLowering("a tensor starts elsewhere in its storage than PyTorch expects")
        self.prelude.guard(f"{self.plan.place(node)}.storage_offset() == {offset}")

    def agree(self, dim: Dim, expected: Any) -> bool:
        """Whether a size is what PyTorch expects. Sizes that it knows to be equal become one symbol."""
        return self.sizes.equal(dim, self._known(dim, expected))

    def as_expected(self, dim: Dim, expected: Any) -> Dim:
        """A size that depends on data as PyTorch's name for it, which may rest on a `torch._check`."""
        known = self._known(dim, expected)
        if not is_found(dim - known):
            return dim
        require_equal(
            dim, known, (RuntimeError, "Runtime assertion failed: a size is {}, not {}", dim, known)
        )
        return known

    def _known(self, dim: Dim, expected: Any) -> Dim:
        """The first size that stood for PyTorch's expression."""
        return self._dims.setdefault(expected.node.expr, dim) if _is_symbolic(expected) else int(expected)

    def _enter(self, node: fx.Node, real: Any, source: str) -> Any:
        if isinstance(real, torch.Tensor):
            return self._tensor(node, real, source)
        if isinstance(real, list | tuple):
            raise NoLowering("compiled code can't take a sequence of tensors as one value")
        if type(real) not in (int, float):
            if real is not None and type(real) is not bool:
                raise NoLowering(f"compiled code can't hold a {type(real).__name__}")
            self.prelude.guard(f"{source} is {real!r}")
            return real
        self.numbers[input_name(len(self.examples))] = source
        number, expected = self.scalar(real), meta(node)
        if isinstance(expected, torch.SymInt) and number.dim is not None and real > 1:
            self.agree(as_dim(number), expected)
            self.sizes.at_least(as_dim(number), 2)
        return number

    def _tensor(self, node: fx.Node, real: torch.Tensor, source: str) -> Value:
        require_plain(real)
        if real.is_cuda:
            self.settle_on(real.device)
        array = self._copies.of(real) if self._copies and real.is_cuda else to_array(real)
        fake = meta(node) if isinstance(meta(node), torch.Tensor) else real
        # Sizes 0 and 1 stay constants, as they do in Dynamo: they broadcast differently.
        axes = [axis for axis, size in enumerate(fake.shape) if _is_symbolic(size) and array.shape[axis] > 1]
        self.tensors[input_name(len(self.examples))] = source
        traced = self.arrays[node] = self.array(array, axes, any(map(_is_symbolic, fake.stride())))
        for axis in axes:
            self.agree(traced.dims[axis], fake.shape[axis])
            self.sizes.at_least(traced.dims[axis], 2)
        return traced.read()


def _is_symbolic(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_Integer
