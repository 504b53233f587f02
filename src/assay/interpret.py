"""Runs a graph with the ops' NumPy references. It shares no code with the compiler's back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from assay.errors import error
from assay.ir.graph import Array, Graph, Node, Value, count_uses
from assay.ir.size import Symbol, as_symbol, evaluate
from assay.ops import Cond, CustomGradient, Loop, Require, While


def interpret(graph: Graph, inputs: Sequence[Any], sizes: Mapping[Symbol, int] | None = None) -> list[Array]:
    """The graph's outputs, which may be views of its inputs. `sizes` binds symbols that no axis does."""
    return _run(graph, inputs, dict(sizes or {}))


def _run(graph: Graph, inputs: Sequence[Any], known: dict[Symbol, int]) -> list[Array]:
    arrays: dict[Value, Array] = {}
    for value, given in zip(graph.inputs, inputs, strict=True):
        arrays[value] = np.asarray(given, value.dtype.numpy)
        for dim, size in zip(value.shape, arrays[value].shape, strict=True):
            if symbol := as_symbol(dim):
                known.setdefault(symbol, size)
    uses = count_uses(graph)
    for node in graph.nodes:
        arrays.update(zip(node.outputs, run_node(node, [arrays[v] for v in node.inputs], known), strict=True))
        for value in node.inputs:
            uses[value] -= 1
            if not uses[value]:
                del arrays[value]
    return [arrays[value] for value in graph.outputs]


def run_node(node: Node, inputs: Sequence[Array], sizes: dict[Symbol, int]) -> list[Array]:
    """One node's results, checked against their types. Adds the sizes that the node defines to `sizes`."""
    op = node.op
    if isinstance(op, Cond):
        return interpret(op.if_true if inputs[0] else op.if_false, inputs[1:], sizes)
    if isinstance(op, CustomGradient):
        return _run(op.forward, inputs, sizes)
    if isinstance(op, While):
        state, fixed = list(inputs[: len(node.outputs)]), list(inputs[len(node.outputs) :])
        while interpret(op.test, state + fixed, sizes)[0]:
            state = interpret(op.body, state + fixed, sizes)
        return state
    if isinstance(op, Loop):
        return _run_loop(node, op, inputs, sizes)
    if isinstance(op, Require):
        if not inputs[0]:
            raise op.failure(node.location, inputs[1:])
        return []
    for symbol in op.defines:
        sizes.pop(symbol, None)  # left by an earlier turn of a loop
    with np.errstate(all="ignore"):
        given = op.with_sizes(sizes).reference(*inputs)
    results = [np.asarray(result) for result in (given if isinstance(given, tuple) else (given,))]
    sizes.update(op.defined_sizes(inputs, results))
    got = [(result.dtype, result.shape) for result in results]
    ranks_agree = [result.ndim for result in results] == [value.type.rank for value in node.outputs]
    if not ranks_agree or got != [
        (value.dtype.numpy, tuple(evaluate(dim, sizes) for dim in value.shape)) for value in node.outputs
    ]:
        expected = [value.type for value in node.outputs]
        raise error(RuntimeError, f"{op.label} gave {got}, where {expected} was expected", node.location)
    return results


def _run_loop(node: Node, op: Loop, inputs: Sequence[Array], sizes: Mapping[Symbol, int]) -> list[Array]:
    state, end = list(inputs[: op.carried]), op.carried + op.scanned
    stacks = [
        np.empty([evaluate(dim, sizes) for dim in value.shape], value.dtype.numpy)
        for value in node.outputs[op.carried :]
    ]
    for position in range(evaluate(op.length, sizes))[:: -1 if op.reverse else 1]:
        rows = [x[position] for x in inputs[op.carried : end]]
        results = interpret(op.body, [*state, *rows, *inputs[end:]], sizes)
        state = results[: op.carried]
        for stack, row in zip(stacks, results[op.carried :], strict=True):
            stack[position] = row
    return [*state, *stacks]
