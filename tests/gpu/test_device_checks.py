"""The checks, the cache, the tuner and custom ops on a device, each with a planted fault."""

import ctypes
import dataclasses
import pickle
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from warning_records import warned

import assay
import assay.tuning
from assay import generate, ops
from assay.check import selftest
from assay.check.selftest import on_device
from assay.devices import open_device
from assay.devices.device import DeviceFault
from assay.devices.mirror import to_device
from assay.devices.simulator import device as simulator
from assay.generate import generated
from assay.gpu.plain import PlainConfig
from assay.ir.graph import rewrite
from assay.loops.code import Value, walk
from assay.programs import making
from assay.tuning.device_bench import DeviceBench

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")

SIM = "gpu-sim"
X, Y = np.random.default_rng(0).standard_normal((2, 7, 20)).astype(np.float32)


def difference(x, y):
    return x - y


def instructions(phases, op):
    bodies = (phase.function.body for phase in phases)
    return [x for body in bodies for x in walk(body) if isinstance(x, Value) and x.op == op]


def swaps_operands(phases):
    for value in instructions(phases, "sub"):
        value.args = value.args[::-1] if value.dtype.is_float else value.args
    return phases


def has_a_block_too_few(phases):
    return [dataclasses.replace(phase, tasks=phase.tasks - 1) for phase in phases]


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """`plant(change)` gives each kernel two candidates, and changes the phases of the first or of `both`."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    schedule = generated.schedule

    def install(change, both=False):
        def changed(kernel, machine, config):
            phases = schedule(kernel, machine, PlainConfig())
            return change(phases) if both or config == "first" else phases

        monkeypatch.setattr(generate, "candidates", lambda *_: ["first", "second"])
        monkeypatch.setattr(generated, "schedule", changed)

    return install


def run_script_of(message):
    path = re.search(r"with the script (\S+\.py)", message)[1]
    return subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("change", "words"), [(swaps_operands, "its result holds"), (has_a_block_too_few, "nothing new")]
)
def test_a_wrong_kernel_gives_way_to_the_next_candidate(plant, change, words):
    plant(change)
    fast = assay.jit(difference, device=SIM)
    with warned(f"on sm_80 .*{words}.*`second` passed") as told:
        assert_array_equal(fast(X, Y), X - Y)
    if change is swaps_operands:
        shown = run_script_of(str(told[0].message))
        assert (shown.returncode, shown.stderr) == (1, "") and shown.stdout.startswith("got")


def has_too_many_threads(phases):
    phases[0].function.threads = 2048
    return phases


@pytest.mark.parametrize("check", ["first", "off"])
def test_a_kernel_that_the_verifier_refuses_gives_way_to_the_next_candidate(plant, check):
    plant(has_too_many_threads)
    fast = assay.jit(difference, device=SIM, check=check)
    with pytest.warns(assay.AssayWarning, match="`first` can't be compiled .*not 2048.*`second` runs"):
        assert_array_equal(fast(X, Y), X - Y)
        (kernel,) = assay.explain(fast, X, Y).kernels
    assert [(c.name, c.status) for c in kernel.candidates] == [("first", "compile_error"), ("second", "ok")]
    with pytest.raises(assay.AssayError, match="not 2048"):
        assay.jit(difference, device=SIM, check=check, strict=True)(X, Y)


def test_if_the_verifier_refuses_all_candidates_the_reference_runs(plant):
    plant(has_too_many_threads, both=True)
    with pytest.warns(assay.AssayWarning, match="all of its candidates failed"):
        assert_array_equal(assay.jit(difference, device=SIM)(X, Y), X - Y)


def test_a_fault_that_the_device_reports_fails_the_candidate(plant, monkeypatch):
    launch = simulator.Module.launch

    def beyond(module, name, blocks, threads, arguments):
        launch(module, name, blocks, threads, [x + 8800 * (name == "kernel0") for x in arguments])

    plant(list)
    monkeypatch.setattr(simulator.Module, "launch", beyond)
    with pytest.warns(assay.AssayWarning, match="on seeded data"):
        (kernel,) = assay.explain(assay.jit(difference, device=SIM), X, Y).kernels
    assert [(c.name, c.status) for c in kernel.candidates] == [("first", "crashed"), ("second", "ok")]
    monkeypatch.setattr(DeviceFault, "is_fatal", True)
    with pytest.raises(DeviceFault):
        assay.jit(difference, device=SIM)(X, Y)


def test_with_no_right_candidate_the_reference_runs(plant):
    def f(x, y):
        x[::-1] -= y * weights[1:]

    weights, (got, expected) = assay.constant(np.arange(21, dtype=np.float32)), np.stack([X, X])
    plant(has_a_block_too_few, both=True)
    with pytest.raises(assay.AssayError, match="failed its check"):
        assay.jit(f, device=SIM, strict=True)(got[:, ::-1], Y)
    with pytest.warns(assay.AssayWarning, match="NumPy runs in its place"):
        assay.jit(f, device=SIM)(got[:, ::-1], Y)
    f(expected[:, ::-1], Y)
    assert_allclose(got, expected, atol=1e-5)


def test_the_check_tries_aligned_and_shifted_buffers(monkeypatch):
    launch, seen = simulator.Module.launch, set()

    def noting(module, name, blocks, threads, arguments):
        addresses, sizes = [x for x in arguments if x > 1 << 20], [x for x in arguments if x <= 1 << 20]
        seen.update((address % 16, size % 16 == 0) for address in addresses for size in sizes)
        launch(module, name, blocks, threads, arguments)

    fast = assay.jit(np.negative, device=SIM, strict=True)
    fast(X[0])
    monkeypatch.setattr(simulator.Module, "launch", noting)
    fast(X[0, :7])
    assert {(0, True), (0, False), (4, False)} <= seen


def test_a_wrong_maths_function_fails_its_self_test(monkeypatch, tmp_path):
    apply = on_device.apply
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(selftest, "_outcomes", {})
    monkeypatch.setattr(on_device, "apply", lambda *given: apply(*given) * 1.00001)
    fast = assay.jit(lambda x, y: (np.exp(x), y[0] + 1), device=SIM)
    with warned("float32 exp .* on sm_80 .* run as NumPy") as told:
        assert_allclose(fast(X, Y)[0], np.exp(X), rtol=1e-6)
        verdicts = {tuple(k.ops): k.verdict for k in assay.explain(fast, X, Y).kernels}
    assert [verdict for ops, verdict in verdicts.items() if "exp" in ops] == ["replaced"]
    assert sorted(verdicts.values()) == ["passed", "replaced"]
    assert run_script_of(str(told[0].message)).stdout.startswith("got")
    assert_allclose(assay.jit(np.exp, strict=True)(X), np.exp(X), rtol=1e-6)  # the CPU's verdict is its own


def test_the_program_check_finds_a_wrong_pass_with_device_arrays(monkeypatch, tmp_path):
    def spoil(graph):
        def rule(builder, node, inputs):
            is_chosen = isinstance(node.op, ops.Elementwise) and node.op.function == "subtract"
            return builder.add_node(node.op, *inputs[::-1]) if is_chosen else None

        return rewrite(graph, rule)

    def f(x, y):
        x -= y
        return x * 2

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(making, "GRAPH_PASSES", (spoil, *making.GRAPH_PASSES))
    fast, x = assay.jit(f, device=SIM), to_device(open_device(SIM), X)
    with warned("the pass spoil") as told:
        assert_array_equal(np.asarray(fast(x, Y)), (X - Y) * 2)
    script = Path(re.search(r"script (\S+\.py)", str(told[0].message))[1]).read_text()
    with pytest.raises(SystemExit, match="1"):  # here, where the pass is still wrong
        exec(script, scope := {})
    assert scope["DEVICE"] == "gpu-sim:sm_80:0"
    fast(x, Y)
    assert_array_equal(np.asarray(x), X - Y - Y)


def test_the_cache_keeps_each_devices_code_and_verdict(cache_dir, monkeypatch):
    weights = assay.constant(Y)

    def misses(device):
        before = assay.stats()["compiles"]
        fast = assay.jit(lambda x: (x * weights).max(0), device=device, strict=True)
        assert_array_equal(fast(X), (X * Y).max(0))
        return assay.stats()["compiles"] - before, fast._program_checks[0].verdict.endswith("from the cache)")

    devices = [SIM, "cpu", "gpu-sim:gfx906", "gpu-sim:sm_80:0", "gpu-sim:gfx906"]
    assert [*map(misses, devices)] == [(1, False)] * 3 + [(0, True)] * 2
    monkeypatch.setattr(open_device(SIM), "model", "another card")
    assert misses(SIM) == (1, False)


def tuned_kernel():
    return assay.explain(assay.jit(np.matmul, device=SIM, tune=True), X, Y.T).kernels[0]


@pytest.mark.usefixtures("tuning_clock")
def test_the_tuner_times_candidates_in_its_worker_and_stores_the_result(cache_dir, monkeypatch, tmp_path):
    every = generate.candidates
    monkeypatch.setattr(generate, "candidates", lambda *given: [every(*given)[0], PlainConfig()])
    assay.tuning.add_candidate("matmul", "mine", np.matmul)
    try:
        kernel, again = tuned_kernel(), tuned_kernel()
    finally:
        assay.tuning.remove_candidate("matmul", "mine")
    first, plain, mine = kernel.candidates
    assert first.seconds > 0 and plain.seconds > 0 and {first.status, plain.status} == {"ok"}
    assert (mine.status, "GPU" in mine.message, again.candidates) == ("disqualified", True, kernel.candidates)
    assert assay.tuning.export_results(tmp_path / "results.json") == 1
    assert "a simulated sm_80" in (tmp_path / "results.json").read_text()
    assert assay.tuning.import_results(tmp_path / "results.json") == 1


def test_the_denylist_names_a_gpu_by_its_target(monkeypatch, tmp_path):
    (path := tmp_path / "deny.toml").write_text(
        'version = 1\n[[deny]]\nalgorithm = "plain"\ncpu = "sm_80"\nreason = "slow"\n'
    )
    monkeypatch.setenv("ASSAY_DENYLIST", str(path))
    for device, is_denied in ((SIM, True), ("gpu-sim:sm_90", False)):
        (kernel,) = assay.explain(assay.jit(np.matmul, device=device, check="off"), X, Y.T).kernels
        assert (kernel.candidates[-1].status == "denylisted") == is_denied


class InProcess:
    """Stands for the tuner's worker, so that faults planted here reach it."""

    is_running, has_run_users_code, stops = False, False, 0

    def start(self, *_):
        self.is_running = True

    def stop(self):
        self.is_running, self.stops = False, self.stops + 1

    def ask(self, patience, action, *arguments):
        if action == "open":
            self.bench = DeviceBench(*pickle.loads(arguments[0])[-1])
        elif action != "close":
            return getattr(self.bench, action)(*arguments)


