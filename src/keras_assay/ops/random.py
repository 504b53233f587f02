"""Random draws."""

from __future__ import annotations

from keras.src.random import seed_generator

from keras_assay.ops.table import RANDOM

vars(RANDOM).update(
    SeedGenerator=seed_generator.SeedGenerator,
    make_default_seed=seed_generator.make_default_seed,
    seed_dtype=lambda: "uint32",
)
