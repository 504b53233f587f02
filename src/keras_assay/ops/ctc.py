"""Connectionist temporal classification: the loss, and two ways to decode. Chances are held as logarithms."""

from __future__ import annotations

import math
from typing import Any

import numpy

from assay import nn
from assay.errors import error
from assay.tracing.control.loops import scan
from keras_assay.ops.common import array, floating, np, widened
from keras_assay.ops.table import NN, provides

_UNLIKELY = -1e5  # stands for what is impossible, so that a target that is too long has a finite loss
_NO_LABEL = -1


def _shifted(x: Any, first: Any) -> Any:
    """The rows, after one more element."""
    return np.concatenate([np.full((x.shape[0], 1), first, x.dtype), x], 1)


def _steps(scores: Any, lengths: Any) -> Any:
    """For each sequence and step, whether the step counts."""
    return np.arange(scores.shape[1]) < array(lengths, "int32")[:, None]


@provides(NN)
def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Any:
    """Follows, for each prefix of the target, the alignments that end in a blank and those that don't."""
    target, logs = array(target, "int32"), nn.log_softmax(widened(floating(output)))
    places = np.arange(target.shape[1] + 1)
    length = np.minimum(array(target_length, "int32"), target.shape[1])[:, None]
    target = np.where(places[1:] <= length, target, 0)  # the padding may hold anything
    of_labels = np.take_along_axis(logs, target[:, None, :], 2)
    # Two equal labels need a blank between them.
    toll = np.where(_shifted(target, _NO_LABEL)[:, :-1] == target, _UNLIKELY, 0).astype(logs.dtype)

    def step(before: Any, now: Any) -> Any:
        (blanks, labels), (of_label, of_blank, counts) = before, now
        previous = _shifted(labels, -math.inf)
        entered = np.logaddexp(blanks[:, :-1], previous[:, :-1] + toll)
        after = np.logaddexp(blanks, previous) + of_blank, np.logaddexp(labels, entered) + of_label
        return tuple(np.where(counts, new, old) for new, old in zip(after, before, strict=True)), None

    labels = np.full(target.shape, _UNLIKELY, logs.dtype)
    inputs = of_labels, logs[:, :, mask_index, None], _steps(logs, output_length)[..., None]
    blanks, labels = scan(step, (_shifted(labels, 0), labels), tuple(x.swapaxes(0, 1) for x in inputs))[0]
    return -np.where(places == length, np.logaddexp(blanks, _shifted(labels, -math.inf)), 0).sum(1)


@provides(NN)
def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Any, Any]:
    scores = widened(floating(inputs))
    blank = scores.shape[2] - 1 if mask_index is None else mask_index
    if strategy == "greedy":
        return _greedily(scores, _steps(scores, sequence_lengths), blank, merge_repeated)
    if strategy != "beam_search":
        raise error(ValueError, f"ctc_decode: strategy must be 'greedy' or 'beam_search', not {strategy!r}")
    if not 1 <= top_paths <= beam_width:
        raise error(ValueError, f"ctc_decode: top_paths must be from 1 to beam_width, not {top_paths}")
    paths, chances = _by_beams(nn.log_softmax(scores), _steps(scores, sequence_lengths), blank, beam_width)
    return paths[:, :top_paths].swapaxes(0, 1), chances[:, :top_paths]


def _greedily(scores: Any, counts: Any, blank: Any, merges: bool) -> tuple[Any, Any]:
    best = scores.argmax(2).astype(numpy.int32)
    is_kept = counts & (best != blank)
    if merges:
        is_kept = is_kept & (best != _shifted(best, _NO_LABEL)[:, :-1])
    path = np.take_along_axis(np.where(is_kept, best, _NO_LABEL), np.argsort(~is_kept, 1, stable=True), 1)
    return path[None], -np.where(counts, scores.max(2), 0).sum(1, keepdims=True)


def _by_beams(logs: Any, counts: Any, blank: Any, width: int) -> tuple[Any, Any]:
    """Prefix beam search: [batch, width, steps] paths, the likeliest first, and their chances."""
    batch, steps, count = logs.shape
    classes, places = np.arange(count, dtype=numpy.int32), np.arange(steps, dtype=numpy.int32)

    def step(before: Any, now: Any) -> Any:
        (paths, blanks, labels), (row, is_counted) = before, now
        total, lengths = np.logaddexp(blanks, labels), (paths != _NO_LABEL).sum(2, keepdims=True)
        is_last = places == lengths - 1
        last = np.where(is_last, paths, _NO_LABEL).max(2)
        repeats = last[..., None] == classes
        grown = np.where(repeats, blanks[..., None], total[..., None]) + row[:, None]
        grown = np.where(classes == blank, -math.inf, grown)

        # A path that grows into another beam joins that. The axes are batch, child and parent.
        is_parent = (np.where(is_last, _NO_LABEL, paths)[:, :, None] == paths[:, None]).all(3)
        is_parent &= ((last != _NO_LABEL) & (total > -math.inf))[..., None]
        offered = np.take_along_axis(grown.swapaxes(1, 2), np.maximum(last, 0)[..., None], 1)
        joined = np.where(is_parent, offered, -math.inf).max(2)
        is_taken = is_parent.swapaxes(1, 2).astype(row.dtype) @ repeats.astype(row.dtype) > 0
        stayed = np.logaddexp(labels + np.where(repeats, row[:, None], 0).sum(2), joined)

        # The column of the blank holds the beam itself.
        labels = np.where(classes == blank, stayed[..., None], np.where(is_taken, -math.inf, grown))
        blanks = np.where(classes == blank, total[..., None] + row[:, None], -math.inf)
        blanks, labels = (x.reshape(batch, width * count) for x in (blanks, labels))
        best = nn.top_k(np.logaddexp(blanks, labels), width)[1][..., None]
        paths, lengths = (np.take_along_axis(x, best // count, 1) for x in (paths, lengths))
        label = (best % count).astype(numpy.int32)
        paths = np.where((places == lengths) & (label != blank), label, paths)
        chances = (np.take_along_axis(x, best[..., 0], 1) for x in (blanks, labels))
        kept = (np.where(is_counted, new, old) for new, old in zip(chances, before[1:], strict=True))
        return (np.where(is_counted[..., None], paths, before[0]), *kept), None

    nothing = np.full((batch, width), -math.inf, logs.dtype)
    start = np.full((batch, width, steps), _NO_LABEL, numpy.int32), _shifted(nothing[:, 1:], 0), nothing
    paths, blanks, labels = scan(step, start, (logs.swapaxes(0, 1), counts.T[..., None]))[0]
    return paths, np.logaddexp(blanks, labels)
