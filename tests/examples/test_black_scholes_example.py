"""examples/black_scholes.py, which `make demo` runs, gives the right prices."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import assay

SCRIPT = str(Path(__file__).parents[2] / "examples" / "black_scholes.py")


def test_the_prices_are_the_expected_payoffs():
    spot, strike, years, volatility = np.array([[42, 100], [40, 130], [0.5, 2], [0.2, 0.4]])
    compiled = assay.jit(runpy.run_path(SCRIPT)["black_scholes"], strict=True)
    prices = compiled(spot, strike, years, volatility, 0.1)
    shock = np.linspace(-10, 10, 20_001)[:, None]
    final = spot * np.exp((0.1 - volatility**2 / 2) * years + volatility * np.sqrt(years) * shock)
    density = np.exp(-(shock**2) / 2)
    payoffs = np.maximum([final - strike, strike - final], 0)
    np.testing.assert_allclose(
        prices, np.exp(-0.1 * years) * (payoffs * density).sum(1) / density.sum(), 1e-5
    )


@pytest.mark.full
def test_the_script(capsys):
    runpy.run_path(SCRIPT, run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert "times as fast" in lines[2] and float(lines[-1].split()[-1]) < 1e-10
