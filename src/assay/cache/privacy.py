"""Whether anyone but this user could have put machine code in the cache."""

from __future__ import annotations

import os
import shlex
import stat
from pathlib import Path

_ELSEWHERE = "set ASSAY_CACHE_DIR to a folder of your own"


def is_trusted(status: os.stat_result) -> bool:
    return _has_trusted_owner(status) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def folder_problem(folder: Path, status: os.stat_result) -> str | None:
    if not stat.S_ISDIR(status.st_mode):
        return f"it is not a folder; {_ELSEWHERE}"
    if not _has_trusted_owner(status):
        return f"it belongs to another user (uid {status.st_uid}), who could plant code in it; {_ELSEWHERE}"
    if not is_trusted(status):
        return (
            f"it is writable by other users (mode {stat.S_IMODE(status.st_mode):o}), who could plant code in "
            f"it; make it private with `chmod 700 {shlex.quote(str(folder))}`, or {_ELSEWHERE}"
        )
    return None


def parent_problem(folder: Path) -> str | None:
    """Whoever can write to a parent that is not sticky can put another folder in this one's place."""
    for parent in dict.fromkeys((*folder.parents, *Path(os.path.realpath(folder)).parents)):
        try:
            mode = os.stat(parent).st_mode
        except OSError:
            continue
        if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
            return (
                f"{parent} is writable by other users (mode {stat.S_IMODE(mode):o}), who could replace the "
                f"folder; run `chmod o-w {shlex.quote(str(parent))}`, or {_ELSEWHERE}"
            )
    return None


def _has_trusted_owner(status: os.stat_result) -> bool:
    return status.st_uid in (os.geteuid(), 0)  # root may have filled a container's cache
