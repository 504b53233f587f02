"""The report of a model's step."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import keras
from keras.src.trainers.data_adapters.data_adapter_utils import pack_x_y_sample_weight

from assay import config
from assay.errors import error
from assay.report import Report, report_compiled
from keras_assay.batches import batch_array, flatten
from keras_assay.steps import Eager, Program, Step


def explain(model: Any, x: Any, y: Any = None) -> Report:
    """How the model would take a step on this one batch: a step of training with `y`, else one of `predict`.

    A model that is not built is built. The step is compiled and its kernels are checked, but it is not taken.
    """
    step, batch = step_of(model, x, y, "explain")
    if model.run_eagerly or not model.jit_compile or config.disabled():
        cause = "run_eagerly is set" if model.run_eagerly else "jit_compile is False"
        return Report(step.name, fallback="ASSAY_DISABLE is set" if config.disabled() else cause)
    leaves, structure = flatten(batch)
    arrays = list(map(batch_array, leaves))
    try:
        program = step.program_for(structure, arrays)
    except Eager as refusal:
        return Report(step.name, fallback=str(refusal))
    build = program.compiled.build
    verdicts = step.verdicts() or list(filter(None, [program.compiled.earlier_verdict]))
    if isinstance(program, Program):
        return report_compiled(step.name, build, verdicts, lambda call: program.bind(call)(arrays))
    return replace(report_compiled(step.name, build, verdicts), _plan=program.plan)


def batch_of(x: Any, y: Any) -> Any:
    """As `fit` and `predict` give it to a step. `()` stands for no targets."""
    return pack_x_y_sample_weight(x, None if isinstance(y, tuple) and not y else y)


def step_of(model: Any, x: Any, y: Any, title: str) -> tuple[Step, Any]:
    """The model's step and its batch, with all that they need built."""
    if not isinstance(model, keras.Model):
        raise error(TypeError, f"{title}: expected a keras.Model, not {type(model).__name__}")
    batch = batch_of(x, y)
    if y is None:
        model._build_to_predict(batch)
        return model.make_predict_function(), batch
    if not model.compiled:
        raise error(
            ValueError, f"{title}: a step of training needs a loss, so call the model's `compile` first"
        )
    model._build_for_batch(batch)
    return model.make_train_function(), batch
