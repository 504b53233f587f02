"""The layers that merge and reshape."""

import numpy as np
from keras import layers, ops
from keras_sweep import B, Case, Layer, floats, ints

ROWS, IMAGES, VOLUMES = floats(B, 4, 3), floats(B, 4, 5, 2), floats(B, 3, 4, 3, 2)
FIRST = {"data_format": "channels_first"}


def of_masked(layer, *xs):
    return layer([layers.Masking()(ops.cast(x, "float32")) for x in xs])


def made_in_step(name, **options):
    """The function builds a new layer, for which Keras needs the batch's size as a number."""
    function = getattr(layers, name)
    return Case(f"layers.{name}", lambda *xs: function(list(xs), **options), ROWS, ROWS, symbolic=False)


MERGES = ["Add", "Average", "Maximum", "Minimum", "Multiply", "Subtract"]
SPARSE = ints(B, 4, 2, high=2)

CASES = [
    *(Layer(f"layers.{name}", {}, ROWS, floats(B, 1, 3)) for name in MERGES),
    *(
        Layer(f"layers.{name}: masks", {}, SPARSE, SPARSE, call=of_masked)
        for name in [*MERGES, "Concatenate"]
    ),
    *(made_in_step(name.lower()) for name in [*MERGES, "Concatenate"]),
    Layer("layers.Add: ranks", {}, IMAGES, floats(B, 5, 2), floats(B, 2)),
    Layer("layers.Concatenate", {"axis": 1}, ROWS, floats(B, 2, 3)),
    Layer("layers.Dot", {"axes": (1, 2), "normalize": True}, ROWS, floats(B, 2, 4)),
    made_in_step("dot", axes=1),
    Layer("layers.Flatten", {}, IMAGES),
    Layer("layers.Flatten: channels first", FIRST, IMAGES),
    Layer("layers.Reshape", {"target_shape": (-1, 2, 2)}, IMAGES),
    Layer("layers.Permute", {"dims": (3, 1, 2)}, IMAGES),
    Layer("layers.RepeatVector", {"n": 3}, floats(B, 2)),
    Layer("layers.Cropping1D", {"cropping": (1, 0)}, ROWS),
    Layer("layers.Cropping2D", {"cropping": ((1, 0), (1, 2))}, IMAGES),
    Layer("layers.Cropping3D", {"cropping": (1, 1, 0), **FIRST}, VOLUMES),
    Layer("layers.ZeroPadding1D", {"padding": (1, 2)}, ROWS),
    Layer("layers.ZeroPadding2D", {"padding": ((1, 0), (1, 2))}, IMAGES),
    Layer("layers.ZeroPadding3D", {"padding": (1, 2, 0), **FIRST}, VOLUMES),
    Layer("layers.UpSampling1D", {"size": 3}, ROWS),
    Layer("layers.UpSampling2D", {"size": (2, 3)}, IMAGES),
    Layer("layers.UpSampling2D: bilinear", {"interpolation": "bilinear", **FIRST}, IMAGES),
    Layer("layers.UpSampling3D", {"size": (2, 1, 3)}, VOLUMES),
    Layer("layers.Identity", {}, ROWS),
    Layer("layers.Lambda", {"function": lambda x: x[:, ::-1] ** 2 + np.arange(3)}, ROWS),
    Layer("layers.Masking", {"mask_value": 1}, SPARSE),
    Layer("layers.ActivityRegularization", {"l1": 0.1, "l2": 0.2}, ROWS, sample=True),
]
