"""Faults that spoil one middle layer of a network, where only the program check can see them."""

from dataclasses import replace

import numpy as np

from assay.ir.graph import rewrite
from assay.kernels.expr import Buffer, Element
from assay.kernels.steps import Launch
from assay.ops import Constant, Conv, Elementwise, Matmul
from assay.passes.plan_memory import _lifetimes
from assay.programs import making


def _plant_pass(monkeypatch, replacements):
    """`replacements(graph)` maps some nodes to what adds their stand-in."""

    def planted(graph):
        changes = replacements(graph)
        return rewrite(graph, lambda b, node, inputs: changes[node](b, inputs) if node in changes else None)

    first, *rest = making.GRAPH_PASSES
    monkeypatch.setattr(making, "GRAPH_PASSES", (first, planted, *rest))


def _constants(graph):
    return [n for n in graph.nodes if isinstance(n.op, Constant) and n.op.value.dtype.kind == "f"]


def _holding(array):
    return lambda b, inputs: b.add(Constant(array))


def wrong_rewrite(monkeypatch):
    """One layer's result is scaled by 1.01."""

    def replacements(graph):
        layers = [node for node in graph.nodes if isinstance(node.op, Matmul | Conv)]
        node = layers[len(layers) // 2]

        def scaled(b, inputs):
            factor = b.add(Constant.scalar(1.01, node.output.dtype))
            return b.add(Elementwise("multiply"), b.add(node.op, *inputs), factor)

        return {node: scaled}

    _plant_pass(monkeypatch, replacements)


def swapped_weights(monkeypatch):
    def replacements(graph):
        weights = [n for n in _constants(graph) if np.squeeze(n.op.value).ndim > 1]
        later = weights[len(weights) // 2 :]
        a, b = next((a, b) for a in later for b in weights if a is not b and a.output.type == b.output.type)
        return {a: _holding(b.op.value), b: _holding(a.op.value)}

    _plant_pass(monkeypatch, replacements)


def wrong_bias(monkeypatch):
    """One vector loses its last 16 elements, as if a tail were dropped."""

    def replacements(graph):
        vectors = [n for n in _constants(graph) if np.squeeze(n.op.value).ndim == 1 and n.op.value.size > 16]
        node = vectors[len(vectors) // 2]
        spoiled = node.op.value.copy()
        spoiled.flat[-16:] = 0
        return {node: _holding(spoiled)}

    _plant_pass(monkeypatch, replacements)


def wrong_packing(monkeypatch):
    """In one layer's packed weights, two runs of 64 change places."""
    right = making.make_launches

    def wrong(program, code, threads):
        own = {place.buffer for step in program.steps for place in getattr(step, "places", ())}
        uses = [step for step in program.steps if hasattr(step, "distinct")]
        if not victim:
            for use in uses[len(uses) // 2 :]:
                if packed_in(right(replace(program, steps=(use,)), code, threads).steps, own):
                    victim.extend([use.distinct.name, uses.index(use)])
                    break
        steps = []
        for step in program.steps:
            made = list(right(replace(program, steps=(step,)), code, threads).steps)
            if step is (uses[victim[1]] if len(uses) > victim[1] else None) and packed_in(made, own):
                data = packed_in(made, own)[0].data.reshape(-1)
                data[:128] = np.roll(data[:128], 64)
            steps += made
        return replace(program, steps=tuple(steps))

    def packed_in(steps, own) -> list[Buffer]:
        places = [x for s in steps if isinstance(s, Launch) for x in s.operands if isinstance(x, Element)]
        return [x.buffer for x in places if x.buffer.data is not None and x.buffer not in own]

    victim = []
    monkeypatch.setattr(making, "make_launches", wrong)


def wrong_offset(monkeypatch):
    """A short-lived intermediate is put over one that is still needed, such as a residual."""
    right = making.plan_memory

    def wrong(*arguments):
        program, memory = right(*arguments)
        spans = {b: span for b, span in _lifetimes(program.steps).items() if b in memory.offsets}
        pairs = [
            (short, long)
            for long, (first, last) in spans.items()
            for short, (start, end) in spans.items()
            if first < start < end < last and 256 <= short.size <= long.size
        ]
        short, long = pairs[len(pairs) // 2]
        return program, replace(memory, offsets=memory.offsets | {short: memory.offsets[long]})

    monkeypatch.setattr(making, "plan_memory", wrong)


# With a part of the name of what should be blamed.
FAULTS = {
    wrong_rewrite: "the pass planted",
    swapped_weights: "the pass planted",
    wrong_bias: "the pass planted",
    wrong_packing: "kernel",
    wrong_offset: "the memory plan",
}
