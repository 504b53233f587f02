"""Resize, and the ops that sample an image."""

import itertools

import numpy as np
import pytest
from onnx_cases import reference, sample, session_of
from onnx_layers import agree, form, model_with, some_then_all, weight

import assay

IMAGES = [{"x": sample(shape)} for shape in [(2, 3, 10, 7), (3, 3, 6, 12), (4, 3, 9, 15), (2, 3, 20, 10)]]
TRANSFORMS = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
ROUNDINGS = ["round_prefer_floor", "floor", "ceil", "round_prefer_ceil"]
FILTERS = [{"mode": "linear"}, {"mode": "cubic"}, *({"nearest_mode": name} for name in ROUNDINGS)]


def scaled(*scales, **attributes):
    return form("Resize", "x", None, np.array([1, 1, *scales], np.float32), **attributes)


def sized(*sizes, **attributes):
    return form("Resize", "x", None, None, np.array(sizes), axes=[2, 3], **attributes)


def every_way(make, *numbers):
    return [
        make(*numbers, coordinate_transformation_mode=name, **each) for name in TRANSFORMS for each in FILTERS
    ]


@some_then_all("forms", every_way(scaled, 2, 3), 8)
def test_whole_scales_on_symbolic_sizes(forms):
    assert agree(forms, IMAGES).compiles == 2


@pytest.mark.full
@pytest.mark.parametrize(
    "forms", [every_way(scaled, 0.7, 1.5), every_way(sized, 4, 21), every_way(sized, 1, 14)]
)
def test_other_sizes(forms):
    assert agree(forms, IMAGES).compiles == 2


@pytest.mark.full
def test_filters_crops_and_aspect_ratios():
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    roi, size = np.array([0.13, -0.27, 0.81, 1.17], np.float32), np.array([5, 8])
    forms = [
        *(
            sized(4, 3, mode=mode, antialias=1, exclude_outside=n)
            for mode in ("linear", "cubic")
            for n in (0, 1)
        ),
        scaled(0.4, 2, mode="linear", antialias=1),
        scaled(2, 0.8, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
        *(
            sized(8, 8, mode="linear", keep_aspect_ratio_policy=name)
            for name in ("not_larger", "not_smaller")
        ),
        *(
            form("Resize", "x", roi, None, size, axes=[2, 3], mode=mode, **crop)
            for mode in ("linear", "nearest")
        ),
    ]
    assert agree(forms, IMAGES, oracle=reference).compiles == 2


@pytest.mark.full
def test_sizes_from_the_input_s_shape():
    sizes = form("Mul", form("Shape", "x"), np.array([1, 1, 2, 3]))
    assert (
        agree([form("Resize", "x", None, None, sizes, **each) for each in FILTERS[:3]], IMAGES).compiles == 2
    )


@pytest.mark.full
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    up, down = (np.array([1, 1, *scales], np.float32) for scales in [(2, 1.7), (0.6, 0.5)])
    agree([form("Upsample", "x", mode=mode, scales=up.tolist())], IMAGES[0], 7)
    agree([form("Upsample", "x", up, mode=mode)], IMAGES[0], 9)
    agree([form("Resize", "x", scales, mode=mode) for scales in (up, down)], IMAGES[0], 10)
    none, transform = np.zeros(0, np.float32), {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    agree([form("Resize", "x", none, none, np.array([2, 3, 4, 9]), mode=mode, **transform)], IMAGES[0], 11)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [np.float16, np.uint8, np.int64])
def test_other_dtypes(dtype):
    forms = [scaled(3, 3), scaled(3, 1, mode="linear")]
    agree(forms, {"x": sample((1, 2, 4, 5), dtype)}, oracle=reference, rtol=1e-3)


GRIDS = [
    form("GridSample", "x", "grid", mode=mode, padding_mode=padding, align_corners=corners)
    for mode, padding, corners in itertools.product(
        ["linear", "nearest", "cubic"], ["zeros", "border", "reflection"], (0, 1)
    )
]


@pytest.mark.full
def test_grid_sample():
    feeds = [{**feed, "grid": sample((len(feed["x"]), n, 4, 2))} for n, feed in enumerate(IMAGES[:3], 3)]
    assert agree(GRIDS, feeds).compiles == 2


def test_an_affine_grid_samples_an_image():
    grid = form("AffineGrid", "theta", form("Shape", "x"))
    agree([form("GridSample", "x", grid)], {**IMAGES[0], "theta": sample((2, 2, 3))})


@pytest.mark.full
def test_roi_align():
    def feed(count, size):
        starts = sample((count, 2), low=-3, high=size)
        rois = np.concatenate([starts, starts + sample((count, 2), seed=1, low=0, high=size)], 1)
        return {
            "x": sample((2, 3, size, size + 1)),
            "rois": rois,
            "items": sample(count, np.int64, low=0, high=2),
        }

    forms = [
        form("RoiAlign", "x", "rois", "items", output_height=2, output_width=3, **attributes)
        for attributes in [
            {},
            {"mode": "max", "sampling_ratio": 1},
            {"sampling_ratio": 2, "spatial_scale": 0.5},
            {"coordinate_transformation_mode": "output_half_pixel"},
        ]
    ]
    feeds = [feed(5, 9), feed(7, 12), feed(3, 20)]
    compared = agree(forms, feeds)
    assert compared.compiles == 2
    with pytest.raises(ValueError, match="batch_indices"):
        compared.session.run(None, {**feeds[2], "items": np.array([0, 2, 1])})
    agree(forms, feed(0, 9))
    agree(forms[:1], feeds[0], 10)


@pytest.mark.full
def test_deformable_convolution():
    def feed(batch, size):
        space = (size - 1) // 2 + 1, size - 2
        return {
            "x": sample((batch, 6, size, size)),
            "offset": sample((batch, 36, *space)),
            "mask": sample((batch, 18, *space)),
        }

    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    forms = [
        form(
            "DeformConv",
            "x",
            weight(4, 3, 3, 2),
            "offset",
            weight(4),
            "mask",
            group=2,
            offset_group=3,
            **window,
        )
    ]
    assert agree(forms, [feed(2, 5), feed(3, 8), feed(4, 7)], 22).compiles == 2


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (scaled(2), "one number for each of 4 axes"),
        (scaled(2, -1), "a scale can't be"),
        (sized(3, -3), "can't be resized"),
        (sized(2**40, 3, mode="linear"), "this machine has"),
        (scaled(2, 2, mode="area"), "mode can't be"),
        (form("GridSample", "x", weight(2, 3, 3, 3)), "does not fit"),
    ],
)
def test_mistakes_are_named(wrong, problem):
    with pytest.raises(assay.AssayError, match=problem):
        session_of(model_with([wrong], IMAGES[0])).run(None, IMAGES[0])
