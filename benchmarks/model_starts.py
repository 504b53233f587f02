"""What it costs to start an ONNX model: the time to load it and run it once, and the memory that stays.

Each figure comes from a fresh process that has imported its engine, with the model's file in the page cache.
"""

import argparse
import importlib
import re
import statistics
import time
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.model_files import MAIN, MODELS
from benchmarks.process import Worker

TRIES = 3
STEADY_RUNS = 10


def fetch(name: str) -> str:
    return str(MODELS[name].path())


def start(engine: str, name: str, path: str) -> dict[str, float]:
    feed = MODELS[name].feed()
    began = time.perf_counter()
    module = importlib.import_module(engine)
    imported = time.perf_counter()
    session = module.InferenceSession(path)
    session.run(None, feed)
    seconds = time.perf_counter() - imported
    for _ in range(STEADY_RUNS):
        session.run(None, feed)
    resident = int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return {"import": imported - began, "seconds": seconds, "megabytes": resident * 1024 / 1e6}


def measure(name: str) -> dict[str, dict[str, float]]:
    with Worker("benchmarks.model_starts") as worker:
        path = worker.ask("fetch", name)
    tries: dict[str, list[dict[str, float]]] = {"peer": [], "cold": [], "warm": []}
    for _ in range(TRIES):
        with Worker("benchmarks.model_starts") as worker:  # with an empty cache
            for kind, found in tries.items():
                found.append(
                    worker.ask("start", "onnxruntime" if kind == "peer" else "assay.onnx", name, path)
                )
                worker.end()
    return {
        kind: {key: statistics.median(x[key] for x in found) for key in found[0]}
        for kind, found in tries.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model_starts", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"default: {', '.join(MAIN)}")
    names = parser.parse_args().rows or MAIN
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"unknown rows: {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    columns = "ONNX Runtime, s", "cold, s", "warm, s", "ONNX Runtime, MB", "cold, MB", "warm, MB"
    table = Table("model", *columns, box=box.MARKDOWN)
    for name in names:
        found = measure(name)
        times, sizes = ([x[key] for x in found.values()] for key in ("seconds", "megabytes"))
        table.add_row(name, *(f"{x:.2f}" for x in times), *(f"{x:.0f}" for x in sizes))
    Console(width=140).print(table)
    for kind, engine in (("peer", "onnxruntime"), ("warm", "assay.onnx")):
        print(f"import {engine}: {found[kind]['import']:.2f} s")


if __name__ == "__main__":
    main()
