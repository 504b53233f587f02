"""What a model does with one batch. A subclass may override any of the three steps."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from keras.src import tree
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.trainer import BaseTrainer

from assay.errors import error
from keras_assay.gradients import differentiate
from keras_assay.shapes import compute_output_spec
from keras_assay.tracing import placed


class ModelSteps(BaseTrainer):
    def train_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)

        def forward(_: Any) -> tuple[Any, Any]:
            y_pred, loss = self._forward(x, y, sample_weight, training=True)
            with placed("the loss"):
                return loss if self.optimizer is None else self.optimizer.scale_loss(loss), y_pred

        if not self._has_default("train_step") and not all(x.built for x in self._flatten_layers()):
            compute_output_spec(self._outputs_for, x, False)  # the override has changed the batch
        weights = self.trainable_weights
        if weights:
            y_pred, gradients = differentiate(forward, weights)
            with placed("the optimiser"):
                self.optimizer.apply(gradients, weights)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=1)
            y_pred = forward(None)[1]
        with placed("the metrics"):
            return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def test_step(self, data: Any) -> Any:
        x, y, sample_weight = unpack_x_y_sample_weight(data)
        y_pred, _ = self._forward(x, y, sample_weight, training=False)
        with placed("the metrics"):
            return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        return self._outputs_for(unpack_x_y_sample_weight(data)[0], training=False)

    def _build_ahead(self, **batches: Any) -> None:
        """Keras builds by calling the model, the loss and the metrics as the default steps do.

        The user's step need not, and a GAN or a VAE has no `call`. Then the step builds what it uses.
        """
        from keras.src.models import Model  # which is derived from this class

        if self._has_default("train_step") and self._has_default("test_step"):
            self._symbolic_build(**batches)
        elif type(self).call is not Model.call or all(x.built for x in self._flatten_layers(False)):
            with contextlib.suppress(Exception):  # the step will meet any that is a real mistake
                self._symbolic_build(**batches)

    def _compute_loss(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if y is None and self._has_default("compute_loss") and self._compile_loss is not None:
            raise error(ValueError, f"{self.name} was compiled with a loss, but the data has no targets")
        return super()._compute_loss(x, y, *args, **kwargs)

    def _has_default(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is getattr(ModelSteps, method)

    def _outputs_for(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _forward(self, x: Any, y: Any, sample_weight: Any, training: bool) -> tuple[Any, Any]:
        y_pred = self._outputs_for(x, training)
        with placed("the loss"):
            loss = self._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, training=training)
        with placed("the metrics"):
            first = next(leaf for leaf in tree.flatten(x) if leaf is not None)
            self._loss_tracker.update_state(loss, sample_weight=first.shape[0])
        return y_pred, loss
