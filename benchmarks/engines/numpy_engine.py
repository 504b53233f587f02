"""The program as it is written."""

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.engines import Call
from benchmarks.rows import Row


def calls(row: Row, arguments: list[np.ndarray]) -> list[Call]:
    return [Call("source", row.program, arguments)]


def version() -> str:
    libraries = [
        f"{pool['internal_api']} {pool['version']}, kernel {pool.get('architecture', 'unknown')}, "
        f"{pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    ]
    return f"{np.__version__} (BLAS: {'; '.join(libraries) or 'unknown'})"
