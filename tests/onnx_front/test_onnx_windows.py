"""Convolutions and pools."""

import itertools

import numpy as np
import pytest
from onnx_cases import reference, sample, session_of
from onnx_layers import agree, form, model_with, some_then_all, weight

import assay

IMAGES = [{"x": sample(shape)} for shape in [(2, 4, 9, 11), (3, 4, 12, 8), (5, 4, 10, 13), (2, 4, 7, 14)]]
PADDINGS = [{"pads": [1, 0, 2, 1]}, *({"auto_pad": name} for name in ("SAME_LOWER", "VALID", "SAME_UPPER"))]

CONVS = [
    *(form("Conv", "x", weight(6, 4, 3, 2), weight(6), strides=[2, 1], **pads) for pads in PADDINGS),
    form("Conv", "x", weight(6, 2, 2, 3), group=2, dilations=[2, 3], pads=[0, 3, 1, 0]),
    form("Conv", "x", weight(8, 1, 4, 3), weight(8), group=4, strides=[3, 2], auto_pad="SAME_LOWER"),
    form("Conv", "x", weight(3, 4, 1, 1), kernel_shape=[1, 1], strides=[2, 2], auto_pad="SAME_UPPER"),
    *(form("ConvTranspose", "x", weight(4, 3, 3, 4), weight(3), strides=[2, 1], **pads) for pads in PADDINGS),
    form("ConvTranspose", "x", weight(4, 3, 2, 2), weight(6), group=2, strides=[2, 2]),
    form("ConvTranspose", "x", weight(4, 1, 3, 3), strides=[2, 3], dilations=[2, 1], output_padding=[1, 2]),
    form("ConvTranspose", "x", weight(4, 2, 3, 1), strides=[2, 2], auto_pad="SAME_UPPER"),
    form(
        "ConvTranspose", "x", weight(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER", output_padding=[1, 0]
    ),
]
POOLS = [
    *(
        form(op, "x", kernel_shape=[3, 2], strides=[2, 2], ceil_mode=ceil, **pads, **more)
        for (op, more), pads, ceil in itertools.product(
            [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {})],
            PADDINGS,
            (0, 1),
        )
    ),
    *(
        form(
            "MaxPool",
            "x",
            outputs=2,
            kernel_shape=[2, 3],
            dilations=[2, 1],
            strides=[1, 2],
            storage_order=order,
            pads=[1, 1, 0, 2],
        )
        for order in (0, 1)
    ),
    form(
        "AveragePool",
        "x",
        kernel_shape=[2, 3],
        dilations=[2, 2],
        strides=[2, 3],
        pads=[1, 1, 1, 2],
        ceil_mode=1,
    ),
    form("LpPool", "x", kernel_shape=[2, 2], dilations=[2, 1], p=3),
    form("MaxPool", "x", kernel_shape=[5, 5], strides=[2, 1], pads=[2, 1, 0, 2], ceil_mode=1),
    form("AveragePool", "x", kernel_shape=[5, 4], strides=[2, 1], auto_pad="SAME_LOWER"),
    form("AveragePool", "x", kernel_shape=[3, 3], dilations=[2, 1], pads=[1] * 4),
    form("GlobalAveragePool", "x"),
    form("GlobalMaxPool", "x"),
    form("GlobalLpPool", "x", p=1),
]


@some_then_all("forms", CONVS, 8)
def test_convolutions_on_symbolic_sizes(forms):
    assert agree(forms, IMAGES).compiles == 2


DIVIDED = [
    form("ConvTranspose", "x", weight(4, 3, *window), *bias, strides=strides, **placement)
    for window, strides, bias in [((4, 6), [2, 3], [weight(3)]), ((2, 2), [2, 2], []), ((3, 4), [1, 2], [])]
    for placement in [*PADDINGS, {"pads": [5, 4, 0, 3]}, {"output_padding": [0, 1]}]
]


