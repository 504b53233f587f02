"""Reads the command line and runs a command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import assay
from assay.cli import cache, doctor
from assay.errors import AssayError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="assay", description="A tensor compiler that checks its own work.")
    parser.add_argument("--version", action="version", version=f"assay {assay.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    doctor.configure(commands.add_parser("doctor", help="describe this machine and test the maths on it"))
    cache.configure(commands.add_parser("cache", help="show, explain or clear the cache on disk"))
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
        sys.stdout.flush()
    except AssayError as cause:
        print(f"assay: error: {cause}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
