"""What each way to compute a convolution provides."""

from __future__ import annotations

from typing import ClassVar, Self

from assay.kernels.convolution import Geometry
from assay.loops.phase import Machine, Phase


class ConvConfig:
    """An algorithm is a frozen dataclass that derives from this. `str` gives a candidate's name."""

    algorithm: ClassVar[str]

    @classmethod
    def refusal(cls, geometry: Geometry, machine: Machine) -> str | None:
        """Why it can't do this problem, if it can't."""
        raise NotImplementedError

    @classmethod
    def configs(cls, geometry: Geometry, machine: Machine) -> list[tuple[float, Self]]:
        """A few candidates, each with the cycles that it should take on one core, at the hinted sizes."""
        raise NotImplementedError

    def phases(self, geometry: Geometry, machine: Machine) -> list[Phase]:
        raise NotImplementedError
