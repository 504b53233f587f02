"""The back end of `torch.compile`. PyTorch finds `backend` through an entry point."""

from assay.errors import error as _error

try:
    import torch as _torch  # noqa: F401
except ImportError as cause:
    raise _error(
        ImportError, f"assay.torch needs PyTorch: install Assay's extra `torch` ({cause})"
    ) from cause

from assay.torch.compiling import backend
from assay.torch.explaining import explain

__all__ = ["backend", "explain"]
