"""What samples of time say: how long a candidate takes, how sure that is, and which candidate wins."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

LEAST_ROUNDS, MOST_ROUNDS = 5, 21
_LEAST_GAIN = 0.03
_DEVIATIONS = 2.5  # how many standard errors a gain must be
_PRECISE = 0.01
_NOISE_OF_FEW = 0.1  # a few samples may agree by chance
_HOPELESS = 1.5  # times the best
_SETTLED = 2.0  # half of the samples must lie within this factor


class Time(NamedTuple):
    seconds: float
    noise: float  # the standard error, as a share of `seconds`


def summarise(samples: Sequence[float]) -> Time:
    """Other work only ever adds time, so the faster half says most. Of scattered samples, the fastest."""
    ordered = sorted(samples)
    faster = ordered[: len(ordered) // 2 + 1]
    seconds = statistics.median(faster)
    noise = (faster[-1] - faster[0]) / seconds / math.sqrt(len(samples))
    noise = noise if len(samples) >= LEAST_ROUNDS else max(noise, _NOISE_OF_FEW)
    return Time(seconds if is_settled(samples) else ordered[0], noise)


def is_settled(samples: Sequence[float]) -> bool:
    ordered, half = sorted(samples), (len(samples) - 1) // 2
    return any(high <= _SETTLED * low for low, high in zip(ordered, ordered[half:], strict=False))


def contenders(samples: Mapping[str, Sequence[float]], default: str | None) -> list[str]:
    """The candidates that another round might tell more about."""
    times = {name: summarise(own) for name, own in samples.items()}
    best = min((time.seconds for time in times.values()), default=0.0)
    close = [name for name, own in samples.items() if min(own) < _HOPELESS * best]
    if len(close) < 2 or all(times[name].noise < _PRECISE for name in close):
        close = []
    return [
        name
        for name, own in samples.items()
        if name in close or not is_settled(own) or (close and name == default)
    ]


def winner(times: Mapping[str, Time], default: str) -> str:
    """The fastest of those that clearly beat the default, or else the default."""
    usual = times[default]

    def beats(time: Time) -> bool:
        doubt = _DEVIATIONS * math.hypot(time.noise, usual.noise)
        return usual.seconds > time.seconds * (1 + max(_LEAST_GAIN, doubt))

    return min((name for name, time in times.items() if beats(time)), key=times.__getitem__, default=default)
