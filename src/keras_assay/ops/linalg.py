"""Linear algebra. LAPACK does the factorisations, in host calls."""

from __future__ import annotations

from typing import Any

from keras_assay.ops.common import floating, np, widened
from keras_assay.ops.table import LINALG, provides


@provides(LINALG)
def qr(x: Any, mode: str = "reduced") -> Any:
    x = floating(x)
    return tuple(part.astype(x.dtype) for part in np.linalg.qr(widened(x), mode))
