"""What the tests of assay.native share."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from assay.native import build


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def rewrite_unnoticed(path, data):
    """Changes the content of a file, but not its size, its inode or its time of modification."""
    before = path.stat()
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    assert path.stat().st_size == before.st_size
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def answer(source, **options):
    """Builds C, and gives the result of its `f()` and whether the cache had it."""
    library = build(source, **{"language": "c", **options})
    return library.load().f(), library.cached


def shared_library(path, text, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["g++", "-shared", "-fPIC", *flags, "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=text, text=True, check=True)
    return path


def python(code, *arguments, under=()):
    command = [*under, sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
