"""Runs a program with each candidate of its tiled kernels, and makes the CPU's cases importable."""

import functools
import sys
from pathlib import Path

import numpy as np

import assay
from assay.compile import compile_graph
from assay.tracing import attempt

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("backend", "attention")]


def device_for(seed):
    """Both widths of a warp, and another interleaving each time; or else pytest's `--device`."""
    if (chosen := assay.jit.__kwdefaults__["device"]) != "cpu":
        return chosen
    return f"gpu-sim:{('sm_80', 'gfx90a')[seed % 2]}:{seed:d}"


def check_for(seed):
    """A candidate that fails a check is an error here, so the sweeps also look for false alarms."""
    return "first" if seed % 5 == 4 else "off"


def whole_numbers(*shape, dtype="float32", seed=0):
    """Every order of summing gives the same bits."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


class Choice:
    """Takes the candidate with this number, or this very config. It notes what it took, and of how many."""

    def __init__(self, wanted=0):
        self.wanted, self.taken, self.count = wanted, [], 0

    def __call__(self, configs):
        own = [config for config in configs if config.algorithm in ("tile", "direct", "blocked")]
        if not own:
            return configs[0]
        if not isinstance(self.wanted, int):
            configs.append(self.wanted)
        self.taken.append(own[self.wanted % len(own)] if isinstance(self.wanted, int) else self.wanted)
        self.count = max(self.count, len(own))
        return self.taken[-1]


def each_choice():
    choice = Choice(0)
    yield choice
    assert choice.taken
    yield from map(Choice, range(1, choice.count))


def jitted(function, monkeypatch, choice, seed=0, check="off"):
    monkeypatch.setattr(attempt, "compile_graph", functools.partial(compile_graph, choose=choice))
    return assay.jit(function, device=device_for(seed), strict=True, check=check)
