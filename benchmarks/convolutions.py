"""Times the convolutions of ResNet-50 and MobileNetV2: `python -m benchmarks.convolutions [PART...]`.

Each distinct one has constant weights and a bias, at batch 1 and 32. Assay gets a channels-last image.
PyTorch's oneDNN gets the fastest of channels first, channels last, and its own blocked tensors, the last two
with the weights reordered beforehand.

glibc gives PyTorch fresh pages for each large result, and the faults can take longer than the convolution.
So both engines run with a heap that keeps its pages, which is PyTorch's best case.
"""

import argparse
import math
import os
import statistics
import sys
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import measure, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.engines import Call
from benchmarks.process import Worker
from benchmarks.report import cell

ENGINES = ("onednn", "assay")
TOLERANCE = 1e-4  # the results have a deviation of about 1
TRIAL_SECONDS = 0.02
ROUNDS = 2


class Layer(NamedTuple):
    side: int  # of the input
    channels: int
    outputs: int
    window: int = 1
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        kind = f"{self.window}x{self.window}{'dw' * (self.groups > 1)}{'s2' * (self.stride > 1)}"
        return f"{kind}_{self.side}_{self.channels}to{self.outputs}"

    def operations(self, batch: int) -> int:
        terms = self.window**2 * self.channels // self.groups
        return 2 * batch * (self.side // self.stride) ** 2 * self.outputs * terms


def resnet50() -> list[Layer]:
    """Version 1.5, in which the 3x3 layer has the stride."""
    layers, side, channels = [Layer(224, 3, 64, 7, 2)], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        layers += [Layer(side, channels, width), Layer(side, width, width, 3, stride)]
        layers.append(Layer(side, channels, 4 * width, 1, stride))
        side, channels = side // stride, 4 * width
        layers += [Layer(side, width, channels), Layer(side, channels, width), Layer(side, width, width, 3)]
    return list(dict.fromkeys(layers))


def mobilenet_v2() -> list[Layer]:
    layers = [Layer(224, 3, 32, 3, 2), Layer(112, 32, 32, 3, 1, 32), Layer(112, 32, 16)]
    side, channels = 112, 16
    for outputs, blocks, first_stride in (
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ):
        for stride in (first_stride, *[1] * (blocks - 1)):
            wide = 6 * channels
            layers += [Layer(side, channels, wide), Layer(side, wide, wide, 3, stride, wide)]
            side, channels = side // stride, outputs
            layers.append(Layer(side, wide, outputs))
    return list(dict.fromkeys([*layers, Layer(7, 320, 1280)]))


ROWS = {
    f"{model}_b{batch}_{layer}": (layer, batch)
    for model, layers in (("resnet", resnet50()), ("mobilenet", mobilenet_v2()))
    for batch in (1, 32)
    for layer in layers
}

prepared: Call | None = None


def arguments(layer: Layer, batch: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image is N, C, H, W, and lies channels last in memory."""
    rng, shape = np.random.default_rng(0), (layer.channels // layer.groups, layer.window, layer.window)
    image = rng.standard_normal((layer.side, layer.side, layer.channels), np.float32)
    x = image * np.linspace(1, 0.5, batch, dtype=np.float32)[:, None, None, None]
    w = rng.standard_normal((layer.outputs, *shape), np.float32) / math.sqrt(math.prod(shape))
    return x.transpose(0, 3, 1, 2), w, rng.standard_normal(layer.outputs, np.float32)


def expected(layer: Layer, x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """In float64. The images are multiples of the first, so one convolution gives all the results."""
    edge, step = layer.window // 2, layer.stride
    image = np.pad(x[0].astype(np.float64), [(0, 0), (edge, edge), (edge, edge)])
    windows = sliding_window_view(image, w.shape[2:], (1, 2))[:, ::step, ::step]
    first = (
        np.einsum("cyxij,cij->cyx", windows, w[:, 0])
        if layer.groups > 1
        else np.tensordot(w, windows, ([1, 2, 3], [0, 3, 4]))
    )
    some = sorted({0, len(x) // 2, len(x) - 1})
    return np.array([first * x[n, 0, 0, 0] / x[0, 0, 0, 0] + bias[:, None, None] for n in some])


def assay_calls(layer: Layer, x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> list[Call]:
    import assay

    weights, shift = assay.constant(w), assay.constant(bias[:, None, None])
    stride, padding, groups = layer.stride, layer.window // 2, layer.groups
    function = assay.jit(
        lambda x: assay.nn.conv(x, weights, stride=stride, padding=padding, groups=groups) + shift,
        strict=True,
    )
    return [Call(" + ".join(kernel.chosen for kernel in assay.explain(function, x).kernels), function, [x])]


def onednn_calls(layer: Layer, x: np.ndarray, w: np.ndarray, bias: np.ndarray) -> list[Call]:
    import torch

    torch.set_grad_enabled(False)
    image, weights, shift = map(torch.from_numpy, (x, w, bias))
    stride, padding, ones = [layer.stride] * 2, [layer.window // 2] * 2, [1, 1]
    options = padding, stride, ones, layer.groups
    blocked = torch._C._nn.mkldnn_reorder_conv2d_weight(weights.to_mkldnn(), *options, list(x.shape))
    last = weights.contiguous(memory_format=torch.channels_last)
    packed = torch.ops.mkldnn._reorder_convolution_weight(last, *options, list(x.shape))

    def plain(x: Any, w: Any, bias: Any) -> Any:
        return torch.mkldnn_convolution(x, w, bias, *options)

    def fused(x: Any, w: Any, bias: Any) -> Any:  # what Inductor calls for frozen weights
        return torch.ops.mkldnn._convolution_pointwise.default(x, w, bias, *options, "none", [], "")

    # Only a result of oneDNN has the blocked layout that an inner layer gets, so a convolution copies it.
    identity = torch.ones(layer.channels, 1, 1, 1).to_mkldnn()
    native = image.contiguous().to_mkldnn()
    if layer.channels % 8 == 0:
        native = torch.mkldnn_convolution(native, identity, None, [0, 0], ones, ones, layer.channels)
    return [
        Call("channels first", plain, [image.contiguous(), weights, shift]),
        Call("channels last", fused, [image, packed, shift]),
        Call("blocked", plain, [native, blocked, shift.to_mkldnn()]),
    ]


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks each form of the row, and keeps the fastest for `time_prepared`."""
    global prepared
    prepared, (layer, batch) = None, ROWS[name]
    arrays = arguments(layer, batch)
    right = expected(layer, *arrays)
    calls = (assay_calls if engine == "assay" else onednn_calls)(layer, *arrays)
    for call in calls:
        result = call.function(*call.arguments)
        result = np.asarray(result.to_dense() if engine == "onednn" else result)
        if len(result) != batch or not np.allclose(
            result[sorted({0, batch // 2, batch - 1})], right, 0, TOLERANCE
        ):
            raise WrongAnswerError(f"{call.form} differs from NumPy in float64")
    trials = calls * 2 if len(calls) > 1 else calls
    prepared = min(trials, key=lambda call: min(timing.sample(call, TRIAL_SECONDS, 1)))
    return {"form": prepared.form, "bytes": sum(array.nbytes for array in (*arrays, result))}


def time_prepared(seconds: float) -> list[float]:
    timing.sample(prepared, TRIAL_SECONDS, 1)
    return timing.sample(prepared, seconds, 1)


def main(
    module: str = "benchmarks.convolutions", description: str | None = __doc__, products: int = 1
) -> int:
    """`products` is how many convolutions of its layer's size a row does."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument(
        "parts", nargs="*", help="only the rows whose names hold all of these, as in: resnet b1_ 3x3"
    )
    parser.add_argument("--seconds", type=float, default=0.1, help="of calls for each engine and row")
    options = parser.parse_args()
    names = [name for name in ROWS if all(part in name for part in options.parts)]
    if not names:
        parser.error(f"no row's name holds all of that; the rows are {', '.join(ROWS)}")
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_="4000000000")
    with ExitStack() as stack:
        workers = {engine: stack.enter_context(Worker(module)) for engine in ENGINES}
        probes = stack.enter_context(Worker("benchmarks.probes"))
        peak = probes.ask("fma_peak")
        results = [measure.time_row(name, workers, ROUNDS, options.seconds) for name in names]
        peak = max(peak, probes.ask("fma_peak"))

    table = Table(
        "row", "oneDNN ms", "Assay ms", "ratio", "of FMA peak", "algorithm", "oneDNN's form", box=box.MARKDOWN
    )
    ratios = {}
    for result in results:
        (layer, batch), (theirs, ours) = ROWS[result.row], map(result.seconds.get, ENGINES)
        if theirs and ours:
            ratios[result.row] = theirs / ours
        table.add_row(
            result.row,
            *(cell(seconds, "{:.3g}", 1e3, "failed") for seconds in (theirs, ours)),
            cell(ratios.get(result.row), "{:.2f}"),
            cell(ours and products * layer.operations(batch) / ours / peak, "{:.0%}"),
            result.forms.get("assay", "-").partition(",")[0],
            result.forms.get("onednn", "-"),
        )
    Console(width=140).print(table)
    if ratios:
        lowest = min(ratios, key=ratios.__getitem__)
        print(f"Geometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios.values()):.2f}.")
        print(f"Lowest: {ratios[lowest]:.2f}, for {lowest}.")
    print(f"FMA peak: {peak / 1e9:.0f} GFLOP/s. Winograd does fewer operations, and so may pass it.")
    for result in results:
        for engine, error in result.errors.items():
            print(f"{result.row} failed on {engine}: {error}")
    return int(any(result.errors for result in results))


if __name__ == "__main__":
    sys.exit(main())
