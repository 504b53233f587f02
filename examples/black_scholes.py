"""Prices two million European options with NumPy, then with the same function under `assay.jit`."""

import math
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from scipy.special import erf

import assay

OPTIONS = 2_000_000
TOLERANCE = 1e-10  # on prices of up to about 100


def normal_cdf(x: np.ndarray) -> np.ndarray:
    return 0.5 * (1 + erf(x / math.sqrt(2)))


def black_scholes(
    spot: np.ndarray, strike: np.ndarray, years: np.ndarray, volatility: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    put = call - spot + discounted
    return call, put


def seconds(function: Callable[..., object], arguments: tuple[object, ...]) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    rng = np.random.default_rng(0)
    spot, strike = rng.uniform(50, 150, (2, OPTIONS))
    arguments = (spot, strike, rng.uniform(0.1, 3, OPTIONS), rng.uniform(0.1, 0.6, OPTIONS), 0.03)

    compiled = assay.jit(black_scholes, strict=True)  # strict: raise rather than fall back to NumPy

    first_call = seconds(compiled, arguments)
    numpy_time = statistics.median(seconds(black_scholes, arguments) for _ in range(7))
    assay_time = statistics.median(seconds(compiled, arguments) for _ in range(7))
    difference = np.abs(np.subtract(compiled(*arguments), black_scholes(*arguments))).max()

    print(f"Black-Scholes: calls and puts of {OPTIONS:,} options in float64")
    print(f"NumPy  {numpy_time * 1e3:7.1f} ms")
    print(f"Assay  {assay_time * 1e3:7.1f} ms, {numpy_time / assay_time:.1f} times as fast")
    print(f"Assay's first call, with compilation: {first_call:.2f} s")
    print(f"Largest difference between their prices: {difference:.1e}")
    if not difference <= TOLERANCE:
        sys.exit(f"The prices differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
