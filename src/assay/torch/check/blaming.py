"""Finds the first node whose lowering, given eager's own operands, disagrees with eager beyond rounding.

The program check's rule judges it, with the lowering as the reference and eager's result as the candidate.
That rule allows for the lowering's rounding. Eager's own is measured, by a run in float64.
"""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_map_only

from assay.check.faults import Mismatch
from assay.check.program.cells import Cell, OverBudget
from assay.check.program.differences import Tally
from assay.check.program.judging import compare, may_waver
from assay.check.program.ties import is_inexact
from assay.check.program.unrolling import OnDemand, Unrolling
from assay.ir.graph import Array, Value
from assay.ops import Slice
from assay.torch.check.comparing import relative_errors, rounding
from assay.torch.check.excusing import EagerResult
from assay.torch.check.lowered import Lowered
from assay.torch.check.reference import Occasion, Reference, call, parted
from assay.torch.check.unspecified import is_opaque
from assay.torch.crossing import to_array
from assay.torch.frozen import Freezer
from assay.torch.plan import meta

_WORK, _LEAST_WORK = 20e6, 1e5  # for all nodes together, and for one
_NODE_WORK = 2e6  # Python's own time for one node
_LOOKBACK = 4  # a lowering may take in the work just before it, as a batch norm does its convolution


class Culprit(NamedTuple):
    node: fx.Node
    problem: str


def kind_of(problem: BaseException) -> str:
    return type(problem).__name__


class Search:
    """`worst` has an index to look at for each shape.

    It tries each node that is unlike those before it, and the others while the `allowance` of work lasts.
    """

    def __init__(
        self,
        occasion: Occasion,
        freezer: Freezer,
        worst: Mapping[tuple[int, ...], tuple[int, ...]],
        allowance: float,
    ) -> None:
        self._plan, self._worst = occasion.plan, worst
        self._lowered, self._reference = Lowered(occasion, freezer), Reference(occasion)
        self._known: dict[Value, Array] = {}
        self._allowance, self._forms = allowance, dict[str, float]()  # and the work that each took
        self._work = max(_WORK / (occasion.end - occasion.start), _LEAST_WORK)
        self.tried = 0

    def culprit(self) -> Culprit | None:
        reference, recent = self._reference, deque[dict[Value, Array]](maxlen=_LOOKBACK)
        for node in reference.work():
            operands = self._lowered.operands[node]
            stored = {v: reference.value(x) for x, v in operands.items() if not self._plan.is_view(x)}
            recent.append({v: to_array(x.detach()) for v, x in stored.items() if _fits(v, x)})
            self._known = {value: array for arrays in recent for value, array in arrays.items()}
            args, kwargs = reference.arguments(node)
            try:
                results = reference.run(node, args, kwargs)
            except Exception as problem:
                return self._missed_error(node, problem, args, kwargs)
            if self._is_due(node) and (found := self._judge(node, args, kwargs, results)):
                return self._wrong_view(operands) or found
        return None

    def _is_due(self, node: fx.Node) -> bool:
        """A dear repeat must leave work for the cheap ones."""
        work = self._forms.get(_form(node))
        return work is None or work <= self._allowance / 8

    @contextlib.contextmanager
    def _running(self, node: fx.Node, unrolling: Unrolling) -> Iterator[None]:
        try:
            with contextlib.suppress(OverBudget):
                yield
        finally:
            form, work = _form(node), unrolling.evaluator.spent + _NODE_WORK
            self._allowance -= work * (form in self._forms)
            self._forms[form] = work
            unrolling.close()

    def _wrong_view(self, operands: Mapping[fx.Node, Value]) -> Culprit | None:
        for view in self._plan.views_under(list(operands)):
            if view in operands and view.op != "get_attr":
                args, kwargs = self._reference.arguments(view)
                if found := self._judge(view, args, kwargs, {view: self._reference.value(view)}, operands):
                    return found
        return None

    def _missed_error(self, node: fx.Node, problem: Exception, args: Any, kwargs: Any) -> Culprit | None:
        if isinstance(problem, Warning | MemoryError) or _always_fails(node, args, kwargs):
            return None
        if (unrolling := self._lowered.alone(node, [], self._known)) is None:
            return None
        with self._running(node, unrolling):
            failure = unrolling.next_event().failure
            if failure is None or not failure.text.startswith(kind_of(problem)):
                done = f"raises {failure.text}" if failure else "raises nothing"
                return Culprit(node, f"it {done}, where PyTorch raises {kind_of(problem)}: {problem}")
        return None

    def _judge(
        self,
        node: fx.Node,
        args: Any,
        kwargs: Any,
        results: Mapping[fx.Node, Any],
        values: Mapping[fx.Node, Value] | None = None,
    ) -> Culprit | None:
        values = values or self._lowered.results[node]
        results = {
            x: t for x, t in results.items() if x in values and _fits(values[x], t) and not is_opaque(x)
        }
        if (unrolling := self._lowered.alone(node, [values[x] for x in results], self._known)) is None:
            return None
        with self._running(node, unrolling):
            event = unrolling.next_event()
            self.tried += 1
            if event.failure:
                problem = f"it raises {event.failure.text}, where PyTorch raises nothing"
                return None if may_waver(unrolling.requirements) else Culprit(node, problem)
            for (x, tensor), cell in zip(results.items(), event.cells, strict=True):
                if cell.shape != tensor.shape:
                    # A fixed shape is the one that PyTorch's tracing has asked for.
                    if all(type(n) is int for n in meta(x).shape) or may_waver(unrolling.choices):
                        continue
                    return Culprit(
                        node, f"it gives the shape {cell.shape}, and PyTorch {tuple(tensor.shape)}"
                    )
                eager = EagerResult(node, args, kwargs, tensor, lambda y, x=x: parted(self._plan, node, y)[x])  # type: ignore[misc]
                if mismatch := self._mismatch(unrolling, cell, eager):
                    return Culprit(node, str(mismatch))
        return None

    def _mismatch(self, unrolling: Unrolling, cell: Cell, eager: EagerResult) -> Mismatch | None:
        parts = [(cell, (0,) * len(cell.shape))]
        if index := self._worst.get(cell.shape):
            ones = (1,) * len(index)
            parts += [(unrolling.computed(Slice(index, ones, ones), [cell], cell.dtype, ones, None), index)]
        for part, corner in parts:
            for is_lenient in (False, True):  # since it takes more runs in PyTorch
                candidate = _Candidate(OnDemand(unrolling, part), corner, eager, is_lenient)
                if not (wrong := compare([part], [candidate], unrolling.evaluator, self._work, Tally())):
                    break
            if wrong:
                index = tuple(map(sum, zip(corner, wrong.index, strict=True)))
                return Mismatch(index, wrong.expected[()], wrong.got[()], "its result")
        return None


