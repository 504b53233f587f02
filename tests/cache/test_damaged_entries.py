"""Whatever befalls the files of the cache, programs give the right answer and the commands run."""

import json
import shutil

import numpy as np
import pytest
from cache_helpers import files
from damage import counts, damaged_bytes, damaged_tree, fuzz
from onnx_front.onnx_cases import model_of, node, sample

import assay
from assay.cache import layout, notes
from assay.cli.main import main

X, W = sample((3, 200)), sample((200, 200), seed=1)
MODEL = model_of([node("MatMul", "x w", "y")], {"x": X}, {"w": W})


def programs():
    np.testing.assert_allclose(assay.jit(lambda x: x * 2 + 1, strict=True)(X), X * 2 + 1)
    (y,) = assay.onnx.InferenceSession(MODEL, check="off", strict=True).run(None, {"x": X})
    np.testing.assert_allclose(y, X @ W, atol=1e-4)


def commands(folder):
    for line in (["info"], ["list"], ["why"], ["why", "--json"], ["export", str(folder / "out.json")]):
        assert main(["cache", *line]) in (0, 1)


def with_other_label(data, rng):
    payload, length, *rest = layout._TRAILER.unpack(data[-layout._TRAILER.size :])
    label = json.dumps(damaged_tree(json.loads(data[payload : payload + length]), rng)).encode()
    label = b"[" * 100_000 if rng.random() < 0.03 else label
    return data[:payload] + label + layout._TRAILER.pack(payload, len(label), *rest)


@pytest.fixture
def damage(cache_dir):
    """Gives a function that brings a whole cache back, and then damages some of its files."""
    programs()
    whole = {file: file.read_bytes() for file in files(cache_dir) if file.suffix == ".entry"}
    assert len({file.name.split("-")[1] for file in whole}) >= 5

    def damage(rng):
        shutil.rmtree(cache_dir)
        cache_dir.mkdir(0o700)
        for file, data in whole.items():
            ends = data[:-300] + damaged_bytes(data[-300:], rng)
            others = [
                damaged_bytes(data, rng),
                ends,
                with_other_label(data, rng),
                rng.choice([*whole.values()]),
            ]
            file.touch(0o600)
            file.write_bytes(rng.choice(others) if rng.random() < 0.3 else data)

    return damage


@counts(4, 100)
def test_programs_are_rebuilt(damage, seeds):
    fuzz(lambda rng: (damage(rng), programs()), seeds, expected=["accepted"])


@counts(4, 60)
def test_the_commands_run(damage, seeds, tmp_path, capsys):
    fuzz(lambda rng: (damage(rng), commands(tmp_path), capsys.readouterr()), seeds, expected=["accepted"])


@pytest.mark.parametrize("data", [b"\xff", b"[]", b'{"version": 1}', b'{"version": 1, "faults": {"x": 3}}'])
def test_remembered_faults_in_a_form_of_another_release_are_passed_over(cache_dir, data):
    notes.write(notes.GENERATED_FAULTS, data)
    np.testing.assert_allclose(
        assay.jit(lambda x: x.sum(1), check="off", strict=True)(X), X.sum(1), atol=1e-4
    )
