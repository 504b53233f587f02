"""Writes docs/torch-ops.md from the back end's table: python tools/torch_table.py"""

import re
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from assay.torch.decompositions import decompositions
from assay.torch.ops.creation import FOLDED
from assay.torch.ops.table import table

PAGE = Path(__file__).parent.parent / "docs" / "torch-ops.md"
VERSION = "PyTorch " + ".".join(torch.__version__.split(".")[:2])

COMPILED, CONSTANT, DECOMPOSED = "Compiled", "Constant", "Decomposed"
DRAW, VIEW, NUMBER, HOST = "Random draw", "View", "Number", "Host call"
MEANINGS = {
    COMPILED: "It becomes part of the machine code.",
    CONSTANT: "PyTorch makes the table once, while the graph is compiled.",
    DECOMPOSED: "It is rewritten as other ops, which run as this page says.",
    DRAW: "PyTorch's generator draws the numbers, in a call that `strict` allows.",
    VIEW: "PyTorch makes the view, with no copy, and compiled code reads it.",
    NUMBER: "Python takes the number between two compiled parts.",
    HOST: "PyTorch runs it between two compiled parts.",
}
INTRODUCTION = f"""# PyTorch ops

How each ATen op of {VERSION} runs under `torch.compile(backend="assay")`. A host call gives one warning,
or an error with the option `strict`. `assay.torch.explain` tells what happened to your own model.

In-place and `out=` forms run as the plain op does. Not listed are the ops that PyTorch always writes as
others, such as `linear` and `einsum`, and host calls that are private or serve other devices and layouts.

`python tools/torch_table.py` writes this page from the back end's table.
"""
LIMITS = """## Forms that are not compiled

Any op is a host call on complex, 8-bit float, quantised, sparse or nested tensors, and on a device other than
the CPU or a CUDA card.
The warning gives the reason. Other such forms include:
"""
FORMS = {
    "`lgamma`, `digamma`, `erfinv`, `i0`, `i1`, `erfcx`, `ndtri`, `log_ndtr`": "float64.",
    "`det`": "More than 8 rows, a number of rows that changes, or a gradient.",
    "`pdist`": "More than 1,024 rows, a number of rows that changes, or a gradient.",
    "`cdist`": "A gradient, unless PyTorch computes the distances by a matrix product.",
    "`linspace`, `logspace`": "Integers between ends that are tensors.",
    "Windows, `fftfreq`, `tril_indices`, `triu_indices`": "More than 2^20 elements.",
}
SAMPLES = """## PyTorch's own samples

`python tools/torch_opinfo.py [NAME ...]` runs the samples of PyTorch's `OpInfo` catalogue through
`torch.compile`, and sorts the operators as below. Assay's own checks are off, so that they mend nothing.

Results and updated arguments are compared with eager's by PyTorch's default tolerances, or by the `OpInfo`'s
own. An element past those still passes if it is as near to the float64 result, or no further from it than
eager's worst. `topk`, `kthvalue` and `mode` may name either of two equal elements. Dropout draws eager's
masks here, through PyTorch's setting `fallback_random`.

`--backward` compares gradients too, `--dynamic` makes sizes symbolic, and `--dtype`, `--samples` and `--seed`
choose the samples. `--errors` runs the arguments that eager refuses, which must raise.

With `--seed 7`, PyTorch 2.13 and an AMD Zen 3, the 702 operators sort as follows. Each has up to four samples
in float32, or in int64 if it takes no floats. Other seeds move a few operators between the rows.
"""
OUTCOMES = {
    "474 compiled": "Right, with no host call. This includes the few whose result is a constant.",
    "52 view": "Right, and all its results are views, so there is nothing to compile.",
    "22 draws": "Eager's numbers for the same seed. PyTorch's generator draws them.",
    "116 host call": "Right, with a host call: mostly factorisations, FFTs and rare special functions.",
    "4 unset": "`empty` and the like. Shapes and dtypes are right.",
    "2 no graph": "Right, but Dynamo leaves the back end nothing to do.",
    "16 not traced": "Dynamo or AOTAutograd breaks the graph, or fails with PyTorch's `aot_eager` too.",
    "16 no sample": "Eager runs no such sample on a CPU.",
    "0 wrong": "Another answer than eager's, an error, a crash or a hang.",
}

_ELSEWHERE = re.compile(r"^_|sparse|nested|cudnn|miopen|mkldnn|mps|quantize|^q_|^c?(col|row)_indices|^sym_")
_SHARED = runpy.run_path(str(Path(__file__).with_name("numpy_table.py")))
_table, _listed = _SHARED["table"], _SHARED["listed"]


def _ops() -> Iterator[Any]:
    """Those that can be in a functional graph."""
    for full in sorted(torch._C._dispatch_get_all_op_names()):
        namespace, _, name = full.partition("::")
        name, _, overload = name.partition(".")
        if namespace == "aten":
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            if not op._schema.is_mutable and not op.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):
                yield op


def _status(op: Any) -> str:
    if op is torch.ops.aten._local_scalar_dense.default:
        return NUMBER
    if op in decompositions() and op not in table():
        return DECOMPOSED
    if op not in table():
        return VIEW if op.is_view else HOST
    is_draw = torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
    return CONSTANT if op.overloadpacket in FOLDED else DRAW if is_draw else COMPILED


def statuses() -> dict[str, str]:
    """By name, which has the overload in it only where an op's overloads differ."""
    found: dict[str, dict[str, str]] = {}
    for op in _ops():
        name, status = op.overloadpacket.__name__, _status(op)
        if status not in (HOST, VIEW) or not _ELSEWHERE.search(name):
            found.setdefault(name, {})[op.__name__] = status
    rows: dict[str, str] = {}
    for name, overloads in found.items():
        rows |= overloads if len(kinds := set(overloads.values())) > 1 else {name: kinds.pop()}
    return rows


def parts() -> Iterator[str]:
    yield INTRODUCTION
    found = statuses()
    rows = {kind: [name for name, how in found.items() if how == kind] for kind in MEANINGS}
    yield _table(("How it runs", "Meaning"), {kind: MEANINGS[kind] for kind in rows if rows[kind]})
    yield "## Ops\n"
    yield _table(("How it runs", "Ops"), {kind: _listed(names) for kind, names in rows.items()})
    yield LIMITS
    yield _table(("Op", "Form"), FORMS)
    yield SAMPLES
    yield _table(("Operators", "Meaning"), OUTCOMES)


def page() -> str:
    return "\n".join(parts())


if __name__ == "__main__":
    PAGE.write_text(page())