@some_then_all("forms", DIVIDED, 10)
def test_transposed_convolutions_whose_strides_divide_their_windows(forms):
    compared = agree(forms, IMAGES)
    assert compared.compiles == 2
    ops = [op for kernel in compared.session.explain(IMAGES[0]).kernels for op in kernel.ops]
    assert 0 < sum(op.startswith("conv") for op in ops) <= len(forms)


@some_then_all("forms", POOLS, 12)
def test_pools_on_symbolic_sizes(forms):
    assert agree(forms, IMAGES).compiles == 2


@pytest.mark.full
def test_output_shape_of_a_transposed_convolution():
    forms = [
        form("ConvTranspose", "x", weight(4, 2, 3, 3), strides=[2, 3], output_shape=shape, auto_pad=pad)
        for shape, pad in itertools.product([[18, 30], [19, 34], [16, 32]], ["NOTSET", "SAME_UPPER"])
    ]
    forms.append(form("ConvTranspose", "x", weight(4, 2, 2, 6), strides=[2, 3], output_shape=[19, 33]))
    agree(forms, IMAGES[0])


@pytest.mark.full
@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("opset", [7, 22])
def test_other_ranks_and_opsets(rank, opset):
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * rank + [0] * rank}
    forms = [form(op, "x", weight(4, 4, *[3] * rank), **window) for op in ("Conv", "ConvTranspose")]
    forms += [form(op, "x", **window) for op in ("MaxPool", "AveragePool", "LpPool")]
    forms.append(form("ConvTranspose", "x", weight(4, 3, *[4] * rank), weight(3), strides=[2] * rank))
    agree(forms, [{"x": sample((2, 4, *[n] * rank))} for n in (5, 8)], opset)


@pytest.mark.full
def test_float16():
    w, window = weight(4, 4, 3, 3, dtype=np.float16), {"kernel_shape": [3, 3], "pads": [1] * 4}
    forms = [form(op, "x", w, weight(4, dtype=np.float16), **window) for op in ("Conv", "ConvTranspose")]
    forms += [form(op, "x", **window) for op in ("MaxPool", "AveragePool", "LpPool")]
    agree(
        [*forms, form("GlobalAveragePool", "x")],
        {"x": sample((2, 4, 6, 7), np.float16)},
        rtol=2e-3,
        atol=2e-3,
    )


@pytest.mark.full
def test_an_empty_batch():
    forms = [form("Conv", "x", weight(3, 4, 3, 3)), form("MaxPool", "x", kernel_shape=[2, 2])]
    agree(forms, {"x": sample((0, 4, 5, 5))})


def test_unpooling_puts_each_element_at_its_index_and_checks_it():
    feed = {"x": sample((1, 2, 2, 2)), "i": np.arange(8).reshape(1, 2, 2, 2) * 4 + 1}
    forms = [form("MaxUnpool", "x", "i", kernel_shape=[2, 2], strides=[2, 2])]
    session = agree(forms, feed, oracle=reference).session
    for shift in (-2, 3):
        with pytest.raises(IndexError, match="outside the output"):
            session.run(None, {**feed, "i": feed["i"] + shift})


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (form("Conv", "x", weight(6, 3, 3, 3)), "don't fit 4 channels"),
        (form("Conv", "x", weight(6, 4, 3, 3), weight(5)), "the bias has the shape"),
        (form("Conv", "x", weight(6, 4, 3, 3), kernel_shape=[2, 2]), "kernel_shape"),
        (form("Conv", "x", weight(6, 4, 3, 3), strides=[0, 1]), "at least 1"),
        (form("ConvTranspose", "x", weight(4, 1, 3, 3), pads=[9] * 4), "cuts away"),
        (form("MaxPool", "x", kernel_shape=[2, 2], pads=[1, 1]), "pads must have"),
        (form("AveragePool", "x", kernel_shape=[2, 2], auto_pad="SAME"), "auto_pad"),
    ],
)
def test_mistakes_are_named(wrong, problem):
    with pytest.raises(assay.AssayError, match=problem):
        session_of(model_with([wrong], IMAGES[0])).run(None, IMAGES[0])
