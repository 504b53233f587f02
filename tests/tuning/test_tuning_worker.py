"""The life of the worker process, and the progress bar."""

import os
import pty
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from tuning_helpers import A, B, keep_candidates, kernel_of, product, run_script, start_script

from assay.tuning import worker

HANGS = """
    import itertools
    def hangs(out, a, b):
        with open(os.environ["LOG"] + ".part", "w") as file:
            file.write(str(os.getpid()))
        os.rename(file.name, os.environ["LOG"])
        sum(itertools.repeat(0))
    assay.tuning.add_candidate("matmul", "hangs", hangs)
    kernel_of()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_gone(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_worker_ends_with_its_parent(cache_dir, tmp_path, monkeypatch, number):
    monkeypatch.setenv("LOG", str(log := tmp_path / "pid"))
    restore = "    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    parent = start_script(tmp_path, restore + HANGS)
    try:
        assert eventually(log.exists)
    finally:
        parent.send_signal(number)
    errors = parent.communicate(timeout=60)[1]
    assert eventually(lambda: is_gone(int(log.read_text())))
    assert ("KeyboardInterrupt" in errors) == (number == signal.SIGINT)
    assert not [*cache_dir.glob("assay-faults-*.entry"), *cache_dir.glob("assay-tuning-*.entry")]


def test_one_worker_serves_all_kernels_and_threads_and_is_replaced_if_it_dies(monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:1])
    with ThreadPoolExecutor(2) as pool:
        kernels = list(pool.map(lambda rows: kernel_of(product, A[:rows], B), (8, 9)))
    process = worker._worker._process
    kernels.append(kernel_of(product, A[:10], B))
    assert worker._worker._process is process
    process.kill()
    process.wait()
    kernels.append(kernel_of(product, A[:11], B))
    assert [(k.tuning, k.candidates[0].status) for k in kernels] == [("measured", "ok")] * 4


def test_a_forked_child_has_a_worker_of_its_own(tmp_path):
    source = """
        warnings.simplefilter("ignore", DeprecationWarning)
        def tuned(rows):
            kernel = assay.explain(assay.jit(product, tune=True), A[:rows], B).kernels[0]
            print(kernel.candidates[0].status, assay.tuning.worker._worker._process.pid, flush=True)
        tuned(8)
        if os.fork() == 0:
            tuned(9)
            sys.exit()
        os.wait()
        tuned(10)
    """
    before, child, after = run_script(tmp_path, source, ASSAY_TUNE_BUDGET="0")
    assert before == after != child and child.startswith("ok ") and after.startswith("ok ")
    assert is_gone(int(child[3:])) and is_gone(int(after[3:]))


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "ASSAY_TUNE_BUDGET": "0"}
    process = start_script(tmp_path, "kernel_of()", stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while part := os.read(ours, 4096):
            shown += part
    os.close(ours)
    assert (process.communicate()[0], process.returncode) == ("", 0)
    assert b"Tuning 1/1: matmul of float32 (24, 24)" in shown
