"""`assay cache`: shows, explains and clears the cache on disk, and moves tuning results in and out."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from assay.cache import catalogue, notes, space, store
from assay.cache.catalogue import Listed
from assay.errors import error
from assay.report.table import bytes_text, printable

FORMAT_VERSION = 1
_DIGITS = 12
_LEAST_DIGITS = 4
_ASKED_FOR = ("program", "library")  # the other kinds come with these


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Compiled programs, check verdicts, tuning results and native libraries are kept in the folder "
        "ASSAY_CACHE_DIR, up to ASSAY_CACHE_SIZE (such as 500M; 0 turns the cache off)."
    )
    parser.epilog = (
        "The exit status is 0 on success, 1 if `why` finds no such entry or `info` finds the folder "
        "refused or unreadable, and 2 if the command can't run."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        command.add_argument("--json", action="store_true", help="print JSON in place of text")
        command.set_defaults(run=run)
        return command

    add("info", _info, "show the folder, its state and how full it is")
    add("list", _list, "list the entries, most recently used first")
    add("clear", _clear, "remove every entry, and no other file")
    add("export", _export, "write the tuning results to a file").add_argument("file", type=Path)
    add("import", _import, "add the tuning results from a file").add_argument("file", type=Path)
    why = add("why", _why, "say how an entry's key differs from that of the nearest earlier entry")
    why.add_argument(
        "entry",
        nargs="?",
        help="the name of a function or library, or the start of a digest (default: the newest of them)",
    )


def describe_state(state: dict[str, Any]) -> str:
    if state["state"] == "off":
        return "off (ASSAY_CACHE_SIZE=0)"
    if state["problem"]:
        return f"{state['state']}: {state['problem']}"
    return f"on, {bytes_text(state['bytes'])} of {bytes_text(state['limit_bytes'])} used"


def _info(options: argparse.Namespace) -> int:
    state = catalogue.state(store())
    counts = ", ".join(f"{kind} {count}" for kind, count in state["entries"].items())
    lines = [
        f"Folder   {state['folder']}",
        f"State    {describe_state(state)}",
        f"Entries  {counts or 'none'}",
    ]
    _print(options, state, lines)
    return int(state["state"] in ("refused", "unreadable"))


def _list(options: argparse.Namespace) -> int:
    entries = _in_folder("read", lambda: catalogue.listing(store()))
    if options.json or not entries:
        _print(options, {"entries": [_facts(entry) for entry in entries]}, ["The cache is empty."])
        return 0
    from rich.console import Console
    from rich.table import Column, Table

    headings = "digest", "kind", Column("size", justify="right"), "last used", Column("name", overflow="fold")
    table = Table(*headings, box=None, pad_edge=False)
    for file, label in entries:
        name = printable(label.name) if label else "(damaged, or in another release's format)"
        table.add_row(file.digest[:_DIGITS], file.kind, bytes_text(file.size), _time(file.used), name)
    Console(markup=False, highlight=False, emoji=False).print(table)
    return 0


def _clear(options: argparse.Namespace) -> int:
    folder = store().folder
    removed = _in_folder("clear", lambda: space.clear(folder) if folder.exists() else [])
    count, size = len(removed), sum(file.size for file in removed)
    line = f"Removed {count} {'entry' if count == 1 else 'entries'} ({bytes_text(size)}) from {folder}."
    _print(options, {"folder": str(folder), "removed": count, "bytes": size}, [line])
    return 0


def _export(options: argparse.Namespace) -> int:
    from assay.tuning import export_results

    _require_cache()
    count = export_results(options.file)
    _print(
        options,
        {"file": str(options.file), "results": count},
        [f"Wrote {_results(count)} to {options.file}."],
    )
    return 0


def _import(options: argparse.Namespace) -> int:
    from assay.tuning.exchange import foreign_note, read_results

    _require_cache()
    records = read_results(options.file)
    if not all(notes.write(record.key, record.to_bytes()) for record in records):
        raise error(OSError, f"can't store the results in the cache folder {store().folder}")
    note = foreign_note(records)
    lines = [f"Added {_results(len(records))} to {store().folder}.", *([f"Note: {note}."] if note else [])]
    _print(options, {"file": str(options.file), "results": len(records), "note": note}, lines)
    return 0


def _require_cache() -> None:
    if not store().limit:
        raise error(ValueError, "the cache is off, so it holds no tuning results; unset ASSAY_CACHE_SIZE")
    _in_folder("read", lambda: catalogue.listing(store()))


def _results(count: int) -> str:
    return f"{count} tuning result{'s' * (count != 1)}"


def _why(options: argparse.Namespace) -> int:
    entries = _in_folder("read", lambda: catalogue.listing(store()))
    entry = _find(entries, options.entry)
    if entry is None:
        wanted = f"entry with the name or digest {options.entry!r}" if options.entry else "entries"
        print(f"assay: the cache in {store().folder} has no {wanted}", file=sys.stderr)
        return 1
    earlier, differences = catalogue.nearest_earlier(entry, entries) or (None, [])
    lines = [f"Built:   {_title(entry)}"]
    if earlier is None:
        lines.append(f"It is the first {entry.file.kind} in the cache; earlier ones may have been evicted.")
    else:
        lines.append(f"Nearest: {_title(earlier)}")
        if _facts(earlier)["name"] != _facts(entry)["name"]:
            lines.append("No earlier entry has this name.")
    for meaning in dict.fromkeys(difference.meaning for difference in differences):
        lines += ["", f"Changed: {meaning}"]
        for difference in (d for d in differences if d.meaning == meaning):
            before, after = ("(absent)" if x is None else x for x in (difference.before, difference.after))
            lines += [f"  {difference.part}", f"    was  {before}", f"    now  {after}"]
    document = {
        "entry": _facts(entry),
        "nearest_earlier": earlier and _facts(earlier),
        "differences": [asdict(difference) for difference in differences],
    }
    _print(options, document, lines)
    return 0


def _find(entries: list[Listed], wanted: str | None) -> Listed | None:
    labelled = [(entry, entry.label) for entry in entries if entry.label]
    matches = [(entry, label) for entry, label in labelled if wanted in (None, label.name)]
    if wanted and not matches and len(wanted) >= _LEAST_DIGITS:
        matches = [
            (entry, label) for entry, label in labelled if entry.file.digest.startswith(wanted.lower())
        ]
        if len(matches) > 1:
            raise error(ValueError, f"{len(matches)} digests start with {wanted}; give more digits")
    matches.sort(key=lambda match: (match[0].file.kind in _ASKED_FOR, match[1].created))
    return matches[-1][0] if matches else None


def _in_folder(verb: str, action: Callable[[], list[Any]]) -> list[Any]:
    if problem := store().refusal():
        raise error(PermissionError, f"the cache folder {store().folder} is refused: {problem}")
    try:
        return action()
    except OSError as cause:
        message = f"can't {verb} the cache folder {store().folder}: {cause.strerror or cause}"
        raise error(OSError, message) from None


def _facts(entry: Listed) -> dict[str, Any]:
    file, label = entry
    return {
        "digest": file.digest,
        "kind": file.kind,
        "name": label and label.name,
        "bytes": file.size,
        "created": label and label.created,
        "used": file.used,
        "path": str(file.path),
    }


def _title(entry: Listed) -> str:
    file, label = entry
    assert label is not None
    return f"{file.kind} {label.name} ({file.digest[:_DIGITS]}, {_time(label.created)})"


def _print(options: argparse.Namespace, document: dict[str, Any], lines: list[str]) -> None:
    if options.json:
        print(json.dumps({"format_version": FORMAT_VERSION, **document}, indent=2))
    else:
        print("\n".join(map(printable, lines)))


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
