"""Clusters points with Lloyd's algorithm in NumPy, then with the same step under `assay.jit`."""

import sys
import time
from collections.abc import Callable

import numpy as np

import assay

POINTS, FEATURES, CLUSTERS = 200_000, 8, 10
TOLERANCE = 1e-9  # on coordinates of up to about 10

Step = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, float]]


def lloyd_step(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The moved centres, each point's nearest centre, and the sum of the squared distances to it."""
    distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
    labels = distances.argmin(axis=1)
    counts = np.bincount(labels, minlength=len(centres))
    sums = np.zeros_like(centres)
    np.add.at(sums, labels, points)
    moved = centres.copy()
    used = counts > 0  # a centre without points stays where it is
    moved[used] = sums[used] / counts[used, None]
    return moved, labels, distances[np.arange(len(points)), labels].sum()


def kmeans(
    points: np.ndarray, centres: np.ndarray, step: Step = lloyd_step, limit: int = 50
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """The centres, the labels, and the inertia before each step."""
    history = []
    for _ in range(limit):
        previous = centres
        centres, labels, inertia = step(points, centres)
        history.append(inertia)
        if np.allclose(centres, previous):
            break
    return centres, labels, history


def blobs(count: int, features: int, clusters: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    middles = rng.uniform(-5, 5, (clusters, features))
    return middles[rng.integers(clusters, size=count)] + rng.normal(size=(count, features))


def main() -> None:
    points = blobs(POINTS, FEATURES, CLUSTERS)
    start = points[:CLUSTERS].copy()

    compiled = assay.jit(lloyd_step, strict=True)  # strict: raise rather than fall back to NumPy

    began = time.perf_counter()
    compiled(points, start)
    is_compiled = time.perf_counter()
    centres, labels, history = kmeans(points, start, compiled)
    is_done = time.perf_counter()
    expected_centres, expected_labels, expected_history = kmeans(points, start)
    numpy_time = (time.perf_counter() - is_done) / len(expected_history)
    assay_time = (is_done - is_compiled) / len(history)
    difference = np.abs(centres - expected_centres).max()

    print(f"k-means: {POINTS:,} points of {FEATURES} features in {CLUSTERS} clusters, {len(history)} steps")
    print(f"NumPy  {numpy_time * 1e3:7.1f} ms a step")
    print(f"Assay  {assay_time * 1e3:7.1f} ms a step, {numpy_time / assay_time:.1f} times as fast")
    print(f"Assay's first call, with compilation: {is_compiled - began:.2f} s")
    print(f"Largest difference between their centres: {difference:.1e}")
    if not (difference <= TOLERANCE and np.array_equal(labels, expected_labels)):
        sys.exit("The clusters differ.")


if __name__ == "__main__":
    main()
