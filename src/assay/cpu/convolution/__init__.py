"""The algorithms that compete for a convolution. The one whose estimate is least is the default."""

from __future__ import annotations

from assay.cpu.convolution.algorithm import ConvConfig
from assay.cpu.convolution.depthwise import DepthwiseConfig
from assay.cpu.convolution.direct import DirectConfig
from assay.cpu.convolution.im2col import Im2colConfig
from assay.cpu.convolution.pointwise import PointwiseConfig
from assay.cpu.convolution.weights import WeightsConfig
from assay.cpu.convolution.weights_depthwise import DepthwiseWeightsConfig
from assay.cpu.convolution.weights_winograd import WinogradWeightsConfig
from assay.cpu.convolution.winograd import WinogradConfig
from assay.kernels.convolution import Geometry, geometry
from assay.kernels.kernel import Kernel
from assay.loops.phase import Machine, Phase

ALGORITHMS: tuple[type[ConvConfig], ...] = (
    DirectConfig,
    PointwiseConfig,
    Im2colConfig,
    DepthwiseConfig,
    WinogradConfig,
    WeightsConfig,
    DepthwiseWeightsConfig,
    WinogradWeightsConfig,
)


def conv_configs(parts: Geometry, machine: Machine) -> list[ConvConfig]:
    able = (kind for kind in ALGORITHMS if kind.refusal(parts, machine) is None)
    priced = [pair for kind in able for pair in kind.configs(parts, machine)]
    return [config for _, config in sorted(priced, key=lambda pair: pair[0])]


def conv_refusals(parts: Geometry, machine: Machine) -> list[tuple[str, str]]:
    """Of an algorithm that has several forms, the first one's, if none is able."""
    reasons: dict[str, list[str | None]] = {}
    for kind in ALGORITHMS:
        reasons.setdefault(kind.algorithm, []).append(kind.refusal(parts, machine))
    return [(name, first) for name, (first, *others) in reasons.items() if first and all(others)]


def schedule_conv(kernel: Kernel, machine: Machine, config: ConvConfig) -> list[Phase]:
    parts = geometry(kernel.stages[0])
    assert parts is not None
    return config.phases(parts, machine)
