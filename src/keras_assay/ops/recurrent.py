"""The loop of a recurrent layer."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from keras.src import tree

from keras_assay.ops.common import array, np
from keras_assay.ops.control import arrays, each, scan, unrolled_scan
from keras_assay.ops.table import RNN, provides
from keras_assay.tensor import wrapped


@provides(RNN, calls_back=True)
def rnn(
    step_function: Callable[..., Any],
    inputs: Any,
    initial_states: Sequence[Any],
    go_backwards: bool = False,
    mask: Any = None,
    constants: Sequence[Any] | None = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> tuple[Any, Any, Any]:
    """Gives the last output, the outputs in the order in which they were made, and the last states."""

    def swapped(nest: Any) -> Any:
        return nest if time_major else each(lambda x: np.swapaxes(x, 0, 1), nest)

    inputs, mask = swapped(arrays(inputs)), swapped(None if mask is None else array(mask, "bool"))
    if mask is not None and mask.ndim > 2:
        mask = np.any(mask, axis=tuple(range(2, mask.ndim)))
    step = _Step(step_function, constants or (), repeats_state=not (zero_output_for_mask or unroll))
    count = tree.flatten(inputs)[0].shape[0]
    states, outputs = (unrolled_scan if unroll else scan)(
        step, list(initial_states), (inputs, mask), count, go_backwards
    )
    if mask is not None and zero_output_for_mask:
        outputs = each(lambda x: _chosen(mask, x, np.zeros_like(x)), outputs)
    elif mask is not None and not step.repeats_state:
        blank = each(lambda x: np.zeros(x.shape[1:], x.dtype), outputs)
        outputs = scan(_repeat_output, blank, (outputs, mask), reverse=go_backwards)[1]
    if go_backwards:
        outputs = each(lambda x: x[::-1], outputs)
    if step.output_place is not None and (mask is None or step.repeats_state):
        last = tree.flatten(states)[step.output_place]  # so no stack is kept for it, nor for its gradient
    else:
        last = each(operator.itemgetter(-1), outputs)
    return last, swapped(outputs if return_all_outputs else each(lambda x: x[None], last)), states


class _Step:
    """One step for the whole batch. A masked sequence keeps its states."""

    def __init__(self, function: Callable[..., Any], constants: Sequence[Any], repeats_state: bool) -> None:
        self._function, self._constants = function, constants
        self.repeats_state = repeats_state  # a masked step gives the first state of the last cell
        self.output_place: int | None = None  # of the state that is also the output

    def __call__(self, states: Any, row: Any) -> tuple[Any, Any]:
        inputs, mask = row
        output, new = self._function(wrapped(inputs), [*wrapped(states), *self._constants])
        olds, news = tree.flatten(states), tree.flatten(new)
        self.output_place = next((place for place, x in enumerate(news) if x is output), None)
        if mask is None:
            return tree.pack_sequence_as(states, news), output
        news = [_chosen(mask, *pair) for pair in zip(news, olds, strict=True)]
        place = len(olds) - len(tree.flatten(states[-1])) if tree.is_nested(states[0]) else 0
        if tree.is_nested(output) or output.shape != olds[place].shape:
            self.repeats_state = False
        if self.repeats_state and self.output_place == place:
            output = news[place]
        elif self.repeats_state:
            output, self.output_place = _chosen(mask, output, olds[place]), None
        return tree.pack_sequence_as(states, news), output


def _repeat_output(before: Any, row: Any) -> tuple[Any, Any]:
    output = each(lambda new, old: _chosen(row[1], new, old), row[0], before)
    return output, output


def _chosen(mask: Any, new: Any, old: Any) -> Any:
    mask, new = array(mask), array(new)
    return np.where(mask[(..., *[None] * (new.ndim - mask.ndim))], new, array(old, new.dtype))


@provides(RNN, "lstm", "gru", "bidirectional_lstm", "bidirectional_gru", calls_back=True)
def whole_layer(*args: Any, **kwargs: Any) -> NoReturn:
    """Keras then goes through `rnn`. The compiler rearranges that loop, whatever the cell."""
    raise NotImplementedError


@provides(RNN)
def cudnn_ok(*args: Any, **kwargs: Any) -> bool:
    return False
