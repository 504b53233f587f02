"""How a node runs when it can't be a part of a segment."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from assay.counters import count
from assay.errors import AssayError, error
from assay.onnx import lists
from assay.onnx.model import Graph, Node
from assay.onnx.reference import has_reference, owned, run_reference
from assay.onnx.turns import counter_shapes, declared_body, scan_inputs, scan_outputs
from assay.onnx.values import map_tensors

if TYPE_CHECKING:
    from assay.onnx.runner import Runner

BODY_NEEDS_STEPS = "the function that defines it needs the value of computed data"

Operands: TypeAlias = Mapping[str, Any]

_ON_LISTS: dict[str, Callable[..., Any]] = {
    "SequenceLength": lists.length,
    "SequenceAt": lists.at,
    "SequenceInsert": lists.insert,
    "SequenceErase": lists.erase,
    "OptionalGetElement": lists.element,
    "OptionalHasElement": lambda x=None: np.array(x is not None),
    "Optional": lambda x=None: x,
    "Identity": lambda x: x,
}


class Way(NamedTuple):
    run: Callable[[dict[str, Any]], list[Any]]  # from all that the node reads to outputs of its own
    host_call: str | None  # the reason, or None if all its work is still done by compiled code


def way_to_run(node: Node, reason: str, runner: Runner) -> Way:
    """`runner.inner(graph)` runs one of the node's graphs."""
    op, host_call = "" if node.domain else node.op, None
    if reason == BODY_NEEDS_STEPS and not node.graphs:
        run: Callable[..., list[Any]] = _Function().run
    elif op in _ON_LISTS:
        run = _on_lists
    elif op == "If":
        run = _branch
    elif op in _LOOPS:
        run, host_call = _LOOPS[op], f"Python drives its turns, as {reason}"
    elif has_reference(node.domain, node.op, node.version):
        return Way(functools.partial(run_reference, node), reason)
    else:
        problem = f"{node.title} can't run: {reason}, and ONNX's reference does not have it"
        raise error(NotImplementedError, problem, node.location)
    return Way(functools.partial(_naming_errors, run, node, runner), host_call)


def _naming_errors(
    run: Callable[..., list[Any]], node: Node, runner: Runner, operands: Operands
) -> list[Any]:
    try:
        return run(node, runner, operands)
    except (ValueError, IndexError, TypeError, AttributeError) as cause:  # operands of the wrong kind too
        if isinstance(cause, AssayError):
            raise
        raise node.blamed(cause) from cause


def _inputs(node: Node, operands: Operands) -> list[Any]:
    return [operands[name] if name else None for name in node.inputs]


def _caller(graph: Graph, runner: Runner, operands: Operands) -> Callable[[Sequence[Any]], list[Any]]:
    inner = runner.inner(graph)
    outer = {name: operands[name] for name in inner.fed}

    def call(arguments: Sequence[Any]) -> list[Any]:
        if len(graph.inputs) != len(arguments):
            raise ValueError(f"its graph takes {len(graph.inputs)} inputs, and is given {len(arguments)}")
        return inner.run({**outer, **dict(zip(graph.inputs, arguments, strict=True))})

    return call


class _Function:
    """Keeps a body for each set of types, since ONNX may build it for them."""

    def __init__(self) -> None:
        self._bodies: dict[str, Graph | None] = {}

    def run(self, node: Node, runner: Runner, operands: Operands) -> list[Any]:
        from assay.onnx.functions import body_of

        inputs = _inputs(node, operands)
        for is_exact in (False, True):  # without the sizes if it can be had, so that one body serves all
            key = repr(map_tensors(lambda x: (x.dtype, x.shape if is_exact else x.ndim), inputs))  # noqa: B023
            if key not in self._bodies:
                self._bodies[key] = body_of(node, inputs, with_sizes=is_exact)
            if (body := self._bodies[key]) is not None:
                results = iter(_caller(body, runner, {})([operands[name] for name in node.inputs if name]))
                return [next(results) if name else None for name in node.outputs]
        count("host_calls")
        return run_reference(node, operands)


