"""PyTorch's threads, workers and ranks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch_cases import compiled

SCRIPT = Path(__file__).with_name("torch_processes.py")


def run(*arguments):
    environment = {**os.environ, "ASSAY_NUM_THREADS": "2", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, SCRIPT, *arguments], env=environment, check=True, timeout=300)


def test_it_shares_the_pool_follows_its_count_and_runs_in_forked_workers():
    run("threads")


@pytest.mark.full
def test_distributed_data_parallel(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: run("data_parallel", rank, tmp_path / "meeting"), "01"))


def test_several_threads_call_one_graph():
    made, inputs = compiled(lambda x: (x @ x).relu()), [torch.randn(200, 200) for _ in range(12)]
    expected = [made(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(made, inputs), expected))
