"""Chooses a scatter's or a sort's method, and makes the CPU's cases importable."""

import sys
from pathlib import Path

from assay import generate
from assay.gpu.order import OrderConfig
from assay.gpu.scatter import ScatterConfig

sys.path.append(str(Path(__file__).parents[1] / "backend"))


def use_method(monkeypatch, method):
    """Whether or not the formula offers it. A tuple is for sorts."""
    config = OrderConfig(method) if isinstance(method, tuple) else ScatterConfig(method)
    usual = generate.candidates

    def candidates(kernel, machine):
        configs = usual(kernel, machine)
        return [config] if isinstance(configs[0], type(config)) else configs

    monkeypatch.setattr(generate, "candidates", candidates)
