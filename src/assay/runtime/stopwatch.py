"""The time that each kernel takes within a whole program, where its data is as cold as it really is."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from assay.ir.graph import Array
from assay.runtime import runner


class Stopwatch:
    """`launches` has the function and the row of each launch in a table, in the program's order."""

    def __init__(self, words: Array, launches: Sequence[tuple[str, int]]) -> None:
        self._words, self._launches = words, launches

    @staticmethod
    def of(call: Callable[..., Any]) -> Stopwatch:
        """That of a linked program."""
        return next(item for item in call.__self__.keep if type(item) is Stopwatch)  # type: ignore[attr-defined]

    def start(self) -> None:
        for _, row in self._launches:
            self._words[row + runner.NANOSECONDS] = 0
        self._words[runner.IS_TIMED] = 1

    def stop(self, kernels: Sequence[str]) -> list[float | None]:
        """The seconds of each of these uses of a kernel. None for one that has no launches of its own."""
        self._words[runner.IS_TIMED] = 0
        times: dict[str, list[int]] = defaultdict(list)
        for function, row in self._launches:
            times[function].append(int(self._words[row + runner.NANOSECONDS]))
        phases: dict[str, list[list[int]]] = defaultdict(list)
        for function, of_uses in times.items():
            phases[function.partition("_")[0]].append(of_uses)
        uses, seen = Counter(kernels), Counter[str]()
        seconds: list[float | None] = []
        for name in kernels:
            # A short loop is one step, so the launches in it are missing.
            is_whole = phases[name] and all(len(phase) == uses[name] for phase in phases[name])
            seconds.append(sum(phase[seen[name]] for phase in phases[name]) / 1e9 if is_whole else None)
            seen[name] += 1
        return seconds
