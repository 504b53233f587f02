"""Reads the command line and runs a command."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

import assay
from assay.cli import cache, doctor, explain, plan, run, tune
from assay.errors import AssayError
from assay.report.table import printable


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="assay", description="A tensor compiler that checks its own work.")
    parser.add_argument("--version", action="version", version=f"assay {assay.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    run.configure(commands.add_parser("run", help="run an ONNX model, and time it"))
    explain.configure(commands.add_parser("explain", help="list an ONNX model's kernels, with their times"))
    tune.configure(commands.add_parser("tune", help="find the fastest kernels for an ONNX model"))
    plan.configure(commands.add_parser("plan", help="split a training step over a cluster"))
    doctor.configure(commands.add_parser("doctor", help="describe this machine and test the maths on it"))
    cache.configure(commands.add_parser("cache", help="show, explain or clear the cache on disk"))
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = options.run(options)
        sys.stdout.flush()
    except (AssayError, MemoryError) as cause:
        _tell("error", str(cause) or "there is not enough memory")
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    _tell("warning", str(message))


def _tell(kind: str, message: str) -> None:
    print(f"assay: {kind}:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
