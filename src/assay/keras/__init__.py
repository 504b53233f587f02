"""What a user of Keras needs from Assay beyond KERAS_BACKEND=assay."""

from assay.keras.loading import require_back_end as _require_back_end

_require_back_end()

from assay.keras.explaining import explain  # noqa: E402
from assay.keras.planning import plan  # noqa: E402
from assay.keras.training import gradients  # noqa: E402

__all__ = ["explain", "gradients", "plan"]