def _on_lists(node: Node, runner: Runner, operands: Operands) -> list[Any]:
    return [map_tensors(owned, _ON_LISTS[node.op](*_inputs(node, operands)))]


def _branch(node: Node, runner: Runner, operands: Operands) -> list[Any]:
    graph = node.attributes["then_branch" if operands[node.inputs[0]].item() else "else_branch"]
    return _caller(graph, runner, operands)(())


def _loop(node: Node, runner: Runner, operands: Operands) -> list[Any]:
    most, go, *state = _inputs(node, operands) + [None] * (2 - len(node.inputs))
    call, (turn_shape, go_shape) = _caller(node.attributes["body"], runner, operands), counter_shapes(node)
    rows = []
    for turn in itertools.count() if most is None else range(most.item()):
        if go is not None and not go.item():
            break
        go, *results = call([np.full(turn_shape, turn, np.int64), np.ones(go_shape, bool), *state])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return [*(state if rows else map_tensors(owned, state)), *_stacks(node, rows, 1 + len(state))]


def _scan(node: Node, runner: Runner, operands: Operands) -> list[Any]:
    call, inputs = _caller(node.attributes["body"], runner, operands), _inputs(node, operands)

    def scanned(given: Sequence[Any]) -> list[Any]:
        (state, stacks), rows = scan_inputs(given, node.attributes), []
        if len({len(x) for x in stacks}) > 1:
            raise ValueError(f"its inputs differ in length: {[len(x) for x in stacks]}")
        for turn in range(len(stacks[0])):
            results = call([*state, *(owned(x[turn, ...]) for x in stacks)])
            state = results[: len(state)]
            rows.append(results[len(state) :])
        return map_tensors(owned, state + scan_outputs(_stacks(node, rows, len(state)), node.attributes))

    if node.version >= 9:
        return scanned(inputs)
    # Before version 9 the first axis is a batch, in which each sequence has its own length.
    lengths, *inputs = inputs
    carried, longest, results = len(inputs) - node.attributes["num_scan_inputs"], inputs[-1].shape[1], []
    for row, length in enumerate([longest] * len(inputs[-1]) if lengths is None else lengths.tolist()):
        if not 0 < length <= longest:
            raise ValueError(f"a length of {length} is not from 1 to {longest}")
        given = scanned(
            [owned(x[row, ...] if i < carried else x[row, :length]) for i, x in enumerate(inputs)]
        )
        filled = [np.pad(x, [(0, longest - length)] + [(0, 0)] * (x.ndim - 1)) for x in given[carried:]]
        results.append(given[:carried] + filled)
    return [np.stack(column) for column in zip(*results, strict=True)]


def _stacks(node: Node, rows: list[list[Any]], skipped: int) -> list[Any]:
    """Without a turn, only the body's declarations tell the types."""
    if rows:
        return [np.stack(column) for column in zip(*rows, strict=True)]
    from onnx.helper import tensor_dtype_to_np_dtype

    types = [x.type.tensor_type for x in declared_body(node).output[skipped:]]
    if not all(x.elem_type for x in types):
        raise ValueError("it takes no turn, and its body does not declare the types of its outputs")
    return [
        np.empty((0, *(dim.dim_value for dim in x.shape.dim)), tensor_dtype_to_np_dtype(x.elem_type))
        for x in types
    ]


def _map(node: Node, runner: Runner, operands: Operands) -> list[Any]:
    turns = list(
        map(_caller(node.attributes["body"], runner, operands), lists.mapped(_inputs(node, operands)))
    )
    return [[turn[place] for turn in turns] for place in range(len(node.outputs))]


_LOOPS = {"Loop": _loop, "Scan": _scan, "SequenceMap": _map}
