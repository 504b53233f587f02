"""Every process that has this folder on its path gets the fake driver, the tuner's worker too."""

import ctypes
import os

if os.environ.get("FAKE_LIBCUDA"):
    import fake_libcuda

    fake_libcuda.install(os.environ["FAKE_LIBCUDA"])
if os.environ.get("FAKE_CUDA_GUARD"):
    ctypes.CDLL(os.environ["FAKE_CUDA_GUARD"])  # before PyTorch looks for its CUDA hooks
