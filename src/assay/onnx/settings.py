"""What a session tells its runners."""

from __future__ import annotations

from assay.records import dataclass


@dataclass(frozen=True)
class Settings:
    """A field that changes the code must reach `compile.describe`, and so the key."""

    name: str  # of the model, for messages
    check: str
    tune: bool
    strict: bool
    threads: int = 0  # at most; 0 for all of the pool
    device: str = "cpu"
