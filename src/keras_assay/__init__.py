"""Assay as a back end of Keras, which loads it when KERAS_BACKEND=assay. All of it is internal.

Keras looks for `keras_assay.src`, `keras_assay.src.layer` and `keras_assay.src.trainer`.
"""

# The two import each other, which works only if Keras starts.
import keras  # noqa: F401
