import os
import tempfile
import warnings
import zlib
from collections import defaultdict

# Before NumPy loads. Other tests have the other cores, and a pool that spins would take them away.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import numpy as np
import pytest
from tuning_clock import TuningClock

import assay
from assay import generate
from assay.compile import compile_graph
from assay.llvm.machine import host
from assay.target import runnable_targets

# Many tests plant faults in the compiler or count compiles. Their subprocesses inherit this.
os.environ["ASSAY_CACHE_SIZE"] = "0"
os.environ["ASSAY_DENYLIST"] = os.devnull  # a developer's own must steer no test
os.environ.update(ASSAY_TUNE_BUDGET="600", ASSAY_TUNE_TIMEOUT="600")  # past any stall of a loaded machine
os.environ.update(KERAS_BACKEND="assay", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")


@pytest.fixture(scope="session", autouse=True)
def _own_temporary_folder(tmp_path_factory):
    """Takes the scripts that show planted faults, also from subprocesses. Sockets need its short path."""
    tmp_path_factory.getbasetemp()  # first, so that pytest's folders stay outside and outlive a failure
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        os.chmod(folder, 0o1777)  # as the system's is, for tests that give up their privileges
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(autouse=True)
def _same_draws_after_any_test(request):
    """Winds a module's generators back, or a test's data would depend on the tests before it."""
    generators = [x for x in request.function.__globals__.values() if type(x) is np.random.Generator]
    states = [generator.bit_generator.state for generator in generators]
    yield
    for generator, state in zip(generators, states, strict=True):
        generator.bit_generator.state = state


@pytest.fixture
def warnings_fail(monkeypatch):
    """No fallback or host call can hide a fault."""
    monkeypatch.delenv("ASSAY_DISABLE", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", assay.AssayWarning)
        yield


@pytest.fixture
def counted():
    """Gives a function from a name in `stats()` to its growth since the test began."""
    before = assay.stats()
    return lambda name: assay.stats()[name] - before[name]


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """Turns the cache on, for subprocesses too, and gives its folder, which is not yet made."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(folder))
    monkeypatch.delenv("ASSAY_CACHE_SIZE")
    return folder


@pytest.fixture
def tuning_clock(monkeypatch):
    return TuningClock(monkeypatch)


def pytest_addoption(parser):
    parser.addoption("--device", help="a GPU for every test that names no device, such as gpu-sim:gfx906:1")


def pytest_generate_tests(metafunc):
    device = metafunc.config.getoption("device")
    if "each_gpu" in metafunc.fixturenames:
        both_warps = ["gpu-sim:sm_80:1", "gpu-sim:gfx906:2"]
        metafunc.parametrize("each_gpu", [device] if device else both_warps, indirect=True)
    elif "each_target" in metafunc.fixturenames:
        # Every test runs on the best target. Each other gets a third of them, and the rest under `full`.
        (best, *others), turn = runnable_targets(host()), zlib.crc32(metafunc.function.__name__.encode()) % 3
        marked = [pytest.param(x, marks=() if k == turn else pytest.mark.full) for k, x in enumerate(others)]
        metafunc.parametrize("each_target", [best] if device else [best, *marked], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("halved") and not item.get_closest_marker("full"):
            cases[item.function].append(item)
    for own in cases.values():
        for item in own[1::2]:
            item.add_marker(pytest.mark.full)


def use_by_default(device, monkeypatch):
    for function in (assay.jit, compile_graph):
        monkeypatch.setitem(function.__kwdefaults__, "device", device)


@pytest.fixture(autouse=True)
def _device_from_the_command_line(request):
    with pytest.MonkeyPatch.context() as patches:
        if device := request.config.getoption("device"):
            use_by_default(device, patches)
        yield


@pytest.fixture
def each_gpu(request, monkeypatch):
    """Runs a test with each warp width, on the simulator. Every kernel must be a GPU's first candidate."""
    use_by_default(request.param, monkeypatch)
    kernels, compile_round = [], generate.compile_round

    def noting(results, *others):
        kernels.extend(results)
        return compile_round(results, *others)

    monkeypatch.setattr(generate, "compile_round", noting)
    yield request.param
    for kernel in kernels:
        assert kernel.machine.target.is_gpu and kernel.config and not kernel.rejected, kernel.candidates


@pytest.fixture
def each_target(request, monkeypatch):
    """Runs a test once for each target that this machine can run, and gives the target's name."""
    if "each_gpu" in request.fixturenames:  # a CPU's test, borrowed
        return request.getfixturevalue("each_gpu")
    monkeypatch.setenv("ASSAY_CPU", request.param)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs everything that the tests need, so there a skip hides a fault."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("ASSAY_TEST_NO_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"skipped under CI: {report.longrepr}"
    return report
