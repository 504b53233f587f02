"""A collective as a list of calls of the MPI library that mpi4py has loaded.

mpi4py gives each handle as an integer, whether the library's handles are ints (MPICH) or pointers (Open MPI).
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from assay.errors import error
from assay.ir.graph import Array, TensorType
from assay.ops import Collective
from assay.ops.exchange import ARGUMENTS, NUMBER, SOURCE, STATUS, TARGET
from assay.parallel import world
from assay.parallel.launcher import address_of
from assay.runtime import runner
from assay.runtime.shared import runtime

_DATATYPES = {"f32": "FLOAT", "f64": "DOUBLE", "c64": "FLOAT", "c128": "DOUBLE"}
_DATATYPES |= {f"{sign}{bits}": f"UINT{bits}_T" for sign in "iu" for bits in (32, 64)}  # these wrap round
_STATUS_WORDS = 16  # more than any library's MPI_Status
# A library sums through a buffer of the message's size. A larger one is new memory, and leaves the cache.
SUMMED_AT_ONCE = 1 << 22


class _At(NamedTuple):
    base: int
    offset: int = 0


class MpiCalls:
    """The function of an `Exchange`. `largest` is the most bytes that any rank has in this collective."""

    def __init__(
        self, ranks: world.Ranks, group: Any, op: Collective, type: TensorType, largest: int
    ) -> None:
        self.__name__ = op.kind
        self._mpi, self._group, self._op, self._result = ranks.mpi, group, op, op.infer(type)
        self._arrays: list[Array] = []  # that the calls point to
        self._row = type.dtype.size * math.prod(cast(tuple[int, ...], type.shape[1:]))
        self._bytes = type.dtype.size * cast(int, type.count)
        self._is_large = largest > world.LARGEST_MESSAGE
        if op.kind in ("all_reduce", "reduce_scatter"):
            self._datatype = getattr(self._mpi, _DATATYPES[type.dtype.name])
        calls = [self._encode(*call) for call in getattr(self, f"_{op.kind}")()] if largest else []
        self.words = np.array([0, ranks.finished.ctypes.data, len(calls), *itertools.chain(*calls)], np.int64)

    def __call__(self, x: Array) -> tuple[Array]:
        if self._op.kind == "all_reduce":
            result = x = np.array(x, order="C")
        else:
            result, x = np.empty(cast(tuple[int, ...], self._result.shape), x.dtype), np.ascontiguousarray(x)
        if runtime().step(runner.EXCHANGE, self.words.ctypes.data, x.ctypes.data, result.ctypes.data):
            self.raise_failure()
        return (result,)

    def raise_failure(self) -> None:
        reason = self._mpi.Get_error_string(int(self.words[STATUS]))
        raise error(RuntimeError, f"MPI failed in {self._op.kind}: {reason}")

    def _all_reduce(self) -> Iterator[tuple[Any, ...]]:
        mpi, unit = self._mpi, self._datatype.Get_size()
        for at, size in _chunks(TARGET, 0, self._bytes, SUMMED_AT_ONCE):
            yield "Allreduce", int(mpi.IN_PLACE), at, size // unit, self._datatype, mpi.SUM, self._group

    def _reduce_scatter(self) -> Iterator[tuple[Any, ...]]:
        unit, sum_of = self._datatype.Get_size(), (self._datatype, self._mpi.SUM)
        starts, sizes = self._pieces(self._op.sent)
        if not self._is_large:
            counts, target = [size // unit for size in sizes], self._buffer(TARGET, sizes[self._op.position])
            name, count = (
                ("Reduce_scatter_block", counts[0]) if len({*sizes}) == 1 else ("Reduce_scatter", counts)
            )
            yield name, self._buffer(SOURCE, self._bytes), target, count, *sum_of, self._group
            return
        for root, start in enumerate(starts):
            for at, size in _chunks(SOURCE, start, sizes[root]):
                yield "Reduce", at, _At(TARGET, at.offset - start), size // unit, *sum_of, root, self._group

    def _all_gather(self) -> Iterator[tuple[Any, ...]]:
        byte, (starts, sizes) = self._mpi.BYTE, self._pieces(self._op.received)
        if self._is_large:
            yield from self._in_pairs([0] * len(sizes), [self._bytes] * len(sizes))
        else:
            source, target = self._buffer(SOURCE, self._bytes), self._buffer(TARGET, sum(sizes))
            # Libraries have better algorithms for equal pieces.
            name, *pieces = (
                ("Allgather", self._bytes) if len({*sizes}) == 1 else ("Allgatherv", sizes, starts)
            )
            yield name, source, self._bytes, byte, target, *pieces, byte, self._group

    def _all_to_all(self) -> Iterator[tuple[Any, ...]]:
        byte, (offsets, sent), (starts, sizes) = (
            self._mpi.BYTE,
            *map(self._pieces, (self._op.sent, self._op.received)),
        )
        if self._is_large:
            yield from self._in_pairs(offsets, sent)
        else:
            source, target = self._buffer(SOURCE, self._bytes), self._buffer(TARGET, sum(sizes))
            yield "Alltoallv", source, sent, offsets, byte, target, sizes, starts, byte, self._group

    def _in_pairs(self, offsets: Sequence[int], sent: Sequence[int]) -> Iterator[tuple[Any, ...]]:
        """A collective's counts and offsets have 32 bits, so more than that goes from rank to rank."""
        byte, (starts, sizes) = self._mpi.BYTE, self._pieces(self._op.received)
        request, status = (self._address(np.zeros(words, np.int64)) for words in (1, _STATUS_WORDS))
        for shift in range(len(sizes)):
            to, origin = ((self._op.position + sign * shift) % len(sizes) for sign in (1, -1))
            chunks = _chunks(SOURCE, offsets[to], sent[to]), _chunks(TARGET, starts[origin], sizes[origin])
            for going, coming in itertools.zip_longest(*chunks):
                if coming:
                    yield "Irecv", *coming, byte, origin, 0, self._group, request
                if going:
                    yield "Send", *going, byte, to, 0, self._group
                if coming:
                    yield "Wait", request, status

    def _pieces(self, rows: Sequence[int]) -> tuple[list[int], list[int]]:
        """Where each starts and how long it is, in bytes."""
        sizes = [count * self._row for count in rows]
        return [*itertools.accumulate(sizes[:-1], initial=0)], sizes

    def _buffer(self, base: int, size: int) -> _At | int:
        """An empty array may have the address of another, which MPI would refuse."""
        return _At(base) if size else self._address(np.zeros(1, np.int64))

    def _address(self, array: Array) -> int:
        self._arrays.append(array)
        return int(array.ctypes.data)

    def _encode(self, function: str, *arguments: Any) -> list[int]:
        words = [_function(self._mpi, function)]
        for x in (*arguments, *[0] * (ARGUMENTS - len(arguments))):
            if isinstance(x, list):
                x = self._address(np.array(x, np.intc))
            words += x if isinstance(x, _At) else (NUMBER, x if isinstance(x, int) else _handle(self._mpi, x))
        return words


def _chunks(base: int, start: int, size: int, most: float = math.inf) -> list[tuple[_At, int]]:
    step = int(min(most, world.LARGEST_MESSAGE))
    return [(_At(base, start + done), min(size - done, step)) for done in range(0, size, step)]


@functools.cache
def _function(mpi: Any, name: str) -> int:
    return address_of(mpi, f"MPI_{name}")


def _handle(mpi: Any, item: Any) -> int:
    """Signed, as the words are: a negative int comes widened to 64 bits without its sign."""
    return int(np.uint64(mpi._handleof(item)).astype(np.int64))
