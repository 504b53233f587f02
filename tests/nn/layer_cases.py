"""Seeded random uses of the layers, each beside the same thing in PyTorch."""

import functools
from typing import Any, NamedTuple

import numpy as np

from assay import nn

WINDOWED = ("conv", "conv_transpose", "max_pool", "avg_pool")
COMPOSITES = ("softmax", "log_softmax", "layer_norm", "rms_norm", "gelu")


class Case(NamedTuple):
    ours: Any
    theirs: Any
    args: list


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def random_case(layer, seed):
    rng = np.random.default_rng([seed, len(layer)])
    make = _composite if layer in COMPOSITES else _pool if "pool" in layer else _conv
    return make(layer, rng, lambda *options: options[rng.integers(len(options))])


def _image(rng, *shape):
    x = rng.normal(size=shape)
    return channels_last(x) if rng.random() < 0.5 else x


def _conv(layer, rng, pick):
    import torch.nn.functional as F

    rank, groups, channels, outputs = pick(1, 2, 2, 3), pick(1, 1, 2, 3), pick(1, 2, 5), pick(1, 3, 9)
    taps, stride, dilation = (
        [pick(*ways) for _ in range(rank)] for ways in ((1, 2, 3), (1, 2, 3), (1, 1, 2))
    )
    padding = [(pick(0, 1, 2), pick(0, 1, 2)) for _ in taps]
    x = _image(rng, pick(1, 2), groups * channels, *(pick(5, 6, 7) for _ in taps))
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    ends = [end for pair in reversed(padding) for end in pair]
    function = getattr(F, f"{layer}{rank}d")
    if layer == "conv":
        w = rng.normal(size=(groups * outputs, channels, *taps))
    else:
        w = rng.normal(size=(groups * channels, outputs, *taps))
        options["output_padding"] = [int(rng.integers(step)) for step in stride]

    def theirs(x, w):
        if layer == "conv":
            return function(F.pad(x, ends), w, **options)
        return F.pad(function(x, w, **options), [-end for end in ends])

    return Case(functools.partial(getattr(nn, layer), padding=padding, **options), theirs, [x, w])


def _pool(layer, rng, pick):
    import torch.nn.functional as F

    rank = pick(1, 2, 2, 3)
    window = [pick(1, 2, 3, 3, 4) for _ in range(rank)]
    options = {"padding": [pick(0, taps // 2) for taps in window], "ceil_mode": pick(False, True)}
    if rng.random() < 0.7:
        options["stride"] = [pick(1, 2, 2, 3) for _ in window]
    x = _image(rng, pick(1, 2), pick(1, 3, 9), *(pick(7, 8, 9) for _ in window))
    if layer == "max_pool":
        options["dilation"] = [pick(1, 1, 2) for _ in window]
        np.rint(x, out=x)  # for ties
    else:
        options["count_include_pad"] = pick(False, True)
    ours, theirs = getattr(nn, layer), getattr(F, f"{layer}{rank}d")
    return Case(lambda x: ours(x, window, **options), lambda x: theirs(x, window, **options), [x])


def _composite(layer, rng, pick):
    import torch.nn.functional as F

    x = 3 * rng.normal(size=[pick(2, 5, 19) for _ in range(pick(1, 2, 3))])
    x = np.asfortranarray(x) if rng.random() < 0.3 else x
    ours, theirs, axis = getattr(nn, layer), getattr(F, layer), int(rng.integers(-x.ndim, 0))
    if layer == "gelu":
        way = pick("none", "tanh")
        return Case(lambda x: ours(x, approximate=way == "tanh"), lambda x: theirs(x, approximate=way), [x])
    if "softmax" in layer:
        return Case(lambda x: ours(x, axis), lambda x: theirs(x, axis), [x])
    row = x.shape[axis:]
    parameters = [rng.normal(size=row) for _ in range(rng.integers(3 if layer == "layer_norm" else 2))]
    return Case(
        functools.partial(ours, axis=tuple(range(axis, 0)), eps=0.01),
        lambda x, *rest: theirs(x, row, *rest, eps=0.01),
        [x, *parameters],
    )
