"""The stand-in for a Python float or int."""

from typing import Any

from assay.tracing.arrays.state import Traced


class TracedScalar(Traced):
    pass


def concrete(value: Any) -> Any:
    raise NotImplementedError
