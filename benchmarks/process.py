"""Runs the functions of a module in a process of its own, which is stopped whenever it is idle."""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, Self

# These pin OpenBLAS to an older CPU's kernel and block sizes, which would flatter Assay.
SLOW_BLAS_SETTINGS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class WorkerError(Exception):
    pass


class Worker:
    def __init__(self, module: str) -> None:
        self.module = module
        self.process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        # An empty cache keeps a first call cold.
        self.cache = tempfile.TemporaryDirectory()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()
        self.cache.cleanup()

    def ask(self, function: str, *arguments: object) -> Any:
        if self.process is None:
            self.process = self.start()
        process = self.process
        process.send_signal(signal.SIGCONT)
        print(json.dumps([function, arguments]), file=process.stdin, flush=True)
        line = process.stdout.readline()
        if not line:
            status = process.wait()
            self.end()
            raise WorkerError(f"the process ended with status {status}")
        # Thread pools spin after their last task, and would take cores from the next engine.
        process.send_signal(signal.SIGSTOP)
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["value"]

    def start(self) -> subprocess.Popen[str]:
        environment = {name: value for name, value in os.environ.items() if name not in SLOW_BLAS_SETTINGS}
        environment["ASSAY_CACHE_DIR"] = self.cache.name
        environment.pop("ASSAY_CACHE_SIZE", None)
        environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no pool of compilers left in the background
        return subprocess.Popen(
            [sys.executable, "-m", "benchmarks.process", self.module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
            cwd=Path(__file__).parent.parent,
            process_group=0,  # the kernel hangs up on a stopped group if the harness is killed
        )

    def end(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None


def serve(module_name: str) -> None:
    # Whatever an engine prints goes to stderr, not into the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        function, arguments = json.loads(line)
        try:
            reply = {"value": getattr(importlib.import_module(module_name), function)(*arguments)}
        except Exception as error:
            reply = {"error": "".join(traceback.format_exception_only(error)).strip()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
