"""Finds Keras, and makes sure that it runs on Assay."""

from __future__ import annotations

import importlib.util
import os
import sys

from assay.errors import error

_ADVICE = "set KERAS_BACKEND=assay and KERAS_ALLOW_UNOFFICIAL_BACKEND=1 before Keras is imported"


def require_back_end() -> None:
    if "keras" not in sys.modules and importlib.util.find_spec("keras") is None:
        raise error(ImportError, "assay.keras needs Keras 3.16: install Assay's extra `keras`")
    try:
        import keras
    except (ImportError, ValueError) as cause:
        version = "; Assay needs Keras 3.16" * (os.environ.get("KERAS_BACKEND") == "assay")
        raise error(ImportError, f"assay.keras can't import Keras ({cause}): {_ADVICE}{version}") from cause
    if (name := keras.config.backend()) != "assay":
        raise error(ImportError, f"assay.keras needs Keras to run on Assay, but it runs on {name}: {_ADVICE}")
