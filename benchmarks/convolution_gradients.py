"""Times the gradients of the convolutions of ResNet-50 and MobileNetV2.

Run `python -m benchmarks.convolution_gradients [PART...]`. A call gives the gradients of the input and the
weights, which are arguments. Assay gets channels-last arrays. PyTorch's oneDNN gets the faster of channels
first and channels last.
"""

import sys
from typing import Any

import numpy as np

from benchmarks import convolutions, timing
from benchmarks.answers import WrongAnswerError
from benchmarks.convolutions import ROWS, TRIAL_SECONDS, Layer
from benchmarks.engines import Call

TOLERANCE = 2e-4  # of the largest result

prepared: Call | None = None


def arguments(layer: Layer, batch: int) -> list[np.ndarray]:
    """The input, the weights and the result's gradient. Each image is a multiple of the first."""
    x, w, _ = convolutions.arguments(layer, batch)
    side = layer.side // layer.stride
    first = np.random.default_rng(1).standard_normal((side, side, layer.outputs), np.float32)
    g = first * np.linspace(1, 2, batch, dtype=np.float32)[:, None, None, None]
    return [x, *(array.transpose(0, 3, 1, 2) for array in (w.transpose(0, 2, 3, 1).copy(), g))]


def expected(layer: Layer, x: np.ndarray, w: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In float64: the gradient of the first image, and that of the weights."""
    edge, step, side = layer.window // 2, layer.stride, layer.side
    image = np.pad(x[0].astype(np.float64), [(0, 0), (edge, edge), (edge, edge)])
    given, dx, dw = g[0].astype(np.float64), np.zeros(image.shape), np.zeros(w.shape)
    for i, j in np.ndindex(w.shape[2:]):
        read = np.s_[:, i : i + side : step, j : j + side : step]
        if layer.groups > 1:
            dx[read] += given * w[:, :, i, j, None]
            dw[:, 0, i, j] = (given * image[read]).sum((1, 2))
        else:
            dx[read] += np.tensordot(w[:, :, i, j], given, (0, 0))
            dw[:, :, i, j] = np.tensordot(given, image[read], ([1, 2], [1, 2]))
    return dx[:, edge : edge + side, edge : edge + side], dw * (scales(x) @ scales(g))


def scales(images: np.ndarray) -> np.ndarray:
    return images[:, 0, 0, 0].astype(np.float64) / images[0, 0, 0, 0]


def assay_calls(layer: Layer, arrays: list[np.ndarray]) -> list[Call]:
    import assay

    stride, padding, groups = layer.stride, layer.window // 2, layer.groups

    def loss(x: np.ndarray, w: np.ndarray, g: np.ndarray) -> Any:
        return (assay.nn.conv(x, w, stride=stride, padding=padding, groups=groups) * g).sum()

    function = assay.jit(assay.grad(loss, (0, 1)), strict=True)
    function(*arrays)
    kernels = (kernel for kernel in assay.explain(function, *arrays).kernels if "conv" in kernel.ops)
    return [Call(" + ".join(dict.fromkeys(k.chosen.partition(",")[0] for k in kernels)), function, arrays)]


def onednn_calls(layer: Layer, arrays: list[np.ndarray]) -> list[Call]:
    import torch

    options = None, [layer.stride] * 2, [layer.window // 2] * 2, [1, 1], False, [0, 0], layer.groups

    def backward(x: Any, w: Any, g: Any) -> Any:
        return torch.ops.aten.convolution_backward.default(g, x, w, *options, [True, True, False])[:2]

    tensors = [*map(torch.from_numpy, arrays)]
    layouts = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
    return [
        Call(form, backward, [tensor.clone(memory_format=layout) for tensor in tensors])
        for form, layout in layouts.items()
    ]


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks each form of the row, and keeps the fastest for `time_prepared`."""
    global prepared
    prepared, (layer, batch) = None, ROWS[name]
    arrays = arguments(layer, batch)
    first, weights = expected(layer, *arrays)
    calls = (assay_calls if engine == "assay" else onednn_calls)(layer, arrays)
    for call in calls:
        dx, dw = map(np.asarray, call.function(*call.arguments))
        images = ((dx[n], first * scales(arrays[2])[n]) for n in {0, batch // 2, batch - 1})
        for got, right in ((dw, weights), *images):
            if got.shape != right.shape or not np.abs(got - right).max() <= TOLERANCE * np.abs(right).max():
                raise WrongAnswerError(f"{call.form} differs from NumPy in float64")
    prepared = min(calls, key=lambda call: min(timing.sample(call, 2 * TRIAL_SECONDS, 1)))
    return {"form": prepared.form, "bytes": sum(array.nbytes for array in (*arrays, dx, dw))}


def time_prepared(seconds: float) -> list[float]:
    return timing.sample(prepared, seconds, 1)


if __name__ == "__main__":
    sys.exit(convolutions.main("benchmarks.convolution_gradients", __doc__, products=2))
