"""What the launcher has told this process, the start of MPI, and the end of a job that has failed."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any, NoReturn

from assay import config
from assay.errors import error

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_OWNER = "_ASSAY_RANK_PROCESS"  # a rank's children inherit what the launcher has told it
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_FORWARD_OUTPUT = 1.0, 0.1


def launched_ranks() -> int | None:
    """How many ranks were started, or None if a launcher is at work that doesn't say."""
    if os.environ.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return 1
    for name in _SIZES:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    if "PMIX_RANK" in os.environ:
        return None
    return mpi.COMM_WORLD.Get_size() if (mpi := _running_mpi()) else 1


def start_mpi() -> Any:
    """The module `mpi4py.MPI`, ready for use. None if this process is alone, which then needs no MPI."""
    launched = launched_ranks()
    if launched == 1:
        return None
    mpi, os.environ[_OWNER] = sys.modules.get("mpi4py.MPI") or _load(), str(os.getpid())
    if not mpi.Is_initialized():
        _initialise(mpi)
    size = mpi.COMM_WORLD.Get_size()
    if launched not in (None, size):
        library = " ".join(mpi.Get_library_version().splitlines()[0].split())
        problem = (
            f"{launched} ranks were started, but the library that mpi4py has loaded ({library}) sees {size}"
        )
        raise error(RuntimeError, f"{problem}; use that library's own mpiexec")
    return mpi if size > 1 else None


def end_job_on_exceptions() -> None:
    """A rank that raises would otherwise wait in MPI_Finalize, and the others for it."""
    earlier, process = sys.excepthook, os.getpid()

    def on_exception(kind: type[BaseException], problem: BaseException, trace: Any) -> None:
        earlier(kind, problem, trace)
        if os.getpid() == process and (mpi := _running_mpi()) and mpi.COMM_WORLD.Get_size() > 1:
            end_job(summary(problem))

    sys.excepthook = on_exception


def end_job(cause: str) -> NoReturn:
    ranks = sys.modules["mpi4py.MPI"].COMM_WORLD
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"assay: rank {ranks.Get_rank()} of {ranks.Get_size()} ends the job: {cause}\n")
        sys.stderr.flush()
    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
    ranks.Abort(1)
    os._exit(1)


def summary(problem: BaseException) -> str:
    return f"{type(problem).__name__}: {problem}".removesuffix(": ")


def address_of(mpi: Any, function: str) -> int:
    """A look-up in mpi4py's extension goes on into the library that it is linked with."""
    return ctypes.cast(ctypes.CDLL(mpi.__file__)[function], ctypes.c_void_p).value or 0


def _running_mpi() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _load() -> Any:
    if _local_ranks() > config.usable_cores():  # MPICH would spin on the core that the awaited rank needs
        os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as problem:  # the second is for a missing library
        advice = "install the extra with `pip install 'assay[mpi]'`"
        raise error(ImportError, f"several ranks need mpi4py and an MPI library: {advice}") from problem
    return MPI


def _initialise(mpi: Any) -> None:
    """Through ctypes, which lets go of the GIL, so that a thread can watch meanwhile."""
    done = threading.Event()
    threading.Thread(target=_watch_neighbours, args=(done,), daemon=True).start()
    try:
        start = ctypes.CDLL(mpi.__file__).MPI_Init_thread
        status = start(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    finally:
        done.set()
    if status:
        raise error(RuntimeError, f"MPI could not start: status {status}")
    for communicator in (mpi.COMM_WORLD, mpi.COMM_SELF):  # as mpi4py would have done
        communicator.Set_errhandler(mpi.ERRORS_RETURN)


def _local_ranks() -> int:
    given = os.environ.get("MPI_LOCALNRANKS", "")
    return int(given) if given.isdecimal() else 0


def _watch_neighbours(done: threading.Event) -> None:
    """MPICH's launcher overlooks a rank that ends before it has started MPI, and the others wait for good."""
    misses = 0
    while not done.wait(_SECONDS_BETWEEN_LOOKS):
        try:
            misses = misses + 1 if _living_neighbours() < _local_ranks() else 0
        except (OSError, LookupError):  # another launcher, or no /proc
            return
        if misses == 2:
            cause = "another rank has ended before it joined the job; its own error, if any, is above"
            print(
                f"assay: rank {os.environ.get('PMI_RANK')} ends the job: {cause}", file=sys.stderr, flush=True
            )
            os._exit(1)


def _living_neighbours() -> int:
    """The children of the launcher's proxy on this machine. A rank may have a shell round it."""
    proxy = os.getppid()
    while not (found := _status(proxy))[0].startswith("hydra_") and not found[0].endswith("pmi_proxy"):
        proxy = found[2]
    children = Path(f"/proc/{proxy}/task/{proxy}/children")
    # A kernel may be built without that list.
    others = children.read_text().split() if children.exists() else filter(str.isdecimal, os.listdir("/proc"))
    living = 0
    for other in others:
        try:
            _, state, parent = _status(int(other))
        except OSError:
            continue
        living += parent == proxy and state != "Z"
    return living


def _status(process: int) -> tuple[str, str, int]:
    """Its name, its state and its parent."""
    start, _, rest = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")
    state, parent = rest.split()[:2]
    return start.partition("(")[2], state, int(parent)
