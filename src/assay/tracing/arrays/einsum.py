"""`einsum`, as a sequence of products of two terms."""

from __future__ import annotations

import itertools
import math
import operator
import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from assay.ir.dtypes import F32
from assay.ir.graph import Value
from assay.ir.size import Dim
from assay.ops import Iota, Slice
from assay.tracing.arrays.broadcasting import broadcast_dims, deliver
from assay.tracing.arrays.contractions import Term, contract, summed
from assay.tracing.arrays.operands import as_array, common_type, element_type, require_cast
from assay.tracing.arrays.shapes import transposed, unknown_aliasing
from assay.tracing.arrays.state import active
from assay.tracing.arrays.table import implements
from assay.tracing.arrays.traced_array import TracedArray, new_array

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _as_text(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands, also of the form in which each operand has a list of numbers."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]

    def text(numbers: Any) -> str:
        if any(number is not ... and not 0 <= number < len(_LETTERS) for number in numbers):
            raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
        return "".join("..." if number is ... else _LETTERS[operator.index(number)] for number in numbers)

    inputs = ",".join(map(text, arguments[1::2]))
    return (
        (f"{inputs}->{text(arguments[-1])}", arguments[:-1:2])
        if len(arguments) % 2
        else (inputs, arguments[::2])
    )


def _labels(subscripts: str, rank: int, what: str) -> list[Hashable]:
    """A letter stands for itself. The axes under an ellipsis are numbered from the right: ..., -2, -1."""
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", subscripts):
        raise ValueError(f"invalid subscripts {subscripts!r} for {what} in einstein sum subscripts string")
    before, ellipsis, after = subscripts.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0:
        raise ValueError(f"einstein sum subscripts string contains too many subscripts for {what}")
    if hidden and not ellipsis:
        raise ValueError(
            f"{what} has more dimensions than subscripts given in einstein sum, but no '...' ellipsis"
        )
    return [*before, *range(-hidden, 0), *after]


def _parse(text: str, arrays: list[TracedArray]) -> tuple[list[list[Hashable]], list[Hashable]]:
    left, arrow, right = text.partition("->")
    parts = left.split(",")
    if len(parts) != len(arrays):
        amount = "fewer" if len(arrays) < len(parts) else "more"
        raise ValueError(
            f"{amount} operands provided to einstein sum function than specified in the subscripts string"
        )
    inputs = [
        _labels(part, x.ndim, f"operand {i}") for i, (part, x) in enumerate(zip(parts, arrays, strict=True))
    ]
    counts = Counter(itertools.chain(*inputs))
    if not arrow:
        right = "..." + "".join(
            sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
        )
    hidden = sum(isinstance(label, int) for label in counts)
    output = _labels(right, hidden + len(right.replace("...", "")), "the output")
    for label, n in Counter(output).items():
        if n > 1 or label not in counts:
            problem = "multiple times" if n > 1 else "which never appeared in an input"
            raise ValueError(f"einstein sum subscripts string includes output subscript {label!r} {problem}")
    return inputs, output


def _without_repeats(value: Value, labels: list[Hashable]) -> Term:
    """Takes the diagonal wherever two axes have one label."""
    trace = active()
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        size, rest = value.shape[pair[0]], tuple(value.shape[axis] for axis in others)
        if not trace.sizes.equal(size, value.shape[pair[1]]):
            raise ValueError(f"dimensions in an operand for collapsing index {repeated[0]!r} don't match")
        value = trace.reshape(trace.transpose(value, (*others, *pair)), (*rest, size, size))
        if isinstance(size, int):
            window = Slice((0,) * (len(rest) + 1), (*rest, size), (*(1,) * len(rest), size + 1))
            value = trace.add(window, trace.reshape(value, (*rest, size * size)))
        else:  # a slice's step can't be symbolic
            index = trace.shared(Iota(size))
            places = (trace.broadcast(x, value.shape) for x in (index, trace.reshape(index, (size, 1))))
            masked = trace.apply("where", trace.apply("equal", *places), value, 0)
            value = summed(Term(masked, tuple(range(len(rest) + 2))), range(len(rest) + 1)).value
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return Term(value, tuple(labels))


def _label_sizes(terms: list[Term]) -> dict[Hashable, Dim]:
    labels = list(dict.fromkeys(label for term in terms for label in term.labels))
    shapes = [tuple(t.value.shape[t.labels.index(x)] if x in t.labels else 1 for x in labels) for t in terms]
    return dict(zip(labels, broadcast_dims(shapes), strict=True))


@implements(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "safe",
    order: Any = "K",
    optimize: Any = False,
) -> TracedArray:
    trace = active()
    text, given = _as_text(operands)
    arrays = [as_array(x) for x in given]
    inputs, output = _parse(text, arrays)
    only_moves = len(arrays) == 1 and out is None and set(output) == set(inputs[0])  # NumPy gives a view
    if only_moves and len(output) == arrays[0].ndim:
        view = transposed(arrays[0], tuple(map(inputs[0].index, output)))
        return view if view.dims else new_array(view.read(), is_scalar=True)
    element = common_type(arrays) if dtype is None or only_moves else element_type(dtype)
    if element.name == "bf16" and not only_moves:
        raise TypeError("invalid data type for einsum")
    for x in arrays:
        require_cast(x, element, casting)
    values = [
        trace.convert(trace.convert(x.read(), element), F32 if element.is_half else element) for x in arrays
    ]
    terms = list(map(_without_repeats, values, inputs))
    size = _label_sizes(terms)
    terms = [
        Term(trace.broadcast(t.value, tuple(size[label] for label in t.labels)), t.labels) for t in terms
    ]

    def needed(*without: int) -> set[Hashable]:
        return {
            *output,
            *(label for i, term in enumerate(terms) if i not in without for label in term.labels),
        }

    def result_size(pair: tuple[int, int]) -> int:
        labels = {*terms[pair[0]].labels, *terms[pair[1]].labels} & needed(*pair)
        return math.prod(trace.sizes.typical(size[label]) for label in labels)

    terms = [summed(term, needed(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[i] = contract(terms[i], terms[j], needed(i, j))
        del terms[j]
    is_fortran = order == "F" and not only_moves
    memory_order = tuple(reversed(range(len(output)))) if is_fortran else None
    result = new_array(trace.convert(terms[0].arranged(output), element), memory_order, False, is_scalar=True)
    if only_moves:
        result.storage.may_be(arrays[0].storage, unknown_aliasing("einsum"))
    return deliver(result, out)
