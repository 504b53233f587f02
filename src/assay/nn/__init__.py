"""The parts of neural networks. Each compiles under `jit`, and runs on plain NumPy arrays outside it."""

from assay.nn.convolving import conv
from assay.nn.selecting import top_k

__all__ = ["conv", "top_k"]
