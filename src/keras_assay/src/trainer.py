"""`fit`, `evaluate`, `predict` and their forms for one batch. Keras documents their arguments."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend import config
from keras.src.callbacks import CallbackList
from keras.src.optimizers import Optimizer
from keras.src.trainers.data_adapters import array_slicing, data_adapter_utils
from keras.src.trainers.epoch_iterator import EpochIterator
from keras.src.utils.python_utils import pythonify_logs
from keras.src.utils.traceback_utils import filter_traceback

from assay.errors import error
from assay.parallel.world import world
from keras_assay import job
from keras_assay.batches import as_tensor, batch_array, converted, in_numpy
from keras_assay.model_steps import ModelSteps
from keras_assay.shapes import compute_output_spec
from keras_assay.steps import Step
from keras_assay.writers import leave_output_to_first, take_over_downloads, with_writers_on_first

if job.is_parallel():
    take_over_downloads()


class Trainer(ModelSteps):
    def __init__(self) -> None:
        super().__init__()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None
        if job.is_parallel():
            leave_output_to_first()

    @property
    def jit_compile(self) -> Any:
        return self._resolve_auto_jit_compile() if self._jit_compile is None else self._jit_compile

    @jit_compile.setter
    def jit_compile(self, value: Any) -> None:
        self._jit_compile = value

    def _resolve_auto_jit_compile(self) -> bool:
        """A layer's `supports_jit` speaks of XLA. Here a step that won't trace warns, and runs eagerly."""
        return True

    def make_train_function(self, force: bool = False) -> Any:
        if force or self.train_function is None:
            self.train_function = Step(self, self.train_step, trains=True)
        return _refreshed(self.train_function)

    def make_test_function(self, force: bool = False) -> Any:
        if force or self.test_function is None:
            self.test_function = Step(self, self.test_step)
        return _refreshed(self.test_function)

    def make_predict_function(self, force: bool = False) -> Any:
        if force or self.predict_function is None:
            self.predict_function = Step(self, self.predict_step)
        return _refreshed(self.predict_function)

    @filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if (most := config.max_epochs()) and most < epochs:
            warnings.warn(f"Limiting epochs to {most}", stacklevel=1)
            epochs = most
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = array_slicing.train_validation_split(
                (x, y, sample_weight), validation_split
            )
        validation = None
        if validation_data is not None:
            parts = data_adapter_utils.unpack_x_y_sample_weight(validation_data)
            validation = dict(zip(("x", "y", "sample_weight"), parts, strict=True))
            validation.update(batch_size=validation_batch_size or batch_size, steps=validation_steps)
        batches = self._batches(x, y, sample_weight, batch_size, steps_per_epoch, shuffle, class_weight)
        self._build_for(batches)
        callbacks = self._callbacks(callbacks, verbose, batches, epochs, add_history=True)

        self.stop_training, self._eval_epoch_iterator = False, None
        self.make_train_function()
        callbacks.on_train_begin()
        logs: dict[str, Any] = {}
        try:
            for epoch in range(self._initial_epoch or initial_epoch, epochs):
                self.reset_metrics()
                callbacks.on_epoch_begin(epoch)
                hooks = callbacks.on_train_batch_begin, callbacks.on_train_batch_end
                logs = dict(self._run_epoch(batches, self.make_train_function, *hooks, "stop_training"))
                if validation and self._should_eval(epoch, validation_freq):
                    logs.update(self._validate(validation, callbacks))
                callbacks.on_epoch_end(epoch, logs)
                if job.on_any(self.stop_training):
                    break
        finally:
            self._eval_epoch_iterator = None
        if isinstance(self.optimizer, Optimizer) and epochs > 0:
            self.optimizer.finalize_variable_values(self.trainable_weights)
        callbacks.on_train_end(logs=logs)
        return self.history

    @filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        is_validation = kwargs.pop("_use_cached_eval_dataset", False)
        if kwargs:
            raise error(ValueError, f"evaluate: it has no arguments named {', '.join(kwargs)}")
        batches = self._eval_epoch_iterator if is_validation else None
        batches = batches or self._batches(x, y, sample_weight, batch_size, steps)
        if is_validation:
            self._eval_epoch_iterator = batches
        self._build_for(batches)
        callbacks = self._callbacks(callbacks, verbose, batches)

        self.stop_evaluating = False
        callbacks.on_test_begin()
        self.reset_metrics()
        hooks = callbacks.on_test_batch_begin, callbacks.on_test_batch_end
        logs = pythonify_logs(self._run_epoch(batches, self.make_test_function, *hooks, "stop_evaluating"))
        callbacks.on_test_end(logs)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    @filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        batches = self._batches(x, None, None, batch_size, steps)
        callbacks = self._callbacks(callbacks, verbose, batches)
        self.stop_predicting = False
        callbacks.on_predict_begin()
        results: list[Any] = []
        for first, last, group in batches:
            callbacks.on_predict_batch_begin(first)
            if not results:
                self._build_to_predict(group[0])
                step = self.make_predict_function()
            results.append(_joined([in_numpy(step(batch)) for batch in group]))
            callbacks.on_predict_batch_end(last, {"outputs": results[-1]})
            if job.on_any(self.stop_predicting):
                break
        callbacks.on_predict_end()
        if not results:
            raise error(ValueError, "predict: the data has no batches")
        return _joined(results, copy=True)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        self._assert_compile_called("train_on_batch")
        if class_weight is not None:
            if sample_weight is not None:
                raise error(ValueError, "train_on_batch: give sample_weight or class_weight, not both")
            sample_weight = data_adapter_utils.class_weight_to_sample_weights(batch_array(y), class_weight)
        return self._on_batch(self.make_train_function, (x, y, sample_weight), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("test_on_batch")
        return self._on_batch(self.make_test_function, (x, y, sample_weight), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        self._build_to_predict((x,))
        return tree.map_structure(_own_copy, in_numpy(self.make_predict_function()((x,))))

    def _batches(
        self,
        x: Any,
        y: Any,
        sample_weight: Any,
        batch_size: int | None,
        steps: int | None,
        shuffle: Any = False,
        class_weight: Any = None,
    ) -> EpochIterator:
        job.share_seeds()
        return EpochIterator(
            x, y, sample_weight, batch_size, steps, shuffle, class_weight, self.steps_per_execution
        )

    def _callbacks(
        self, given: Any, verbose: Any, batches: EpochIterator, epochs: int = 1, add_history: bool = False
    ) -> CallbackList:
        if job.is_parallel():
            leave_output_to_first()
            verbose = 0 if world().rank else verbose
            if isinstance(given, CallbackList):
                given.callbacks = with_writers_on_first(given.callbacks)
            else:
                given = with_writers_on_first(given)
        if isinstance(given, CallbackList):
            return given
        shown = {"verbose": verbose, "epochs": epochs, "steps": batches.num_batches}
        return CallbackList(given, add_history=add_history, add_progbar=verbose != 0, model=self, **shown)

    def _build_for(self, batches: EpochIterator) -> None:
        self._build_ahead(iterator=batches)
        batches.reset()

    def _build_for_batch(self, batch: Any) -> None:
        if any(self._get_unbuilt_components()):
            self._build_ahead(data_batch=converted(batch, batch_array))

    def _build_to_predict(self, batch: Any) -> None:
        """Only the layers are built, as the batch has no targets."""
        if not self.built:
            compute_output_spec(self.predict_step, converted(converted(batch, batch_array), as_tensor))

    def _run_epoch(
        self,
        batches: EpochIterator,
        make_step: Callable[[], Any],
        before: Callable[..., Any],
        after: Callable[..., Any],
        stop: str,
    ) -> Any:
        logs, step = {}, make_step()
        for first, last, group in batches:
            before(first)
            for batch in group:
                logs = step(batch)
            after(last, logs)
            if job.on_any(getattr(self, stop)):
                break
        logs = self._get_metrics_result_or_logs(logs)
        # Callbacks decide by these, so not even their rounding may differ.
        return job.as_on_first("ends an epoch", in_numpy(logs)) if job.is_parallel() else logs

    def _validate(self, validation: dict[str, Any], callbacks: CallbackList) -> dict[str, Any]:
        logs = self.evaluate(
            **validation, callbacks=callbacks, return_dict=True, _use_cached_eval_dataset=True
        )
        return {f"val_{name}": value for name, value in logs.items()}

    def _on_batch(self, make_step: Callable[[], Any], batch: Any, return_dict: bool) -> Any:
        self._build_for_batch(batch)
        self.reset_metrics()
        logs = pythonify_logs(make_step()(batch))
        return logs if return_dict else self._flatten_metrics_in_order(logs)


def _refreshed(function: Any) -> Any:
    if isinstance(function, Step):
        function.refresh()
    return function


def _own_copy(x: Any) -> Any:
    return None if x is None else np.array(x)


def _joined(results: list[Any], copy: bool = False) -> Any:
    """The results of several batches, as those of one."""
    if len(results) == 1 and not copy:
        return results[0]
    return tree.map_structure(lambda *parts: None if parts[0] is None else np.concatenate(parts), *results)