class _Candidate:
    """Reads as eager's result from a corner on, but as the lowering's where a difference is no fault."""

    def __init__(self, ours: OnDemand, corner: tuple[int, ...], eager: EagerResult, is_lenient: bool) -> None:
        self.shape = ours.shape
        self._ours, self._corner, self._eager, self._is_lenient = ours, corner, eager, is_lenient

    def __getitem__(self, key: Any) -> Array:
        ours = np.asarray(self._ours[key])
        moved = (
            slice(low + part.start, low + part.stop) for low, part in zip(self._corner, key, strict=False)
        )
        key = (*moved, ...)
        eager = self._eager.array[key]
        agree = relative_errors(ours, eager) <= rounding(ours.dtype) if is_inexact(ours) else ours == eager
        if self._is_lenient:
            agree = agree | self._eager.excuses(ours, key)
        return np.where(agree, ours, eager)


def _fits(value: Value, x: Any) -> bool:
    """Whether a tensor can stand for a value."""
    if not isinstance(x, torch.Tensor) or x._is_zerotensor() or x.is_neg() or x.ndim != len(value.shape):
        return False
    return str(x.dtype) == f"torch.{value.dtype.numpy_name}"


def _form(node: fx.Node) -> str:
    """The op and its arguments, but for the sizes and the data of tensors."""

    def described(x: fx.Node) -> Any:
        fake = meta(x)
        return x.target if x.op != "placeholder" and not isinstance(fake, torch.Tensor) else _type_of(fake)

    return repr((node.target, fx.node.map_arg((node.args, node.kwargs), described)))


def _type_of(fake: Any) -> Any:
    return (fake.dtype, fake.ndim) if isinstance(fake, torch.Tensor) else None


def _always_fails(node: fx.Node, args: Any, kwargs: Any) -> bool:
    """Whether PyTorch refuses the node with any data. Its own tracing makes a few such nodes."""
    for fill in (torch.zeros_like, torch.ones_like):
        with contextlib.suppress(Exception):
            call(node, *tree_map_only(torch.Tensor, fill, (args, kwargs)))
            return False
    return True
