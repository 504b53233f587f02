"""What the commands on a model share: their options, the session and feed, and how they print."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from assay.ir.graph import Array
from assay.report.table import printable

if TYPE_CHECKING:
    from assay.onnx import InferenceSession

FORMAT_VERSION = 1
_LEAST_RUNS = 5


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} up, not {text!r}")
        return int(text)

    return number


def positive(text: str) -> float:
    try:
        if 0 < float(text) < 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number below a million, not {text!r}")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.onnx")
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="an input from a .npy file, or several from a .npz file; inputs that are not given are random",
    )
    add(
        "-s",
        "--size",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="for random inputs: a dynamic axis, as in batch=8, or a whole input, as in ids=1x128; else 1",
    )
    add("--seed", type=at_least(0), default=0, help="of the random inputs (default: 0)")
    add("--threads", type=at_least(1), default=0, metavar="N", help="use at most N (default: all cores)")
    add("--check", choices=("first", "always", "off"), help="when to check (default: ASSAY_CHECK, or first)")
    add("--strict", action="store_true", help="fail in place of making a host call")
    add("--json", action="store_true", help="print JSON in place of text")


def add_tune_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tune", action="store_true", help="use the kernels that `assay tune` found, and tune the others"
    )


def open_session(options: argparse.Namespace, *, tune: bool, device: str = "cpu") -> InferenceSession:
    from assay.onnx import InferenceSession, SessionOptions

    settings = SessionOptions(intra_op_num_threads=options.threads)
    with waiting(f"loading {options.model}"):
        return InferenceSession(
            options.model, settings, check=options.check, tune=tune, strict=options.strict, device=device
        )


def feed_for(
    session: InferenceSession, options: argparse.Namespace
) -> tuple[dict[str, Array], list[dict[str, Any]]]:
    """The feed, and a description of each of its arrays."""
    from assay.cli import tensors

    inputs = session.get_inputs()
    known = [x.name for x in (*inputs, *session.get_overridable_initializers())]
    given = tensors.read_feed(options.input, inputs, known)
    feed = given | tensors.random_feed(inputs, given, tensors.parse_sizes(options.size, inputs), options.seed)
    return feed, [described(name, array) | {"random": name not in given} for name, array in feed.items()]


def described(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "dtype": array.dtype.name, "shape": list(array.shape)}


def array_lines(title: str, arrays: Iterable[dict[str, Any]]) -> list[tuple[str, str]]:
    return [
        (title, f"{x['name']}: {x['dtype']} {x['shape']}{', random' * bool(x.get('random'))}") for x in arrays
    ]


@contextmanager
def waiting(doing: str, *, shown: bool = True) -> Iterator[None]:
    """A spinner, which only a terminal gets."""
    if not (shown and sys.stderr.isatty()):
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(printable(doing)), refresh_per_second=4):
        yield


def latency(run: Callable[[], object], runs: int | None = None, seconds: float = 1.0) -> dict[str, Any]:
    """Of so many runs after one that warms up, or else of as many as fit in the time."""
    run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < runs if runs else len(times) < _LEAST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    times.sort()
    ranks = {f"p{rank}": times[-(-rank * len(times) // 100) - 1] for rank in (50, 90, 99)}
    return {"runs": len(times), "min": times[0], **ranks, "max": times[-1], "mean": statistics.fmean(times)}


def print_json(findings: dict[str, Any]) -> None:
    print(json.dumps({"format_version": FORMAT_VERSION, **findings}, indent=2, allow_nan=False))


def print_facts(facts: Sequence[tuple[str, str]]) -> None:
    width, last = max((len(title) for title, _ in facts), default=0), None
    for title, text in facts:
        print(f"{'' if title == last else title:<{width}}  {printable(text)}")
        last = title
