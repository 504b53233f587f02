"""Writes docs/onnx-ops.md from the front end's table: python tools/onnx_table.py"""

import runpy
from collections.abc import Iterator
from pathlib import Path

import onnx

from assay.onnx.functions import schema_with_body
from assay.onnx.ops import randomness
from assay.onnx.ops.table import table
from assay.onnx.reference import is_known

PAGE = Path(__file__).parent.parent / "docs" / "onnx-ops.md"
VERSION = "onnx " + ".".join(onnx.__version__.split(".")[:2])
NEWEST = onnx.defs.onnx_opset_version()

COMPILED, BODY, DRAW, HOST, REFUSED = "Compiled", "By its function", "Random draw", "Host call", "Refused"
MEANINGS = {
    COMPILED: "It becomes part of the machine code.",
    BODY: "ONNX defines it in terms of other ops, which are compiled in its place.",
    DRAW: "NumPy draws the numbers in a host call that `strict=True` allows. `Dropout` draws in training.",
    HOST: "ONNX's reference runs it between two compiled parts; on constants, it runs just once.",
    REFUSED: "The model does not load.",
}
INTRODUCTION = f"""# ONNX ops

How each op of {VERSION} runs in `assay.onnx`, in opsets 7 to {NEWEST}. A host call gives one warning,
or an error with `strict=True`. `session.explain(feed)` tells what happened to your own model.

`python tools/onnx_table.py` writes this page from the front end's table.
"""
LIMITS = """## Forms that are not compiled

A compiled op becomes a host call for strings and complex numbers, and when an operand that its code is made
for, such as the axes of a reduction, keeps changing. The warning gives the reason. Other such forms include:
"""
FORMS = {
    "`Det`": "More than 8 rows, or a number of rows that changes.",
    "Convolutions, pools": "More than 3 spatial axes.",
    "`DequantizePacked`": "Some of its formats; the warning names the format.",
    "`DFT`": "An inverse that is not one-sided.",
    "`DFT`, `STFT`": "A transform whose length changes, is above 2^20, or has a prime factor above 1,024.",
}
CONFORMANCE = """## Conformance

`python tools/onnx_conformance.py [PATTERN ...]` runs ONNX's node tests, and names each that makes a host
call, is refused or fails. It compares values by each test's tolerance, and dtypes and shapes exactly. Assay's
own checks are off, so that they mend nothing; `--check` turns them on.

Of the 2,228 tests in onnx 1.24, on x86-64 with AVX2:

| Outcome | Tests | Share | Which |
| --- | ---: | ---: | --- |
| Right, with no host call | 2,155 | 96.7% | |
| Right, with host calls | 51 | 2.3% | Text ops, `ai.onnx.ml`, `NonMaxSuppression`, and forms listed above. |
| Random draws | 10 | 0.4% | Their dtypes and shapes are right; their values can't be compared. |
| Refused | 12 | 0.5% | `ImageDecoder` without Pillow installed (9), and models of opset 1 (3). |
| Wrong, or crashed | 0 | 0% | |

`make test` runs one test of each op, and `make test-full` runs them all.
"""

_SHARED = runpy.run_path(str(Path(__file__).with_name("numpy_table.py")))
_table, _listed = _SHARED["table"], _SHARED["listed"]


def statuses() -> dict[tuple[str, str], str]:
    """By domain and op."""
    newest = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}

    def status(domain: str, op: str) -> str:
        if entry := table().get((domain, op)):
            return DRAW if entry.function.__module__ == randomness.__name__ else COMPILED
        if schema_with_body(domain, op, newest[domain]):
            return BODY
        return HOST if is_known(domain, op, newest[domain]) else REFUSED

    ops = {*table(), *((x.domain, x.name) for x in onnx.defs.get_all_schemas())}
    return {key: status(*key) for key in sorted(ops)}


def parts() -> Iterator[str]:
    yield INTRODUCTION
    yield _table(("How it runs", "Meaning"), MEANINGS)
    found = statuses()
    for domain in dict.fromkeys(domain for domain, _ in found):
        yield f"## {domain or 'ai.onnx'}\n"
        rows = {
            kind: [op for (d, op), how in found.items() if (d, how) == (domain, kind)] for kind in MEANINGS
        }
        yield _table(("How it runs", "Ops"), {kind: _listed(ops) for kind, ops in rows.items()})
    yield LIMITS
    yield _table(("Op", "Form"), FORMS)
    yield CONFORMANCE


def page() -> str:
    return "\n".join(parts())


if __name__ == "__main__":
    PAGE.write_text(page())
