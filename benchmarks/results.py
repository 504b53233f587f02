"""What a run measured, and the figures that follow from it."""

import statistics
from dataclasses import dataclass, field

from benchmarks.rows import BROADCAST_ROWS, ROWS

CHECK_MODES = ("off", "first")


@dataclass
class Machine:
    cpu: str
    cores: int
    target: str
    fma_peak: float = 0.0  # float32 operations a second
    bandwidth: float = 0.0  # bytes a second


@dataclass
class Result:
    row: str
    seconds: dict[str, float] = field(default_factory=dict)  # this and the next two are by engine
    forms: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    bytes: int = 0
    first_call_seconds: dict[str, float] = field(default_factory=dict)  # this and the next are by check mode
    peak_bytes: dict[str, int | None] = field(default_factory=dict)
    # What a new process's first call takes over a later one, with checks on and the program in the cache.
    warm_extra_seconds: float | None = None
    extras: dict[str, float] = field(default_factory=dict)  # further columns, by their titles

    def ratio(self) -> float | None:
        peers = [seconds for engine, seconds in self.seconds.items() if not engine.startswith("assay")]
        # A peer that failed might have been the fastest.
        if not peers or "assay" not in self.seconds or self.errors:
            return None
        return min(peers) / self.seconds["assay"]

    def share(self, machine: Machine) -> float | None:
        """Assay's share of the limit that bounds the row."""
        row = ROWS[self.row]
        if "assay" not in self.seconds:
            return None
        if row.flops:
            peak = machine.fma_peak / (2 if row.dtype == "float64" else 1)
            return row.flops / self.seconds["assay"] / peak
        return self.bytes / self.seconds["assay"] / machine.bandwidth if row.streams else None


@dataclass
class Summary:
    rows: int
    geometric_mean: float
    without_broadcast_rows: float | None
    lowest_row: str
    lowest_ratio: float


def summarize(results: list[Result]) -> Summary | None:
    ratios = {result.row: ratio for result in results if (ratio := result.ratio())}
    if not ratios:
        return None
    rest = [ratio for name, ratio in ratios.items() if name not in BROADCAST_ROWS]
    lowest = min(ratios, key=ratios.__getitem__)
    return Summary(
        rows=len(ratios),
        geometric_mean=statistics.geometric_mean(ratios.values()),
        without_broadcast_rows=statistics.geometric_mean(rest) if 0 < len(rest) < len(ratios) else None,
        lowest_row=lowest,
        lowest_ratio=ratios[lowest],
    )
