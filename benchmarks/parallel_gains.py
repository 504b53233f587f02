"""Predicted gains over data parallelism on clusters of 2 to 1,024 devices, and the time that a plan takes.

Nothing here is measured but the planning time: the step times are those of the cost model.

    python -m benchmarks.parallel_gains [--models NAME ...] [--devices N ...] [--batch N]
"""

import argparse
import math
import os
import time

from rich import box
from rich.console import Console
from rich.table import Table

os.environ.update(KERAS_BACKEND="assay", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")

import keras

from assay.keras.planning import training_step
from assay.parallel import Cluster
from assay.parallel.searching import search_step

DEVICES_IN_A_NODE = 16


def wide_mlp():
    layers = [keras.layers.Dense(4096, "relu"), keras.layers.Dense(4096, "relu"), keras.layers.Dense(16)]
    model = keras.Sequential([keras.Input((1024,)), *layers])
    model.compile("sgd", "mse")
    return model


def classifier(model):
    model.compile(keras.optimizers.SGD(momentum=0.9), "sparse_categorical_crossentropy")
    return model


def transformer(blocks=24, width=1024, heads=16, length=128, words=32000):
    tokens = keras.Input((length,), dtype="int32")
    x = keras.layers.Embedding(words, width)(tokens)
    for _ in range(blocks):
        y = keras.layers.LayerNormalization()(x)
        x = x + keras.layers.MultiHeadAttention(heads, width // heads)(y, y)
        y = keras.layers.Dense(4 * width, "gelu")(keras.layers.LayerNormalization()(x))
        x = x + keras.layers.Dense(width)(y)
    model = keras.Model(tokens, keras.layers.Dense(words)(keras.layers.LayerNormalization()(x)))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


MODELS = {
    "wide_mlp": wide_mlp,
    "resnet50": lambda: classifier(keras.applications.ResNet50(weights=None)),
    "densenet121": lambda: classifier(keras.applications.DenseNet121(weights=None)),
    "transformer": transformer,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--devices", nargs="+", type=int, default=[2, 4, 16, 64, 256, 1024])
    parser.add_argument("--batch", type=int, default=256, help="samples in a step, on all devices together")
    options = parser.parse_args()
    predicted = (f"predicted {name}" for name in ("data-parallel ms", "plan ms", "gain"))
    table = Table("model", "devices", "mesh", *predicted, "gap", "planning s", box=box.MARKDOWN)
    for name in options.models:
        model = MODELS[name]()
        model.optimizer.build(model.trainable_variables)
        started = time.monotonic()
        step = training_step(model, options.batch)
        tracing = time.monotonic() - started
        for devices in options.devices:
            cluster = Cluster(devices, nodes=math.ceil(devices / DEVICES_IN_A_NODE), memory=64 * 2**30)
            started = time.monotonic() - tracing  # as in `assay.keras.plan`, which traces each time
            plan = search_step(step, cluster, started=started)
            times = plan.data_parallel_seconds, plan.seconds
            cells = *(f"{x * 1e3:,.1f}" for x in times), f"{times[0] / times[1]:.2f}", f"{plan.gap:.0%}"
            mesh, seconds = " x ".join(map(str, plan.mesh)), time.monotonic() - started
            table.add_row(name, f"{devices:,}", mesh, *cells, f"{seconds:.1f}")
    Console(width=200).print(table)


if __name__ == "__main__":
    main()
