"""The main loop of the worker process: it does what the parent asks, on a bench for each problem."""

from __future__ import annotations

import os
import pickle
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from assay.tuning.bench import Bench
from assay.tuning.device_bench import DeviceBench
from assay.tuning.worker import Broken


def serve(channel: int) -> None:
    connection = Connection(channel)
    bench: Bench | None = None
    pid = os.getpid()
    with suppress(EOFError):
        while os.getpid() == pid:  # a candidate may fork
            action, *arguments = connection.recv()
            answer = None
            try:
                if action == "adopt":
                    _adopt(*arguments)
                elif action == "open":
                    problem, *more = pickle.loads(arguments[0])[-1]
                    bench = (DeviceBench if problem.device else Bench)(problem, *more)
                elif action == "close":
                    bench = None
                else:
                    answer = getattr(bench, action)(*arguments)
            except BaseException as cause:
                answer = Broken(f"{type(cause).__name__}: {cause}")
            if os.getpid() == pid:
                connection.send(answer)
    os._exit(0)


def _adopt(path: list[str], folder: str | None, environment: dict[str, str]) -> None:
    """A user's function should find its modules and files as it does in the parent."""
    sys.path[:] = path
    os.environ.clear()
    os.environ.update(environment)
    if folder:
        os.chdir(folder)
