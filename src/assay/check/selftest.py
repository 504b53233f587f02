"""Tests each maths function when it is first used. To be written."""

from __future__ import annotations

from collections.abc import Mapping

from assay.check.faults import Fault
from assay.errors import Location
from assay.ir.dtypes import DType
from assay.target import Target


def trusted_target(target: Target, uses: Mapping[tuple[str, DType], Location | None]) -> tuple[Target, list[Fault]]:
    """The target with each faulty function stepped down, and the faults of those that `uses` names."""
    return target, []
