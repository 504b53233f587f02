"""Sequences and optionals. While a graph is traced they are Python's lists and None, so they cost nothing."""

from __future__ import annotations

from typing import Any

import numpy

from assay.onnx import lists
from assay.onnx.ops.common import Lowering, axis_of, np
from assay.onnx.ops.moving import moves, only
from assay.onnx.ops.slicing import cut_into
from assay.onnx.ops.table import lowers
from assay.onnx.values import Narrow
from assay.tracing.arrays.state import NoLowering


def _position(node: Lowering, given: Any) -> int | None:
    return None if given is None else int(only(node.value(given).ravel().tolist(), "the position"))


@lowers("SequenceEmpty")
def sequence_empty(node: Lowering, *, dtype: int = 1) -> Any:
    return []


@lowers("SequenceConstruct", narrow=True)
def sequence_construct(node: Lowering, *parts: Any) -> Any:
    return list(parts)


@lowers("SequenceLength", narrow=True)
def sequence_length(node: Lowering, sequence: list[Any]) -> Any:
    return lists.length(sequence)


@lowers("SequenceAt", narrow=True)
def sequence_at(node: Lowering, sequence: list[Any], position: Any) -> Any:
    return lists.at(sequence, _position(node, position))


@lowers("SequenceInsert", narrow=True)
def sequence_insert(node: Lowering, sequence: list[Any], x: Any, position: Any = None) -> Any:
    return lists.insert(sequence, x, _position(node, position))


@lowers("SequenceErase", narrow=True)
def sequence_erase(node: Lowering, sequence: list[Any], position: Any = None) -> Any:
    return lists.erase(sequence, _position(node, position))


@moves("SplitToSequence")
def split_to_sequence(node: Lowering, x: Any, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    axis = axis_of(axis, x.ndim)
    if split is not None and split.ndim:
        return cut_into(x, axis, node.ints(split))
    longest, size = 1 if split is None else int(node.value(split)), x.shape[axis]
    if longest < 1:
        raise ValueError(f"the length of a part can't be {longest}")
    (count,) = node.held([(size + longest - 1) // longest])
    if count > lists.LONGEST_TRACED:
        raise NoLowering(f"it gives over {lists.LONGEST_TRACED} tensors")
    parts = cut_into(x, axis, [longest] * (count - 1) + [size - longest * (count - 1)] * bool(count))
    return parts if keepdims or split is not None else [part.squeeze(axis) for part in parts]


@lowers("ConcatFromSequence", narrow=True)
def concat_from_sequence(node: Lowering, sequence: list[Any], *, axis: int, new_axis: int = 0) -> Any:
    join = np.stack if new_axis else np.concatenate
    if sequence and type(sequence[0]) is Narrow:
        return Narrow(join([x.bits for x in sequence], axis), sequence[0].dtype)
    return join(sequence, axis)


@lowers("SequenceMap", narrow=True)
def sequence_map(node: Lowering, *operands: Any, body: Any) -> Any:
    turns = [node.inline(body, arguments) for arguments in lists.mapped(operands)]
    return tuple([turn[place] for turn in turns] for place in range(len(body.outputs)))


@lowers("Optional", narrow=True)
def optional(node: Lowering, x: Any = None, *, type: Any = None) -> Any:
    return x


@lowers("OptionalHasElement", narrow=True)
def optional_has_element(node: Lowering, x: Any = None) -> Any:
    return numpy.array(x is not None)


@lowers("OptionalGetElement", narrow=True)
def optional_get_element(node: Lowering, x: Any) -> Any:
    return lists.element(x)
