"""Splits a training step over devices. Planning needs no MPI."""

import importlib as _importlib
import typing as _typing

from assay.parallel import launcher as _launcher

if _typing.TYPE_CHECKING:
    from assay.parallel.cluster import Cluster
    from assay.parallel.plan import Plan
    from assay.parallel.running import jit
    from assay.parallel.searching import search
    from assay.parallel.sharded import gather

__all__ = ["Cluster", "Plan", "gather", "jit", "search"]

# The module of each name, which loads on first use.
_MODULES = {
    "Cluster": "cluster",
    "Plan": "plan",
    "gather": "sharded",
    "jit": "running",
    "search": "searching",
}

if _launcher.launched_ranks() != 1:
    _launcher.end_job_on_exceptions()


def __getattr__(name: str) -> _typing.Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'assay.parallel' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"assay.parallel.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
