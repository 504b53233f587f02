"""The time that each kernel takes within a whole program, where its data is as cold as it really is."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from assay.ir.graph import Array
from assay.runtime import runner

TIMED_SECONDS = 0.5


class Stopwatch:
    """`launches` has the function and the row of each launch in a table, in the program's order."""

    def __init__(self, words: Array, launches: Sequence[tuple[str, int]]) -> None:
        self._words, self._launches = words, launches

    @staticmethod
    def of(call: Callable[..., Any]) -> Stopwatch:
        """That of a linked program."""
        watch: Stopwatch = call.__self__.stopwatch  # type: ignore[attr-defined]
        return watch

    def start(self) -> None:
        for _, row in self._launches:
            self._words[row + runner.NANOSECONDS] = 0
        self._words[runner.IS_TIMED] = 1

    def _finish(self) -> list[tuple[str, float]]:
        """The name and the seconds of each launch."""
        self._words[runner.IS_TIMED] = 0
        return [(name, int(self._words[row + runner.NANOSECONDS]) / 1e9) for name, row in self._launches]

    def stop(self, kernels: Sequence[str]) -> list[float | None]:
        """The seconds of each of these uses of a kernel. None for one that has no launches of its own."""
        times: dict[str, list[float]] = defaultdict(list)
        for function, taken in self._finish():
            times[function].append(taken)
        phases: dict[str, list[list[float]]] = defaultdict(list)
        for function, of_uses in times.items():
            phases[function.partition("_")[0]].append(of_uses)
        uses, seen = Counter(kernels), Counter[str]()
        seconds: list[float | None] = []
        for name in kernels:
            is_whole = phases[name] and not any(len(phase) % uses[name] for phase in phases[name])
            own = (_part(phase, seen[name], uses[name]) for phase in phases[name])
            seconds.append(sum(own) if is_whole else None)
            seen[name] += 1
        return seconds


def median_times(
    names: Sequence[Sequence[str]],
    watches: Sequence[Stopwatch],
    run: Callable[[], object],
    seconds: float = TIMED_SECONDS,
) -> list[list[float | None]]:
    """For each program, the median of each of its kernels over at least three runs."""
    runs: list[list[list[float | None]]] = []
    deadline = time.perf_counter() + seconds
    while len(runs) < 3 or (len(runs) < 1000 and time.perf_counter() < deadline):
        for watch in watches:
            watch.start()
        try:
            run()
        finally:
            runs.append([watch.stop(kernels) for watch, kernels in zip(watches, names, strict=True)])
    return [[*map(_median, zip(*of_runs, strict=True))] for of_runs in zip(*runs, strict=True)]


def _median(times: Sequence[float | None]) -> float | None:
    known = sorted(seconds for seconds in times if seconds is not None)
    return known[len(known) // 2] if known else None


def _part(times: Sequence[float], use: int, uses: int) -> float:
    """A kernel may launch one function several times."""
    count = len(times) // uses
    return sum(times[use * count : (use + 1) * count])