@pytest.mark.parametrize(
    "status",
    ["wrong_result", "crashed", "launch_error", "redzone_modified", "invalid_timing", "compile_error"],
)
def test_the_tuners_statuses(cache_dir, monkeypatch, tmp_path, status):
    worker, device, is_timed = InProcess(), open_device(SIM), []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("assay.tuning.worker._worker", worker)
    monkeypatch.setattr(generate, "candidates", lambda *_: [PlainConfig()])
    launch, time = simulator.Module.launch, device.time

    def faulty(module, name, blocks, threads, arguments):
        if status in ("crashed", "launch_error") and is_timed:
            fault = DeviceFault("the card said no")
            fault.is_fatal, fault.status = status == "crashed", "launch_error"
            raise fault
        if status == "redzone_modified" and is_timed:
            device.fill(arguments[0] - 1, 0, 1)
        if status != "wrong_result":
            launch(module, name, blocks, threads, arguments)

    monkeypatch.setattr(simulator.Module, "launch", faulty)
    monkeypatch.setattr(
        device, "time", lambda work: is_timed.append(1) or time(work) * (status != "invalid_timing")
    )
    if status == "compile_error":
        monkeypatch.setattr(device, "compile", lambda functions: 1 / 0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kernel = tuned_kernel()
    assert kernel.candidates[0].status == status
    assert (kernel.chosen == "NumPy reference") == (status != "invalid_timing")
    assert bool(worker.stops) == (status in ("crashed", "redzone_modified", "invalid_timing"))


SOURCE = r"""
#include <stdint.h>
int64_t seen;
int cube(void **buffers, const int64_t *sizes, void *stream) {
    float *x = buffers[0], *y = buffers[1];
    for (int64_t i = 0; i < sizes[0]; i++) y[i] = x[i] * x[i] * x[i];
    seen = (int64_t)stream;
    return x[0] > 100 ? 7 : 0;
}
int overruns(void **buffers, const int64_t *sizes, void *stream) {
    ((float *)buffers[1])[sizes[0]] = 0;
    return cube(buffers, sizes, stream);
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_custom_ops(monkeypatch):
    """The simulator's addresses are the host's, so C code can play the part of CUDA code."""
    library, device, x = assay.native.build(SOURCE, language="c"), open_device(SIM), X[0]
    seen = ctypes.c_int64.in_dll(library.load(), "seen")
    monkeypatch.setattr(device, "call_native", lambda function: function(1234))

    def jitted(symbol, **options):
        op = assay.custom_op(library, symbol, result=lambda x: x, reference=lambda x: x**3)
        return assay.jit(lambda x: op(x + 1) * 2, device=SIM, **options)

    with pytest.warns(assay.AssayWarning, match="host call.* not CUDA code"):
        assert_allclose(jitted("cube")(x), (x + 1) ** 3 * 2, rtol=1e-6)
    assert seen.value == 0

    monkeypatch.setattr(library, "_is_cuda", True)
    fast, copies = jitted("cube", strict=True), []
    assert_allclose(fast(x), (x + 1) ** 3 * 2, rtol=1e-6)
    with pytest.raises(assay.AssayError, match="wrote outside result 0"):
        jitted("overruns", strict=True)(x)
    with pytest.raises(RuntimeError, match="status 7"):
        fast(x + 200)
    given, seen.value = to_device(device, x), 0
    with monkeypatch.context() as patch:
        patch.setattr(device, "copy_out", lambda *_: copies.append(1))
        result = fast(given)
    assert (seen.value, copies) == (1234, [])
    assert_allclose(np.asarray(result), (x + 1) ** 3 * 2, rtol=1e-6)
