"""The ops of `keras.ops.image`."""

import numpy as np
from keras import ops
from keras_sweep import B, Case, floats, ints

IMAGES, COLOURS = floats(B, 7, 9, 2), floats(B, 4, 5, 3, low=0, high=1)
FIRST, BYTES = {"data_format": "channels_first"}, ints(B, 7, 9, 3, high=256, dtype="uint8")
FILLS = ("constant", "nearest", "wrap", "mirror", "reflect")
CORNERS = np.array([[0, 0], [8, 0], [0, 6], [8, 6]], "float32")
GREYS = np.array([[[0, 0, 0], [1, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0.5, 0.2, 0.2]]], "float32")


def resized(method):
    def function(x):
        sizes = ((14, 18), (3, 4), (10, 5), (7, 9))
        return [ops.image.resize(x, size, method, antialias) for size in sizes for antialias in (False, True)]

    return function


def in_proportion(**options):
    return lambda x: [ops.image.resize(x, size, **options) for size in ((4, 11), (8, 3), (14, 18))]


def affine(**options):
    def function(x, changes):
        transform = changes * np.array([1, 1, 9, 1, 1, 9, 0, 0], "float32")
        return [ops.image.affine_transform(x, transform, way, **options) for way in ("nearest", "bilinear")]

    return function


def perspective(**options):
    return lambda x, start, end: ops.image.perspective_transform(x, CORNERS + start, CORNERS + end, **options)


def scaled(method, antialias):
    return lambda x, scale, shift: ops.image.scale_and_translate(
        x, (x.shape[0], 5, 12, 2), scale, shift, (1, -2), method, antialias
    )


def patches_and_back(x):
    patches = ops.image.extract_patches(x, (2, 3))
    return patches, ops.image.reconstruct_patches(patches, (2, 3), (6, 9))


CASES = [
    *(
        Case(f"ops.image.resize: {method}", resized(method), IMAGES)
        for method in ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")
    ),
    Case("ops.image.resize: once", {"size": (4, 12), "antialias": True}, IMAGES, sample=True),
    Case("ops.image.resize: cropped", in_proportion(crop_to_aspect_ratio=True), IMAGES),
    Case("ops.image.resize: padded", in_proportion(pad_to_aspect_ratio=True, fill_value=3.0), IMAGES),
    Case("ops.image.resize: one image", in_proportion(pad_to_aspect_ratio=True, **FIRST), floats(2, 7, 9)),
    Case("ops.image.resize: bytes", {"size": (9, 4), "interpolation": "bicubic"}, BYTES),
    Case("ops.image.resize: float16", {"size": (14, 18)}, floats(B, 7, 9, 2, dtype="float16")),
    *(
        Case(f"ops.image.resize: any height, {options}", {"size": (3, 5), **options}, floats(2, B, 4, 1))
        for options in ({}, {"antialias": True}, {"interpolation": "nearest"})
    ),
    *(
        Case(
            f"ops.image.affine_transform: {fill}",
            affine(fill_mode=fill, fill_value=0.5),
            *(IMAGES, floats(B, 8)),
            sample=fill == "reflect",
        )
        for fill in FILLS
    ),
    Case("ops.image.affine_transform: one transform", affine(**FIRST), IMAGES, floats(8)),
    Case("ops.image.affine_transform: bytes", affine(fill_mode="wrap"), BYTES, floats(8), grad=False),
    Case("ops.image.affine_transform: one image", affine(), floats(7, 9, 1), floats(8, low=0, high=0.5)),
    *(
        Case(
            f"ops.image.map_coordinates: {fill}",
            lambda x, at, fill=fill: [ops.image.map_coordinates(x, at, n, fill, 2.0) for n in (0, 1)],
            *(floats(3, 4, 2), floats(3, B, 5, low=-6, high=9)),
        )
        for fill in FILLS
    ),
    Case(
        "ops.image.map_coordinates: halves",
        lambda x, at: [ops.image.map_coordinates(x, at, n, "wrap") for n in (0, 1)],
        *(np.arange(5, dtype="int32") * 3, np.arange(-7, 8, dtype="float32")[None] / 2),
        grad=False,
    ),
    Case("ops.image.map_coordinates: whole", {"order": 1}, floats(4, 3), ints(2, B, low=-1)),
    Case("ops.image.perspective_transform", perspective(), IMAGES, *[floats(B, 4, 2)] * 2, tolerance=2e-3),
    Case(
        "ops.image.perspective_transform: nearest",
        perspective(interpolation="nearest", fill_value=1, **FIRST),
        *(floats(B, 2, 7, 9), floats(4, 2), floats(4, 2)),
    ),
    *(
        Case(
            f"ops.image.scale_and_translate: {method}, {antialias}",
            scaled(method, antialias),
            *(IMAGES, np.array([0.63, 1.37], "float32"), floats(2)),
            tolerance=1e-4,
        )
        for method, antialias in (("linear", True), ("cubic", False), ("lanczos3", True))
    ),
    Case("ops.image.elastic_transform", {"alpha": 3.0, "sigma": 1.0, "seed": 1}, IMAGES, like_jax=False),
    Case(
        "ops.image.elastic_transform: no shift", {"alpha": 0.0, "seed": 1}, floats(2, 4, 5, 1), symbolic=False
    ),
    Case("ops.image.rgb_to_grayscale", {}, COLOURS),
    Case("ops.image.rgb_to_grayscale: bytes", {}, BYTES),
    Case("ops.image.rgb_to_grayscale: grey", FIRST, floats(1, 4, 5)),
    Case("ops.image.rgb_to_hsv", {}, COLOURS),
    Case("ops.image.rgb_to_hsv: ties", {}, GREYS),
    Case("ops.image.hsv_to_rgb", {}, floats(B, 4, 5, 3)),
    Case("ops.image.hsv_to_rgb: first", FIRST, floats(3, 4, 5, low=0, high=1, dtype="float16"), grad=False),
    Case("ops.image.gaussian_blur", {}, IMAGES),
    Case(
        "ops.image.gaussian_blur: even",
        lambda x, sigma: ops.image.gaussian_blur(x, (4, 5), sigma, **FIRST),
        *(floats(2, 7, 9), floats(2, low=0.5)),
    ),
    Case("ops.image.sobel_edges", {}, IMAGES),
    Case("ops.image.sobel_edges: first", FIRST, IMAGES),
    Case("ops.image.ssim", {"filter_size": 3}, COLOURS, COLOURS, tolerance=2e-4),
    Case(
        "ops.image.pad_images",
        {"top_padding": 1, "left_padding": 2, "target_height": 9, "target_width": 12},
        IMAGES,
    ),
    Case(
        "ops.image.crop_images",
        {"top_cropping": 1, "left_cropping": 2, "target_height": 4, "target_width": 3},
        IMAGES,
    ),
    Case("ops.image.extract_patches ops.image.reconstruct_patches", patches_and_back, floats(B, 6, 9, 2)),
    Case("ops.image.extract_patches: strided", {"size": 3, "strides": 2, "padding": "same"}, IMAGES),
    Case("ops.image.extract_patches_3d", {"size": 2}, floats(B, 4, 4, 2, 2)),
    Case(
        "ops.image.reconstruct_patches: overlapping",
        {"size": (3, 3), "output_size": (5, 5), "strides": 2, "padding": "same"},
        floats(B, 3, 3, 18),
    ),
]
