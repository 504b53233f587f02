"""The parts of neural networks. Each compiles under `jit`, and runs on plain NumPy arrays outside it."""

from assay.nn.activations import gelu
from assay.nn.attention import attention
from assay.nn.composites import layer_norm, log_softmax, rms_norm, softmax
from assay.nn.convolving import conv, conv_transpose
from assay.nn.pooling import avg_pool, max_pool
from assay.nn.selecting import top_k

__all__ = [
    "attention",
    "avg_pool",
    "conv",
    "conv_transpose",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "rms_norm",
    "softmax",
    "top_k",
]
