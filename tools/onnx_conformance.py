"""Runs ONNX's node tests through `assay.onnx`: python tools/onnx_conformance.py [PATTERN ...]"""

import argparse
import collections
import os
import pickle
import re
import sys
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

import assay
import assay.onnx

COMPILED, HOST, REFUSED, CRASHED, WRONG = "no host call", "host calls", "refused", "crashed", "WRONG"
RANDOM = "random"  # the dtypes and shapes are right, and the values can't be compared
KINDS = (COMPILED, HOST, RANDOM, REFUSED, CRASHED, WRONG)
_DRAWS = ("Random", "Bernoulli", "Multinomial")


class Case(NamedTuple):
    name: str
    model: bytes
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float


class Outcome(NamedTuple):
    kind: str
    reason: str = ""


def _as_case(test: Any) -> Case:
    """From one of `onnx.backend.test`'s records."""

    def plain(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return list(map(plain, item))
        if isinstance(item, onnx.TensorProto):
            return numpy_helper.to_array(item)
        return None if item is None else np.asarray(item)

    return Case(test.name, test.model.SerializeToString(), plain(test.data_sets), test.rtol, test.atol)


def generate_cases() -> list[Case]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return sorted(map(_as_case, load_model_tests(kind="node")), key=lambda case: case.name)


def load_cases(patterns: Iterable[str] = ()) -> list[Case]:
    """ONNX takes seconds to generate its cases, so they are kept in the user's cache."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "assay-tools")
    path = folder / f"onnx-{onnx.__version__}-node-tests.pickle"
    if not path.exists():
        pickles = {case.name: pickle.dumps(tuple(case)) for case in generate_cases()}
        path.parent.mkdir(parents=True, exist_ok=True)
        (part := path.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(pickles))
        part.replace(path)
    wanted = re.compile("|".join(patterns))
    pickles = pickle.loads(path.read_bytes())
    return [Case(*pickle.loads(pickles[name])) for name in sorted(pickles) if wanted.search(name)]


def difference(got: Any, expected: Any, rtol: float, atol: float, *, values: bool = True) -> str | None:
    """How a result differs from the expected one, if it does."""
    if isinstance(expected, list):
        if not isinstance(got, list) or len(got) != len(expected):
            return f"expected a list of {len(expected)}, got {got!r:.80}"
        found = (difference(x, y, rtol, atol, values=values) for x, y in zip(got, expected, strict=True))
        return next(filter(None, found), None)
    if expected is None or not isinstance(got, np.ndarray):
        return None if got is expected else f"expected {expected!r:.80}, got {got!r:.80}"
    is_text = expected.dtype.kind in "OU" and got.dtype.kind in "OU"
    if got.shape != expected.shape or not (is_text or got.dtype == expected.dtype):
        return f"expected {expected.dtype}{list(expected.shape)}, got {got.dtype}{list(got.shape)}"
    if not values:
        return None
    if "float" in expected.dtype.name or expected.dtype.kind == "c":
        if expected.dtype.name == "bfloat16":  # as in ONNX's own runner: two units in the last place
            rtol = max(rtol, 2**-6)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            same = np.isclose(got.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)
    else:
        same = np.asarray(got == expected)
    if same.all():
        return None
    return f"{(~same).sum()} of {same.size} differ: expected {expected[~same][:3]}, got {got[~same][:3]}"


def _draws(model: onnx.ModelProto, inputs: list[Any]) -> bool:
    nodes = model.graph.node
    if nodes and nodes[0].op_type == "Dropout" and len(inputs) == 3:
        return bool(inputs[1] and inputs[2])
    return any(node.op_type.startswith(_DRAWS) for node in nodes)


def run_case(case: Case, check: str = "off") -> Outcome:
    model, before, is_random = onnx.load_from_string(case.model), assay.stats(), False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            session = assay.onnx.InferenceSession(case.model, check=check)
            for inputs, expected in case.data_sets:
                names = [x.name for x in session.get_inputs()]
                got = session.run(None, dict(zip(names, inputs, strict=True)))
                is_random = _draws(model, inputs)
                if problem := difference(got, expected, case.rtol, case.atol, values=not is_random):
                    return Outcome(WRONG, problem)
        except assay.AssayError as refusal:
            return Outcome(REFUSED, str(refusal))
        except Exception as fault:
            place = traceback.extract_tb(fault.__traceback__)[-1]
            return Outcome(CRASHED, f"{fault!r} at {place.filename}:{place.lineno}")
    if is_random:
        return Outcome(RANDOM)
    told = "; ".join(str(x.message) for x in caught if issubclass(x.category, assay.AssayWarning))
    left = any(assay.stats()[name] != before[name] for name in ("host_calls", "fallbacks"))
    return Outcome(HOST if left else COMPILED, told)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions for the tests' names")
    parser.add_argument("--check", action="store_true", help="with Assay's checks, which may mend a fault")
    parser.add_argument("--list", action="store_true", help="only name the tests")
    options = parser.parse_args()
    cases, totals = load_cases(options.patterns), collections.Counter[str]()
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    for case in cases:
        kind, reason = run_case(case, "first" if options.check else "off")
        totals[kind] += 1
        if kind != COMPILED or reason:
            print(f"{kind:<12} {case.name}  {' '.join(reason.split())[:300]}", flush=True)
    for kind in KINDS:
        print(f"{kind:<12} {totals[kind]:>5} {totals[kind] / max(len(cases), 1):>7.1%}")
    return int(bool(totals[WRONG] or totals[CRASHED]))


if __name__ == "__main__":
    sys.exit(main())
