"""The settings and files that steer the choice of candidates. They are part of a program's key."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from assay import config
from assay.cache import about
from assay.llvm.machine import host, llvm_version
from assay.target import Target
from assay.tuning.added import Added, added_names, added_now
from assay.tuning.denylist import Rule, read_denylist
from assay.tuning.records import Limits


@dataclass(frozen=True)
class Terms:
    denied: tuple[Rule, ...] = field(default=(), metadata=about("the denylist (ASSAY_DENYLIST)"))
    # None without tuning.
    limits: Limits | None = field(default=None, metadata=about("tune=, or the ASSAY_TUNE_ settings"))
    added: tuple[Added, ...] = field(default=(), metadata=about("the candidates from add_candidate"))


def present_terms(tune: bool, denylist: Path | None, target: Target) -> Terms | None:
    """None if they would change nothing."""
    rules = read_denylist(denylist, added_names()) if denylist else ()
    names = (target.name,) if target.is_gpu else (host().cpu, target.name)
    denied = tuple(rule for rule in rules if rule.is_for(names, llvm_version()))
    if not tune:
        return Terms(denied) if denied else None
    limits = Limits(config.tuning_budget(), config.tuning_timeout(), config.tuning_scratch())
    return Terms(denied, limits, added_now())
