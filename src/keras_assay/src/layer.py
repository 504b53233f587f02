"""The base of every Keras layer."""

from __future__ import annotations

from typing import Any

from keras_assay.tracing import keras_trace, placed


class BackendLayer:
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = super().__call__  # type: ignore[misc]
        if keras_trace() is None:
            return call(*args, **kwargs)
        with placed(f"layer {self.name!r} ({type(self).__name__})"):
            return call(*args, **kwargs)
