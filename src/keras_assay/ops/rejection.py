"""Random draws in which each element tries again until a try is accepted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from assay.lowering.random_bits import random_bits
from assay.lowering.special import log_gamma
from assay.tracing.control.gradients import stop_gradient
from assay.tracing.control.loops import while_loop
from keras_assay.ops.common import array, dtype_of, np
from keras_assay.ops.draws import Key, fine_fraction, next_key, sizes, standard_normal, subkey
from keras_assay.ops.hosted import differentiable
from keras_assay.ops.math import gamma_share_slope
from keras_assay.ops.random import float_types
from keras_assay.ops.table import RANDOM, provides

_LEAST_MEAN = 10  # of a binomial that Hörmann's rejection serves


def _first_accepted(key: Key, is_wanted: Any, attempt: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    """`attempt` makes a float64 of two arrays of bits, and tells whether it counts. NaN where not wanted."""

    def again(state: Any) -> Any:
        number, is_open, found = state
        value, counts = attempt(*(random_bits(subkey(key, 2 * number + n), found.shape) for n in range(2)))
        return number + 1, is_open & ~counts, np.where(is_open & counts, value, found)

    start = np.zeros((), numpy.int64), np.asarray(is_wanted), np.full(is_wanted.shape, numpy.nan)
    return while_loop(lambda state: state[1].any(), again, start)[2]


@differentiable
def _gamma_from_one(alpha: Any, *, key: Key) -> Any:
    """Marsaglia and Tsang's method. As `alpha` changes, a sample keeps its quantile."""
    middle = alpha - 1 / 3

    def attempt(first: Any, second: Any) -> tuple[Any, Any]:
        z = standard_normal(first).astype(numpy.float64)
        step = z / np.sqrt(9 * middle)
        growth = step * (3 + step * (3 + step))  # of the cube of 1 + step
        bound = z * z / 2 + middle * (3 * np.log1p(step) - growth)
        return middle * (1 + growth), np.log(fine_fraction(second)) < bound

    x = _first_accepted(key, (alpha >= 1) & np.isfinite(alpha), attempt)
    return (
        x,
        lambda g: -g * gamma_share_slope(alpha, x) * np.exp(x - (alpha - 1) * np.log(x) + log_gamma(alpha)),
    )


def _log_of_gamma(key: Key, shape: tuple[Any, ...], alpha: Any) -> Any:
    """As a logarithm, since a sample may be too small for a float64. NaN for a negative `alpha`."""
    alpha = np.broadcast_to(array(alpha, "float64"), shape)
    share = fine_fraction(random_bits(subkey(key, 0), shape))
    return np.log(_gamma_from_one(alpha + 1, key=subkey(key, 1))) + np.log(share) / alpha


@provides(RANDOM)
def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Any:
    return np.exp(_log_of_gamma(next_key(seed), sizes(shape), alpha)).astype(float_types(dtype)[0])


@provides(RANDOM)
def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Any:
    key, shape = next_key(seed), sizes(shape)
    odds = _log_of_gamma(subkey(key, 0), shape, alpha) - _log_of_gamma(subkey(key, 1), shape, beta)
    return np.exp(-np.logaddexp(0, -odds)).astype(float_types(dtype)[0])


def _few_successes(key: Key, is_wanted: Any, n: Any, p: Any) -> Any:
    """Takes the chance of 0, 1, 2... successes from a uniform number until it is used up."""

    def goes_on(state: Any) -> Any:
        count, rest, chance = state
        return (rest > chance) & (count < n) & (chance > 0)

    def step(state: Any) -> Any:
        (count, rest, chance), moves = state, goes_on(state)
        following = chance * (n - count) / (count + 1) * (p / (1 - p))
        return count + moves, np.where(moves, rest - chance, 0), following

    share = np.where(is_wanted, fine_fraction(random_bits(key, n.shape)), 0)
    start = np.zeros(n.shape), share, np.asarray(np.exp(n * np.log1p(-p)))
    return while_loop(lambda state: goes_on(state).any(), step, start)[0]


def _many_successes(key: Key, is_wanted: Any, n: Any, p: Any) -> Any:
    """Hörmann's transformed rejection, BTRS."""
    spread, mode = np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p

    def log_weight(k: Any) -> Any:
        return k * np.log(p / (1 - p)) - log_gamma(k + 1) - log_gamma(n - k + 1)

    peak = log_weight(mode)

    def attempt(first: Any, second: Any) -> tuple[Any, Any]:
        u = fine_fraction(first) - 0.5
        edge = 0.5 - np.abs(u)
        k = np.floor((2 * a / edge + b) * u + n * p + 0.5)
        height = fine_fraction(second) * (2.83 + 5.1 / b) * spread / (a / (edge * edge) + b)
        return k, (k >= 0) & (k <= n) & ~(np.log(height) > log_weight(k) - peak)

    return _first_accepted(key, is_wanted, attempt)


@provides(RANDOM)
def binomial(shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None) -> Any:
    key, shape = next_key(seed), sizes(shape)
    n, p = (np.broadcast_to(stop_gradient(array(x, "float64")), shape) for x in (counts, probabilities))
    n, rarer = np.floor(n), np.minimum(p, 1 - p)
    is_valid = (n >= 0) & np.isfinite(n) & (rarer >= 0)
    is_small = n * rarer < _LEAST_MEAN
    few = _few_successes(subkey(key, 0), is_valid & is_small, n, rarer)
    found = np.where(is_small, few, _many_successes(subkey(key, 1), is_valid & ~is_small, n, rarer))
    return np.where(is_valid, np.where(p > 0.5, n - found, found), numpy.nan).astype(dtype_of(dtype))
