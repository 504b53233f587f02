import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import assay
from assay.config import cgroup_cores, thread_count

PRELUDE = """
import hashlib, os, sys, threading
import numpy as np
import assay

def work(x):
    return np.exp(x).sum(), x.sum(0), x.var(1), x.T @ x, (x @ x[0]) @ x, x[:900, :50] @ x[:50], x.cumsum(1)

x = np.random.default_rng(0).standard_normal((5003, 101), np.float32)
compiled = assay.jit(work, strict=True, check="off")  # a check would take most of each test's time

def digest():
    return hashlib.sha256(b"".join(result.tobytes() for result in compiled(x))).hexdigest()
"""


def run(script, before="", **environment):
    source = before + PRELUDE + textwrap.dedent(script)
    env = {name: value for name, value in os.environ.items() if name != "ASSAY_NUM_THREADS"} | environment
    done = subprocess.run(
        [sys.executable, "-c", source], env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_same_bits_with_any_number_of_threads():
    script = "print(*{digest() for _ in range(20)})"
    digests = [run(script, ASSAY_NUM_THREADS=count, PYTHONHASHSEED=count) for count in ("1", "2", "7")]
    assert digests[0] == digests[1] == digests[2] and len(digests[0]) == 1


def test_several_callers_share_a_function():
    def normalise(x):
        return (x - x.mean(0)) @ x[:300].T

    compiled = assay.jit(normalise, strict=True)
    inputs = [np.random.default_rng(seed).integers(0, 9, (1024, 200)).astype(np.float64) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: [compiled(x).sum(0) for _ in range(30)], inputs))
    for x, sums in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(sums, [normalise(x).sum(0)] * 30)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_in_the_middle_of_work_runs_and_compiles():
    script = """
        expected, stop = digest(), threading.Event()
        def keep_busy():
            size = 1
            while not stop.is_set():
                size += 1
                digest(), assay.jit(lambda y: np.sin(y) * 2, strict=True)(np.ones(size))
        thread = threading.Thread(target=keep_busy)
        thread.start()
        for _ in range(8):
            child = os.fork()
            if child == 0:
                total = assay.jit(lambda y: y.sum(), strict=True)(np.ones(10**6))
                right = digest() == expected and total == 10**6
                os._exit(len(os.listdir("/proc/self/task")) if right else 100)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        stop.set()
    """
    assert run(script, ASSAY_NUM_THREADS="3") == ["3"] * 8


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_one_allowed_core_starts_no_thread_and_many_threads_on_it_still_finish():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    script = """
        before = len(os.listdir("/proc/self/task"))
        print(*{digest() for _ in range(20)}, len(os.listdir("/proc/self/task")) - before)
    """
    alone, crowded = run(script, pin), run(script, pin, ASSAY_NUM_THREADS="16")
    assert (alone[0], alone[1], crowded[1]) == (crowded[0], "0", "15")


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/outside", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/a\n2:memory:/",
            {"cpu/a/cpu.cfs_quota_us": "400000", "cpu/a/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, cores):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert cgroup_cores(tmp_path, tmp_path / "membership") == cores


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "99999"])
def test_a_bad_thread_count_is_named(monkeypatch, setting):
    monkeypatch.setenv("ASSAY_NUM_THREADS", setting)
    with pytest.raises(ValueError, match=f"ASSAY_NUM_THREADS must be .* not '{setting}'"):
        thread_count()


def test_workers_sleep_soon_after_however_much_work():
    script = """
        import time
        for _ in range(3):  # a virtual machine may count its own stalls as CPU time
            for _ in range(100):
                compiled(x)
            time.sleep(0.005)
            began = time.process_time()
            time.sleep(0.1)
            print(time.process_time() - began)
    """
    assert min(map(float, run(script, ASSAY_NUM_THREADS="2"))) < 0.005
