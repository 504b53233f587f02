"""Settings from the environment, and the share of the machine that this process may use."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from assay.errors import error

MAX_THREADS = 1024
DEFAULT_CACHE_BYTES = 2 << 30


def disabled() -> bool:
    """Whether `jit` should run every function as plain Python."""
    return os.environ.get("ASSAY_DISABLE", "").strip().lower() not in ("", "0", "false", "no", "off")


def check_mode(given: str | None) -> str:
    """`given`, or else `ASSAY_CHECK`, or else "first"."""
    mode = os.environ.get("ASSAY_CHECK", "").strip().lower() or "first" if given is None else given
    if mode not in ("first", "always", "off"):
        source = "ASSAY_CHECK" if given is None else "jit: check"
        raise error(ValueError, f"{source} must be 'first', 'always' or 'off', not {mode!r}")
    return mode


def cpu_name() -> str | None:
    return os.environ.get("ASSAY_CPU", "").strip().lower() or None


def dump_dir() -> Path | None:
    folder = os.environ.get("ASSAY_DUMP_DIR")
    return Path(folder).expanduser() if folder else None


def cache_dir() -> Path:
    """`ASSAY_CACHE_DIR`, or else the user's cache folder. Relative only if the user has no home."""
    folder = os.environ.get("ASSAY_CACHE_DIR")
    if not folder:
        base = os.environ.get("XDG_CACHE_HOME", "")
        if not os.path.isabs(base):
            base = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
        return Path(os.path.expanduser(base), "assay")
    return Path(os.path.abspath(os.path.expanduser(folder)))


def cache_size() -> int:
    """`ASSAY_CACHE_SIZE` in bytes. 0 turns the cache off."""
    return _bytes("ASSAY_CACHE_SIZE", DEFAULT_CACHE_BYTES, "no cache")


def denylist_path() -> Path | None:
    """`ASSAY_DENYLIST`, or else the file in the user's config folder, if there is one."""
    if named := os.environ.get("ASSAY_DENYLIST"):
        return None if named == os.devnull else Path(os.path.abspath(os.path.expanduser(named)))
    base = os.environ.get("XDG_CONFIG_HOME", "")
    path = os.path.join(
        base if os.path.isabs(base) else os.path.expanduser("~/.config"), "assay/denylist.toml"
    )
    return Path(path) if os.path.isabs(path) and os.path.exists(path) else None


def tuning_budget() -> float:
    """`ASSAY_TUNE_BUDGET`: seconds for all the candidates of one kernel."""
    return _seconds("ASSAY_TUNE_BUDGET", 30.0)


def tuning_timeout() -> float:
    """`ASSAY_TUNE_TIMEOUT`: seconds for one step of one candidate. 0 leaves it to the size of the problem."""
    return _seconds("ASSAY_TUNE_TIMEOUT", 0.0)


def tuning_scratch() -> int:
    """`ASSAY_TUNE_SCRATCH`: the bytes of working memory that a candidate may need."""
    return _bytes("ASSAY_TUNE_SCRATCH", 1 << 30, "none")


def _seconds(name: str, default: float) -> float:
    setting = os.environ.get(name, "").strip()
    match = re.fullmatch(r"(\d{1,6}(?:\.\d*)?|\.\d+) *s?", setting.lower())
    if setting and not match:
        raise error(ValueError, f"{name} must be a number of seconds below a million, not {setting!r}")
    return float(match[1]) if match else default


def _bytes(name: str, default: int, zero: str) -> int:
    setting = os.environ.get(name, "").strip()
    if not setting:
        return default
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *(?:([KMGT])I?)?B?", setting.upper())
    if not match:
        raise error(ValueError, f"{name} must be a size such as 500M or 2G, or 0 for {zero}, not {setting!r}")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def thread_count() -> int:
    """`ASSAY_NUM_THREADS`, or else as many cores as the affinity mask and the cgroup quota allow."""
    setting = os.environ.get("ASSAY_NUM_THREADS", "").strip()
    if setting:
        if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
            message = f"ASSAY_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}"
            raise error(ValueError, message)
        return int(setting)
    return min(usable_cores(), MAX_THREADS)


def usable_cores() -> int:
    cores = len(allowed_cores())
    return min(cores, cgroup_cores() or cores)


def allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def cgroup_cores(
    mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The tightest CPU quota on this process's cgroup or a parent of it, rounded up to whole cores."""
    quotas = []
    for folder in _cgroup_folders(mount, membership):
        words = _words(folder / "cpu.max")
        words = words or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def cgroup_bytes(
    mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int | None:
    """The tightest limit on the memory of this process's cgroup or a parent of it."""
    folders, names = _cgroup_folders(mount, membership, "memory"), ("memory.max", "memory.limit_in_bytes")
    words = (word for folder in folders for name in names for word in _words(folder / name))
    return min((int(word) for word in words if word.isdecimal()), default=None)


def _cgroup_folders(mount: Path, membership: Path, controller: str = "cpu") -> Iterator[Path]:
    for entry in _words(membership):
        controllers, _, path = entry.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        root = mount / controller if controllers else mount  # version 1 has a tree for each controller
        group = Path(path.lstrip("/"))
        yield from (root / folder for folder in (group, *group.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except (OSError, UnicodeError):
        return []
