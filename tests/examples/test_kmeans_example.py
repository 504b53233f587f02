"""examples/kmeans.py gives the same clusters with and without `jit`."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import assay

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "kmeans.py"))
kmeans, lloyd_step, blobs = EXAMPLE["kmeans"], EXAMPLE["lloyd_step"], EXAMPLE["blobs"]


def test_it_finds_the_clusters_that_numpy_finds():
    step, before = assay.jit(lloyd_step, strict=True), assay.stats()
    for seed, count in enumerate((500, 701, 1234)):
        points = blobs(count, 3, 4, seed)
        start = np.vstack([points[:4], [99, 99, 99]])  # the last centre never gets a point
        (centres, labels, history), expected = kmeans(points, start, step), kmeans(points, start)
        np.testing.assert_allclose(centres, expected[0], atol=1e-12)
        np.testing.assert_array_equal(labels, expected[1])
        np.testing.assert_allclose(history, expected[2], 1e-12)
        assert len(history) > 2 and history[-1] < history[0]
        np.testing.assert_allclose(centres[:4], [points[labels == k].mean(0) for k in range(4)], atol=1e-12)
    assert assay.stats()["compiles"] - before["compiles"] == 2
    assert assay.stats()["host_calls"] == before["host_calls"]


def test_a_mean_for_each_mask_compiles_too():
    def step(points, centres):
        labels = np.argmin(np.linalg.norm(points[:, np.newaxis] - centres, axis=2), axis=1)
        return np.array([points[labels == k].mean(axis=0) for k in range(len(centres))])

    points = blobs(300, 3, 4)
    expected = lloyd_step(points, points[:4])[0]
    np.testing.assert_allclose(assay.jit(step, strict=True)(points, points[:4]), expected, atol=1e-12)


@pytest.mark.full
def test_the_script(capsys):
    EXAMPLE["main"]()
    assert "times as fast" in capsys.readouterr().out
