"""The plan of a model's training step on a cluster."""

from __future__ import annotations

import numbers
import time
from typing import Any

import keras
import numpy as np

from assay.collector import collector_paused
from assay.errors import error
from assay.keras.explaining import batch_of, step_of
from assay.parallel.cluster import Cluster
from assay.parallel.plan import Plan
from assay.parallel.searching import check_options, search_step
from assay.parallel.step import Step
from keras_assay.batches import batch_array, flatten
from keras_assay.recording import Recording
from keras_assay.split_program import step_from
from keras_assay.steps import Eager


def plan(
    model: Any, cluster: Cluster, batch_size: int, *, x: Any = None, y: Any = None, time_limit: float = 10.0
) -> Plan:
    """Searches for the best split of a compiled model's training step, prints it, and returns it.

    `batch_size` counts the samples of all devices. `x` and `y` are examples with any number of samples,
    for a model that does not tell the shapes of its inputs or of its targets.
    """
    started = time.monotonic()
    check_options(cluster, time_limit)
    found = search_step(
        training_step(model, batch_size, x, y), cluster, time_limit=time_limit, started=started
    )
    print(found)
    return found


@collector_paused()
def training_step(model: Any, batch_size: int, x: Any = None, y: Any = None) -> Step:
    """What `fit` would trace for a batch of this size. The model and its optimiser are built, not trained."""
    if not isinstance(model, keras.Model):
        raise error(TypeError, f"plan: expected a keras.Model, not {type(model).__name__}")
    if not isinstance(batch_size, numbers.Integral) or isinstance(batch_size, bool) or batch_size < 1:
        raise error(ValueError, f"plan: batch_size must be a whole number from 1 up, not {batch_size!r}")
    if not model.compiled:
        raise error(ValueError, "plan: a step of training needs a loss, so call the model's `compile` first")
    x = _zeros_like(_inputs_of(model) if x is None else x, batch_size)
    y = _zeros_like(_targets_of(model, x) if y is None else y, batch_size)
    step, _ = step_of(model, _zeros_like(x, 1), _zeros_like(y, 1), "plan")
    arrays, structure = flatten(batch_of(x, y))
    try:
        recording = step.record(structure, arrays, may_run=False)
    except Eager as refusal:
        raise error(ValueError, f"{step.name} can't be split, as it can't be traced: {refusal}") from None
    assert isinstance(recording, Recording)
    return step_from(recording)


def _zeros_like(examples: Any, samples: int) -> Any:
    """They take no memory, however large the batch."""

    def zeros(leaf: Any) -> Any:
        like = leaf if isinstance(leaf, keras.KerasTensor | np.ndarray) else batch_array(leaf)
        if not like.shape or None in like.shape[1:]:
            problem = f"the shape {tuple(like.shape)} does not tell the size of a sample"
            raise error(ValueError, f"plan: {problem}; pass examples with a batch axis as x= and y=")
        return np.broadcast_to(batch_array(np.zeros(1, like.dtype))[0], (samples, *like.shape[1:]))

    return keras.tree.map_structure(lambda leaf: None if leaf is None else zeros(leaf), examples)


def _inputs_of(model: Any) -> Any:
    functional = model._functional if isinstance(model, keras.Sequential) else model
    if not isinstance(functional, keras.Function):
        raise error(
            ValueError, "plan: this model does not tell the shapes of its inputs; pass an example as x="
        )
    return functional.input


def _targets_of(model: Any, x: Any) -> Any:
    """Each has its output's shape, or is a class number if that output's loss is a sparse one."""
    inputs = keras.tree.map_structure(lambda leaf: keras.KerasTensor(leaf.shape, leaf.dtype.name), x)
    outputs = model(inputs)
    leaves, losses = keras.tree.flatten(outputs), model.loss
    if isinstance(losses, dict) and not isinstance(outputs, dict):
        losses = [losses.get(name) for name in getattr(model, "output_names", ())]
    losses = keras.tree.flatten(losses)
    targets = []
    for output, loss in zip(
        leaves, losses if len(losses) == len(leaves) else losses[:1] * len(leaves), strict=True
    ):
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        is_sparse = name.lower().replace("_", "").startswith("sparsecategorical")
        targets.append(keras.KerasTensor(output.shape[:-1], "int32") if is_sparse else output)
    return keras.tree.pack_sequence_as(outputs, targets)
