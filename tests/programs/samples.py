"""Seeded arrays. A failure's report includes this file, so that it can be pasted and run."""

import numpy as np
from ml_dtypes import bfloat16, finfo


def sample(seed, shape, dtype, flavour):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.02, 0.5, 0.5, 0.98]))
    if dtype.kind in "iu":
        return np.asarray(_integers(rng, shape, dtype, flavour), dtype)
    with np.errstate(all="ignore"):
        return np.asarray(_floats(rng, shape, dtype, flavour)).astype(dtype)


def _sprinkled(rng, values, rare):
    # A few in a long row, so that not every reduction of it is NaN.
    share = rng.choice([0.3, min(0.1, 3 / max(np.size(values), 1))])
    return np.where(rng.random(np.shape(values)) < share, rng.choice(rare, np.shape(values)), values)


def _integers(rng, shape, dtype, flavour):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if flavour in ("wide", "huge", "cancelling"):
        return rng.integers(low, high, shape, dtype, endpoint=True)
    values = rng.integers(0 if flavour == "positive" else max(low, -9), 10, shape, dtype)
    extremes = np.array([low, low + 1, high, high - 1, high // 2 + 1, 0, 1, max(low, -1)], dtype)
    return _sprinkled(rng, values, extremes) if flavour == "special" else values


def _floats(rng, shape, dtype, flavour):
    info, normal = finfo(dtype), rng.standard_normal(shape)
    largest, epsilon, least = float(info.max), float(info.eps), float(info.smallest_subnormal)
    signs = rng.choice([-1.0, 1.0], shape)
    match flavour:
        case "positive":
            return rng.uniform(0.5, 1.5, shape)
        case "whole":
            return np.rint(normal * 6) / 2
        case "wide":
            return normal * 10.0 ** rng.uniform(-3, 3, shape)
        case "special":
            rare = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, largest, -largest, least, -3 * least]
            return _sprinkled(rng, normal, rare)
        case "offset":
            return 1 / (50 * epsilon) + normal
        case "cancelling":
            return signs / epsilon * rng.integers(0, 2, shape) + normal
        case "tied":
            return 1 + epsilon * rng.integers(-2, 3, shape)
        case "huge":
            return signs * largest ** rng.choice([0.5, 1]) * rng.uniform(0.3, 1, shape)
        case "tiny":
            return normal * (least * 100) ** rng.choice([0.5, 1])
    return normal


__all__ = ["bfloat16", "sample"]
