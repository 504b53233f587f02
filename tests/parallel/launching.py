"""Starts a script on several ranks."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# The `mpich` wheel puts it beside Python.
MPIEXEC = os.environ.get("MPIEXEC") or shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
needs_mpi = pytest.mark.skipif(MPIEXEC is None, reason="no mpiexec")


def launch(ranks, script, *arguments, seconds=300):
    """The exit status and the output. A job that hangs is ended, and fails the test."""
    command = [
        MPIEXEC,
        "-n",
        str(ranks),
        sys.executable,
        str(Path(__file__).with_name(script)),
        *map(str, arguments),
    ]
    # Other tests may be using the cores, and a rank that spins would keep the one that it waits for away.
    environment = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"} | os.environ
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)
            pytest.fail(f"the job hangs:\n{job.communicate()[0]}")
    return job.returncode, output


def run_scenarios(ranks, script, *scenarios):
    status, output = launch(ranks, script, *scenarios)
    assert status == 0, output
    assert output.count("all passed") == ranks, output
