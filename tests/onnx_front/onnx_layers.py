"""Puts many forms of an op side by side in one model, so that they share a compile."""

import numpy as np
import pytest
from onnx_cases import compare, model_of, node, sample

MICROSOFT = "com.microsoft"


def form(op, *operands, outputs=1, **attributes):
    """An operand is the name of a feed, an array for a weight, a form, or None. `outputs` may be flags."""
    return op, operands, [True] * outputs if isinstance(outputs, int) else outputs, attributes


def weight(*shape, dtype=np.float32, seed=1, scale=0.5):
    return (sample(shape, seed=seed) * np.float32(scale)).astype(dtype)


def model_with(forms, feeds, opset=21):
    nodes, weights = [], {}

    def name_of(operand):
        if isinstance(operand, tuple):
            return added(*operand)
        if operand is None or isinstance(operand, str):
            return operand or ""
        weights[name := f"weight{len(weights)}"] = operand
        return name

    def added(op, operands, outputs, attributes):
        inputs = list(map(name_of, operands))
        label = f"{len(nodes)} {op} {attributes}"  # to show in a failure
        names = [f"{label} output {place}" if wanted else "" for place, wanted in enumerate(outputs)]
        nodes.append(node(op, inputs, names, **attributes))
        return names[0]

    for each in forms:
        added(*each)
    return model_of(nodes, feeds, weights, opset=opset)


def agree(forms, feeds, opset=21, rtol=1e-4, atol=1e-5, **options):
    return compare(model_with(forms, feeds, opset), feeds, rtol=rtol, atol=atol, **options)


def some_then_all(name, forms, step):
    """Each `step`th form by default, and all of them in the full suite."""
    cases = [pytest.param(forms[::step], id="some"), pytest.param(forms, id="all", marks=pytest.mark.full)]
    return pytest.mark.parametrize(name, cases)


def kernels_of(forms, feed, opset=21):
    """The ops of each kernel, once the answers have been compared."""
    return [list(kernel.ops) for kernel in agree(forms, feed, opset).session.explain(feed).kernels]
