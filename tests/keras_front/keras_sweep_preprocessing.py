"""The preprocessing layers that need no TensorFlow, and the layers that augment images."""

import numpy as np
from keras import layers, ops
from keras_same_draws import same_draws
from keras_sweep import B, Layer, floats, ints
from keras_sweep_random import noisy

IMAGES = floats(B, 8, 10, 3, low=0, high=255)
BOXES = floats(B, 2, 2, low=0.5, high=3.5), ints(B, 2)
ROUGH = {"tolerance": 2e-4}  # a place that is off by a rounding, in an image whose pixels are unrelated


def with_labels(images, labels):
    return {"images": images, "labels": labels}


def with_boxes(images, corners, labels):
    boxes = ops.concatenate([corners, corners + 3], -1)
    return {"images": images, "bounding_boxes": {"boxes": boxes, "labels": labels}}


def boxed(name, arguments, **options):
    arguments = {"bounding_box_format": "xyxy", **arguments}
    return noisy(f"{name}: boxes", arguments, IMAGES, *BOXES, form=with_boxes, grad=False, **ROUGH, **options)


def augmenting(name, inputs=(IMAGES,), options=None, **arguments):
    return noisy(name, arguments, *inputs, **ROUGH | (options or {}))


def training(layer, x):
    with same_draws():
        return layer(x, training=True)


def adapted():
    layer = layers.Normalization()
    layer.adapt(np.arange(15, dtype="float32").reshape(5, 3) ** 2)
    return layer


NO_GRADIENT, LABELLED = {"grad": False}, (IMAGES, floats(B, 3))

CASES = [
    Layer("layers.Rescaling", {"scale": 1 / 255, "offset": [1.0, 2.0, 3.0]}, IMAGES),
    Layer("layers.Rescaling: bytes", {"scale": 1 / 255}, ints(B, 4, high=256, dtype="uint8")),
    Layer("layers.Normalization", adapted, floats(B, 3)),
    Layer("layers.Normalization: inverted", {"mean": 2.0, "variance": 3.0, "invert": True}, floats(B, 3)),
    *(
        Layer(f"layers.CategoryEncoding: {mode}", {"num_tokens": 5, "output_mode": mode}, ints(B, 3))
        for mode in ("one_hot", "multi_hot", "count")
    ),
    *(
        Layer(
            f"layers.Discretization: {mode}",
            {"bin_boundaries": [-1.0, 0.0, 1.5], "output_mode": mode},
            floats(B, 3),
        )
        for mode in ("int", "multi_hot")
    ),
    Layer(
        "layers.MelSpectrogram",
        {"fft_length": 32, "sequence_stride": 8, "num_mel_bins": 4},
        floats(B, 64),
        **ROUGH,
    ),
    Layer("layers.STFTSpectrogram", {"mode": "magnitude", "frame_length": 8}, floats(B, 30, 2), **ROUGH),
    Layer("layers.Resizing", {"height": 5, "width": 12}, IMAGES),
    Layer("layers.Resizing: cropped", {"height": 5, "width": 5, "crop_to_aspect_ratio": True}, IMAGES),
    Layer("layers.UpSampling2D: bilinear", {"size": (2, 3), "interpolation": "bilinear"}, IMAGES),
    Layer("layers.CenterCrop", {"height": 5, "width": 6}, IMAGES),
    Layer("layers.CenterCrop: larger", {"height": 9, "width": 12}, IMAGES),
    Layer("layers.AutoContrast", {}, IMAGES, training=True),
    Layer("layers.Equalization", {}, IMAGES, training=True, grad=False),
    Layer(
        "layers.ContrastLimitedAdaptiveHistogramEqualization",
        {"tile_grid_size": (2, 2)},
        IMAGES,
        training=True,
        grad=False,
    ),
    Layer(
        "layers.MaxNumBoundingBoxes",
        {"max_number": 3, "bounding_box_format": "xyxy"},
        *(IMAGES, *BOXES),
        call=lambda layer, *xs: layer(with_boxes(*xs), training=True),
    ),
    Layer(
        "layers.Pipeline",
        lambda: layers.Pipeline([layers.RandomFlip(seed=1), layers.RandomRotation(0.2, seed=2)]),
        IMAGES,
        call=training,
        **ROUGH,
    ),
    augmenting("AugMix", options=NO_GRADIENT, num_chains=1, chain_depth=1),
    augmenting("CutMix", LABELLED, {"form": with_labels}),
    augmenting("MixUp", LABELLED, {"form": with_labels}),
    augmenting("Mosaic", LABELLED, {"form": with_labels}),
    augmenting("RandAugment", options=NO_GRADIENT),
    augmenting("RandomBrightness", factor=0.3),
    augmenting("RandomColorDegeneration", factor=0.6),
    augmenting(
        "RandomColorJitter",
        brightness_factor=0.2,
        contrast_factor=0.2,
        saturation_factor=0.5,
        hue_factor=0.2,
        options=NO_GRADIENT,
    ),
    augmenting("RandomContrast", factor=0.3),
    augmenting("RandomCrop", height=5, width=6),
    augmenting("RandomElasticTransform", options={"like_jax": False}),
    augmenting("RandomErasing"),
    augmenting("RandomFlip"),
    augmenting("RandomGaussianBlur"),
    augmenting("RandomGrayscale"),
    augmenting("RandomHue", factor=0.4),
    augmenting("RandomInvert", factor=0.8),
    augmenting("RandomPerspective", scale=0.3),
    augmenting("RandomPosterization", factor=4, options=NO_GRADIENT),
    augmenting("RandomRotation", factor=0.3),
    augmenting("RandomSaturation", factor=0.7),
    augmenting("RandomSharpness", factor=0.7),
    augmenting("RandomShear", x_factor=0.3, y_factor=0.2),
    augmenting("RandomTranslation", height_factor=0.3, width_factor=0.2, fill_mode="constant"),
    augmenting("RandomZoom", height_factor=0.3, interpolation="nearest"),
    augmenting("Solarization", addition_factor=0.2, threshold_factor=0.6),
    boxed("RandomFlip", {}),
    boxed("RandomRotation", {"factor": 0.2}),
    boxed("RandomPerspective", {"scale": 0.3}, runs="host"),
    boxed("RandomZoom", {"height_factor": 0.3}),
]
