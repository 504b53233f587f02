"""Runs the tests for a card through the real cuda-bindings and a fake driver, in a process of their own."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import assay
from assay.devices import open_device
from assay.devices.mirror import to_device

HERE = Path(__file__).parent
FAKE, CARD = HERE / "fake_cuda", HERE / "card"

needs_fake = pytest.mark.skipif(
    not (shutil.which("gcc") and shutil.which("g++") and importlib.util.find_spec("cuda")),
    reason="the fake driver needs gcc, g++ and cuda-bindings",
)


def python(*arguments, **environment):
    environment = os.environ | environment
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        cwd=HERE.parent.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    """The environment of a process that has the fake driver, and CUDA tensors in its memory."""
    driver, guard = (tmp_path_factory.mktemp("fake") / name for name in ("libcuda.so.1", "guard.so"))
    torch, shared = Path(importlib.util.find_spec("torch").origin).parent, ["-shared", "-fPIC"]
    subprocess.run(["gcc", *shared, "-Wl,-soname,libcuda.so.1", FAKE / "libcuda.c", "-o", driver], check=True)
    path = os.pathsep.join([str(FAKE), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {"PYTHONPATH": path, "FAKE_LIBCUDA": str(driver), "ASSAY_TEST_CARD": "1"}
    if not (torch / "lib" / "libtorch_cuda.so").exists():
        linking = [f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu", "-o", guard]
        command = ["g++", "-std=c++20", *shared, f"-I{torch}/include", FAKE / "cuda_guard.cpp", *linking]
        subprocess.run(command, check=True)
        environment["FAKE_CUDA_GUARD"] = str(guard)
    return environment


def run_tests(environment, *paths):
    """A PyTorch that has CUDA of its own needs more of a driver than the fake one has."""
    chosen = [] if "FAKE_CUDA_GUARD" in environment else ["-k", "not needs_torch"]
    output = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, *paths, **environment)
    assert " passed" in output and "skipped" not in output, output


@needs_fake
def test_with_the_fake_driver(fake):
    run_tests(fake, *(CARD / f"test_card_{part}.py" for part in ("jit", "dlpack", "torch")), FAKE)


@needs_fake
@pytest.mark.full
def test_models_with_the_fake_driver(fake):
    run_tests(fake, CARD / "test_card_models.py")


@needs_fake
@pytest.mark.full
def test_the_benchmark_runs_with_the_fake_driver(fake):
    assert "failed" not in python("-m", "benchmarks.gpu", "tiny", "--engines", "assay", **fake)


MISSING = """
import sys, assay
from benchmarks import card
for hidden in ({"cuda": None}, {}):
    sys.modules.update(hidden)
    assert not card.is_present()
    sys.modules.pop("cuda")
"""


@needs_fake
def test_without_the_package_or_a_driver_the_error_says_which():
    package, driver = python("-c", MISSING, CUDA_VISIBLE_DEVICES="").splitlines()
    assert "needs the package cuda-bindings: install Assay's extra `cuda`" in package
    has_driver = os.path.exists("/proc/driver/nvidia")
    assert ("the card is missing" if has_driver else "NVIDIA's driver is missing") in driver


def test_views_of_a_device_array_are_numpys():
    rng, x = np.random.default_rng(0), np.arange(120, dtype=np.int32).reshape(4, 6, 5)
    device = open_device("gpu-sim")
    for _ in range(200):
        key = tuple(
            slice(*rng.integers(-7, 7, 2), rng.choice([-2, -1, 1, 1, 3])) for _ in range(rng.integers(4))
        )
        axes = tuple(rng.permutation(3))
        expected, got = (y[(*key, ...)].transpose(axes).view(np.uint32) for y in (x, to_device(device, x)))
        assert_array_equal(got.numpy(), expected, strict=True)
        shape = (len(expected), 1, expected.shape[1] * expected.shape[2])
        if expected.size and not np.shares_memory(expected.reshape(shape), x):
            with pytest.raises(ValueError, match="has no view"):
                got.reshape(shape)
        else:
            wide = (2, shape[0], 3, shape[2])
            spread = np.broadcast_to(got.reshape(shape), wide)
            assert_array_equal(spread.numpy(), np.broadcast_to(expected.reshape(shape), wide))
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(got, 0)
    with pytest.raises(BufferError, match="only as a copy"):
        got.__dlpack__()


def test_truth_and_equality_of_a_device_array_are_those_of_its_data():
    zero, pair = (to_device(open_device("gpu-sim"), np.array(x)) for x in ([0], [0, 2]))
    assert not zero and pair[1:]
    assert_array_equal(pair == 2, np.array([False, True]), strict=True)
    assert_array_equal(pair != zero, np.array([False, True]), strict=True)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(pair)


def test_an_onnx_session_takes_a_device():
    import onnx.parser

    text = '<ir_version: 10, opset_import: ["": 21]> g (float[N] x) => (float[N] y) {y = Neg(x)}'
    model, x = onnx.parser.parse_model(text).SerializeToString(), np.arange(5, dtype=np.float32)
    session = assay.onnx.InferenceSession(model, device="gpu-sim:gfx906", strict=True, check="off")
    assert_array_equal(session.run(None, {"x": x})[0], -x)
    assert "gfx906" in str(session.explain({"x": x}))
    with pytest.raises(ValueError, match="device must be"):
        assay.onnx.InferenceSession(model, device="gpu")
    with pytest.raises(ValueError, match="device_id must be"):
        assay.onnx.InferenceSession(model, providers=[("CUDAExecutionProvider", {"device_id": -1})])
