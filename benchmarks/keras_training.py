"""A step of Keras's `fit` on Assay, beside Keras on JAX, TensorFlow and PyTorch.

The time is that of whole calls of `fit` on shuffled arrays, over their steps. TensorFlow runs with and
without XLA, and PyTorch with and without Inductor; each keeps its faster form. Every engine's losses over
three steps without dropout must agree with those of the first engine. `first s` is Assay's first `fit`, of
one batch, in a new process with an empty cache.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import side_by_side, timing
from benchmarks.engines import Call

ROWS = ("keras_mlp", "keras_cnn", "keras_lstm", "keras_transformer")
# The values of `jit_compile` to try.
FORMS = {"jax": (True,), "tensorflow": (False, True), "torch": (False, True), "assay": (True,)}
# With an embedding, whose gradient is sparse there, TensorFlow's losses part a little from all the others'.
LOSS_TOLERANCES = dict.fromkeys(FORMS, 2e-3) | {"tensorflow": 1e-2}
ANSWERS = "ASSAY_BENCH_ANSWERS"  # the folder in which the first engine leaves its losses

prepared: Call | None = None
steps = 1


def load(engine: str, name: str) -> Any:
    os.environ.update(KERAS_BACKEND=engine, KERAS_ALLOW_UNOFFICIAL_BACKEND="1")
    if engine == "assay":
        import assay

        warnings.simplefilter("error", assay.AssayWarning)  # so a host call or a fallback fails the row
    from benchmarks import keras_models

    return keras_models.ROWS[name]


def fitting(row: Any, jit_compile: bool, steps: int) -> Call:
    model = row.model(jit_compile)
    x, y = row.data(model, steps)
    return Call(f"jit_compile={jit_compile}", lambda: model.fit(x, y, row.batch_size, verbose=0), ())


def first_seconds(name: str) -> float:
    with tempfile.TemporaryDirectory() as os.environ["ASSAY_CACHE_DIR"]:
        call = fitting(load("assay", name), True, 1)
        began = time.perf_counter()
        call.function()
        return time.perf_counter() - began


def check(engine: str, row: Any, name: str, jit_compile: bool) -> None:
    model = row.model(jit_compile, dropout=False)
    history = model.fit(*row.data(model, 1), row.batch_size, epochs=3, shuffle=False, verbose=0).history
    file = Path(os.environ[ANSWERS], f"{name}.npy")
    if file.exists():
        np.testing.assert_allclose(history["loss"], np.load(file), LOSS_TOLERANCES[engine])
    else:
        np.save(file, history["loss"])


def prepare(engine: str, name: str) -> dict[str, Any]:
    global prepared, steps
    prepared, row, extras = None, load(engine, name), {}
    if engine == "assay":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            extras["first s"] = fresh.submit(first_seconds, name).result()
    if engine == "torch":
        import torch

        torch.compiler.reset()  # or Dynamo takes this model for the last one with new sizes, and goes dynamic
    trials = {form: fitting(row, form, row.steps // 4) for form in FORMS[engine]}
    for call in trials.values() if len(trials) > 1 else ():
        call.function()
    fastest = timing.fastest(list(trials.values()))
    form = next(form for form, call in trials.items() if call is fastest)
    check(engine, row, name, form)
    prepared, steps = fitting(row, form, row.steps), row.steps
    prepared.function()
    return {"form": prepared.form, "bytes": 0, "extras": extras}


def time_prepared(seconds: float) -> list[float]:
    return [each / steps for each in timing.sample(prepared, max(seconds, 1.5), batch=1)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ[ANSWERS]:
        sys.exit(side_by_side.main("benchmarks.keras_training", __doc__, ROWS, list(FORMS)))
