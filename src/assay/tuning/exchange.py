"""Tuning results as a file, so that one machine can tune for many."""

from __future__ import annotations

import json
import os
from collections import Counter
from pathlib import Path

from assay.cache import notes
from assay.errors import error, warn
from assay.files import replacing
from assay.llvm.machine import host, llvm_version
from assay.runtime.shared import runtime
from assay.target import GPU_TARGETS
from assay.tuning.records import KIND, VERSION, Record

_FORMAT = "assay tuning results"


def export_results(path: str | os.PathLike[str]) -> int:
    """Write every tuning result in the cache to a JSON file. Gives their number."""
    file = _path("export_results", path)
    records = [record.to_json() for data in notes.every(KIND) if (record := Record.from_bytes(data))]
    text = json.dumps({"format": _FORMAT, "version": VERSION, "results": records}, indent=1) + "\n"
    try:
        with replacing(file) as part:
            part.write_text(text, encoding="utf-8")
    except OSError as cause:
        raise error(type(cause), f"can't write tuning results to {file}: {cause.strerror}") from None
    return len(records)


def import_results(path: str | os.PathLike[str]) -> int:
    """Add a file's results to the cache, in place of any for the same problems. Gives their number.

    A damaged file adds nothing. Results for another kind of machine are added with a warning.
    """
    records = read_results(_path("import_results", path))
    for record in records:
        notes.write(record.key, record.to_bytes())
    if note := foreign_note(records):
        warn(f"{path}: {note}")
    return len(records)


def read_results(file: Path) -> list[Record]:
    try:
        document = json.loads(file.read_bytes())  # from bytes, it reads UTF-16 and a byte-order mark too
    except OSError as cause:
        raise error(type(cause), f"can't read tuning results from {file}: {cause.strerror}") from None
    except (ValueError, RecursionError) as cause:
        raise error(ValueError, f"{file} is damaged or is not JSON ({cause}); export it again") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise error(ValueError, f"{file} holds no tuning results; make one with `assay cache export`")
    version, results = document.get("version"), document.get("results")
    if type(version) is int and version > VERSION:
        problem = f"has version {version} of the format, which is newer than this Assay reads ({VERSION})"
        raise error(ValueError, f"{file} {problem}; upgrade Assay")
    if version != VERSION or not isinstance(results, list):
        raise error(ValueError, f"{file} is damaged: its version or its results are missing; export it again")
    records = []
    for number, item in enumerate(results, 1):
        try:
            records.append(Record.from_json(item))
        except ValueError as cause:
            raise error(
                ValueError, f"{file} is damaged: in result {number}, {cause}; export it again"
            ) from None
    return records


def foreign_note(records: list[Record]) -> str | None:
    """Which results this process has no use for. It opens no GPU, so it can't tell of those for one."""

    def machine(cpu: str, threads: int, llvm: str) -> str:
        return f"the CPU {cpu} with {threads} thread{'s' * (threads != 1)} and LLVM {llvm}"

    here = machine(host().cpu, runtime().pool.threads, llvm_version())
    subjects = (record.subject for record in records if record.subject.target not in GPU_TARGETS)
    counts = Counter(machine(subject.cpu, subject.threads, subject.llvm) for subject in subjects)
    others = [f"{count} for {name}" for name, count in counts.items() if name != here]
    return (
        f"some results are kept but will not be used here, on {here}: {'; '.join(others)}" if others else None
    )


def _path(caller: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise error(TypeError, f"{caller}: expected the path of a file, not {type(path).__name__}")
    return Path(path).expanduser()
