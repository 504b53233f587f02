"""Whole ONNX models, beside ONNX Runtime and OpenVINO.

A row is a model's name, then perhaps `:b8` for a batch of 8, or `:t40` for 40 tokens. Either is run after the
model's own sizes, as a server would, so Assay's code for it has symbolic sizes.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import side_by_side, timing
from benchmarks.engines import Call
from benchmarks.model_files import MAIN, MODELS, OTHERS, PUBLISHED

Run = Callable[[dict[str, np.ndarray]], np.ndarray]

ENGINES = ("onnxruntime", "openvino", "assay")
GROUPS = {
    "batch 1": [*MAIN],
    "batch 8": [f"{name}:b8" for name in MAIN],
    "other lengths": [f"minilm_128:t{tokens}" for tokens in (8, 40, 77, 200, 512)],
    "published files": [*PUBLISHED],
    "other architectures": [*OTHERS],
}

prepared: Call | None = None


def onnxruntime(path: Path, optimised: bool = True) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)[0]


def openvino(path: Path) -> Run:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    core, requests = openvino.Core(), {}

    def run(feed: dict[str, np.ndarray]) -> np.ndarray:
        # It is fastest with fixed sizes, so it is compiled for each.
        shapes = tuple(x.shape for x in feed.values())
        if shapes not in requests:
            model = core.read_model(path)
            model.reshape({name: list(x.shape) for name, x in feed.items()})
            requests[shapes] = core.compile_model(model, "CPU", settings).create_infer_request()
        return requests[shapes].infer(feed, share_inputs=True)[0]

    return run


def assay(path: Path) -> Run:
    import assay.onnx

    session = assay.onnx.InferenceSession(path, strict=True)
    return lambda feed: session.run(None, feed)[0]


def feed_of(row: str) -> dict[str, np.ndarray]:
    name, _, sizes = row.partition(":")
    return MODELS[name].feed(**{{"b": "batch", "t": "tokens"}[sizes[0]]: int(sizes[1:])} if sizes else {})


def prepare(engine: str, row: str) -> dict[str, Any]:
    global prepared
    prepared = None
    name = row.partition(":")[0]
    path, feed = MODELS[name].path(), feed_of(row)
    # ONNX Runtime's optimiser changes the answer of a quantised model, so a peer is only held near it.
    expected, run = onnxruntime(path, optimised=False)(feed), globals()[engine](path)
    # An activation that is quantised at run time moves by a whole step where it is near a tie.
    allowed = (0.05 if engine == "assay" else 0.25) if "int8" in name else 1e-4
    if engine == "assay" and name != row:
        run(feed_of(name))
    for _ in range(2):
        error = np.linalg.norm(run(feed) - expected) / np.linalg.norm(expected)
        if not error < allowed:
            raise ValueError(f"the answer differs from ONNX Runtime's by {error:.2g} of its norm")
    prepared = Call(engine, run, (feed,))
    return {"form": engine, "bytes": path.stat().st_size}


def time_prepared(seconds: float) -> list[float]:
    return timing.time_calls(prepared, seconds)


if __name__ == "__main__":
    rows = [row for group in GROUPS.values() for row in group]
    sys.exit(side_by_side.main("benchmarks.models", __doc__, rows, ENGINES, GROUPS))
