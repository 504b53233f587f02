"""RNN, GRU and LSTM. Each direction is one native loop, before which all inputs are projected at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from assay.onnx.ops.common import Lowering, np, widened
from assay.onnx.ops.named_activations import activation_named
from assay.onnx.ops.table import lowers
from assay.tracing.arrays.arguments import require_all
from assay.tracing.control.loops import scan

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# From the projected input and the states to the new states. The first of these is the output.
Step: TypeAlias = Callable[..., tuple[Any, ...]]


class _Side(NamedTuple):
    """What one direction has. The weights have a column for each element of each gate."""

    number: int
    recurrence: Any
    input_bias: Any
    state_bias: Any
    functions: list[Callable[[Any], Any]]
    clipped: Callable[[Any], Any]


def _gates(x: Any, count: int) -> list[Any]:
    size = x.shape[-1] // count
    return [x[..., gate * size : (gate + 1) * size] for gate in range(count)]


@lowers("RNN")
def rnn(
    node: Lowering,
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    **attributes: Any,
) -> Any:
    def cell(side: _Side) -> tuple[Any, Step]:
        (f,) = side.functions
        return side.input_bias + side.state_bias, lambda x, h: (f(side.clipped(x + h @ side.recurrence)),)

    return _layer(node, cell, 1, ["Tanh"], (x, w, r, b, lengths), [h], **attributes)


@lowers("GRU")
def gru(
    node: Lowering,
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Any:
    def cell(side: _Side) -> tuple[Any, Step]:
        (f, g), size = side.functions, r.shape[2]
        of_gates, of_candidate = side.recurrence[:, : 2 * size], side.recurrence[:, 2 * size :]
        gate_bias, late_bias = side.state_bias[: 2 * size], side.state_bias[2 * size :]

        def step(x: Any, h: Any) -> tuple[Any, ...]:
            mixed = h @ (side.recurrence if linear_before_reset else of_gates)
            update, reset = (
                f(side.clipped(a + b))
                for a, b in zip(_gates(x, 3), _gates(mixed[:, : 2 * size], 2), strict=False)
            )
            if linear_before_reset:
                recalled = reset * (mixed[:, 2 * size :] + late_bias)
            else:
                recalled = (reset * h) @ of_candidate + late_bias
            return ((1 - update) * g(side.clipped(x[:, 2 * size :] + recalled)) + update * h,)

        return side.input_bias + np.concatenate([gate_bias, np.zeros_like(late_bias)]), step

    return _layer(node, cell, 3, ["Sigmoid", "Tanh"], (x, w, r, b, lengths), [h], **attributes)


@lowers("LSTM")
def lstm(
    node: Lowering,
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> Any:
    def cell(side: _Side) -> tuple[Any, Step]:
        f, g, squash = side.functions
        holes = None if peepholes is None else _gates(widened(peepholes[side.number]), 3)

        def step(x: Any, h: Any, c: Any) -> tuple[Any, ...]:
            sums = _gates(x + h @ side.recurrence, 4)  # input, output, forget and the candidate

            def gate(number: int, c: Any) -> Any:
                return f(side.clipped(sums[number] if holes is None else sums[number] + holes[number] * c))

            taken = gate(0, c)
            c = (1 - taken if input_forget else gate(2, c)) * c + taken * g(side.clipped(sums[3]))
            return gate(1, c) * squash(c), c

        return side.input_bias + side.state_bias, step

    return _layer(node, cell, 4, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, b, lengths), [h, c], **attributes)


def _layer(
    node: Lowering,
    cell: Callable[[_Side], tuple[Any, Step]],
    gates: int,
    usual: list[str],
    operands: Sequence[Any],
    initial: Sequence[Any],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> Any:
    """`cell` gives the bias that goes into the input's projection, and the step."""
    if direction not in _BACKWARDS:
        raise ValueError(f"direction can't be {direction!r}")
    given, w, r, b, lengths = operands
    if not given.ndim == w.ndim == r.ndim == 3:
        raise ValueError("X, W and R must each have 3 axes")
    x = widened(given.swapaxes(0, 1) if layout else given)
    (steps, batch, width), sides, size = x.shape, len(_BACKWARDS[direction]), hidden_size or r.shape[2]
    w, r = _shaped("W", w, x, sides, gates * size, width), _shaped("R", r, x, sides, gates * size, size)
    b = _shaped("B", b, x, sides, 2 * gates * size)
    initial = [item.swapaxes(0, 1) if layout and item is not None else item for item in initial]
    initial = [_shaped("an initial state", item, x, sides, batch, size) for item in initial]
    if lengths is not None:
        lengths = lengths.reshape(batch, 1)
        problem = f"{node.node.op}: sequence_lens does not fit the input"
        require_all((lengths >= 0) & (lengths <= steps), ValueError, problem)
    alphas, betas, count = iter(activation_alpha), iter(activation_beta), len(usual)
    functions = [activation_named(node, name, alphas, betas) for name in activations or usual * sides]
    if len(functions) < count * sides:
        raise ValueError(f"it needs {count * sides} activations, not {len(functions)}")

    def clipped(x: Any) -> Any:
        return x if clip is None else np.clip(x, -clip, clip)

    results = []
    for number, is_backwards in enumerate(_BACKWARDS[direction]):
        own = functions[number * count : (number + 1) * count]
        input_bias, state_bias = _gates(b[number], 2)
        bias, step = cell(_Side(number, r[number].T, input_bias, state_bias, own, clipped))
        states = tuple(item[number] for item in initial)
        results.append(_run(step, x @ w[number].T + bias, states, lengths, is_backwards))
    y, *last = (
        np.stack([item.astype(given.dtype) for item in each], -3) for each in zip(*results, strict=True)
    )
    return (y.transpose(2, 0, 1, 3), *(item.swapaxes(0, 1) for item in last)) if layout else (y, *last)


def _shaped(name: str, given: Any, like: Any, *shape: Any) -> Any:
    """Zeros if it is left out."""
    if given is None:
        return np.zeros(shape, like.dtype)
    if given.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {given.shape}")
    return given.astype(like.dtype)


def _run(step: Step, inputs: Any, states: tuple[Any, ...], lengths: Any, is_backwards: bool) -> list[Any]:
    """The outputs, and the last states. Past its length a sequence keeps its states and gives zeros."""

    def turn(old: tuple[Any, ...], row: tuple[Any, Any]) -> tuple[Any, Any]:
        x, time = row
        new = step(x, *old)
        if lengths is None:
            return new, new[0]
        is_live = time < lengths
        kept = tuple(np.where(is_live, *pair) for pair in zip(new, old, strict=True))
        return kept, np.where(is_live, new[0], 0)

    times = None if lengths is None else np.arange(inputs.shape[0])
    last, outputs = scan(turn, states, (inputs, times), reverse=is_backwards)
    # As in ONNX Runtime, an empty sequence ends in zeros, whatever it began with.
    return [outputs, *(item if lengths is None else np.where(lengths > 0, item, 0) for item in last)]
