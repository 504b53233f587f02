"""An unchanged Keras script gives on several ranks what it gives in one process."""

import pickle

import h5py
import keras
import numpy as np
import pytest
from launching import launch, needs_mpi

pytestmark = needs_mpi
SCRIPT = "keras_on_ranks.py"
EVERY = ("unseeded", "bridge", "repeat", "images", "sequences", "files", "eager")
EVERY += ("writer_with_steps", "download", "host_call", "many_shapes")


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def run(ranks, folder, *scenarios):
    """Each rank's results, and the job's output."""
    folder.mkdir(exist_ok=True)
    status, output = launch(ranks, SCRIPT, folder, *scenarios, seconds=900)
    assert status == 0, output
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(ranks)], output


def assert_close(found, expected):
    for one, other in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        if other is not None:
            np.testing.assert_allclose(one, other, 2e-4, 2e-5, strict=True)


@pytest.mark.parametrize(
    ("ranks", "scenarios"),
    [(2, ("files", "download")), *(full(n, EVERY) for n in (2, 3, 4))],
    ids=str,
)
def test_training_and_files(ranks, scenarios, tmp_path):
    (expected,), _ = run(1, tmp_path / "one", *scenarios)
    results, output = run(ranks, tmp_path / "many", *scenarios)
    for found in results:
        assert_close(found, expected)
    assert output.count("Epoch 2/9") == 1 and output.count("Epoch 2: saving model") == 1, output
    saved = keras.saving.load_model(tmp_path / "many" / "new" / "2.keras")
    assert_close(saved.get_weights(), expected["files"][1])


@pytest.mark.full
def test_a_checkpoint_loads_with_another_number_of_ranks(tmp_path):
    expected = run(3, tmp_path, "files")[0][0]["files"][-1]
    for ranks in (1, 2):
        assert_close(run(ranks, tmp_path, "resumed")[0][-1]["resumed"], expected)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        full("killed", "signal 9"),
        full("exception", "rank 1 of 2 ends the job: KeyError: 'a mistake in a callback'"),
        full("other_model", "rank 0 has sequential/dense/kernel of type f32[64, 301], where rank 1"),
    ],
)
def test_a_failure_ends_the_job_and_leaves_the_checkpoint_whole(how, cause, tmp_path):
    status, output = launch(2, SCRIPT, tmp_path, f"fails:{how}", seconds=120)
    assert status != 0 and cause in output, output
    if how != "other_model":
        with h5py.File(tmp_path / "last.weights.h5") as file:
            assert file["optimizer/vars/0"][()] == 1
            assert file["layers/dense/vars/0"].shape == (64, 301)
