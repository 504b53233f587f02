"""Times twenty everyday programs with and without `jit`: `python -m benchmarks.newcomer [PROGRAM...]`."""

import argparse
import os
import platform
import statistics
import sys
import time
from collections import Counter
from importlib.metadata import version

from . import PROGRAMS
from .trial import try_out

EARLY_RUNS = 2  # in which functions are compiled, or given up on


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--warnings", action="store_true", help="print each warning")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with one thread")
    parser.add_argument("--runs", type=int, default=15, help="how many runs are timed, of each kind")
    options = parser.parse_args()
    if unknown := [name for name in options.programs if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]!r}")
    os.environ["ASSAY_CACHE_SIZE"] = "0"  # so that first runs compile
    if options.cpu_time:
        os.environ["ASSAY_NUM_THREADS"] = "1"
    print(f"Python {platform.python_version()}, NumPy {version('numpy')}, llvmlite {version('llvmlite')}\n")
    print(
        "| program | right | functions | warnings | compiles | first run, ms | NumPy, ms | jit, ms | ratio |"
    )
    print("|---|---|---|--:|--:|--:|--:|--:|--:|")
    ratios, notes, wrong = {}, [], 0
    for name in options.programs or PROGRAMS:
        clock = time.process_time if options.cpu_time else time.perf_counter
        trial = try_out(PROGRAMS[name], EARLY_RUNS + options.runs, clock)
        plain, jitted = trial.plain[EARLY_RUNS:], trial.jitted[EARLY_RUNS:]
        ratios[name] = statistics.median(a / b for a, b in zip(plain, jitted, strict=True))
        ways = ", ".join(f"{n} {way}" for way, n in Counter(map(trial.way, trial.functions)).items())
        times = [f"{statistics.median(seconds) * 1e3:.2f}" for seconds in (plain, jitted)]
        cells = [name, "NO" if trial.difference else "yes", ways, len(trial.warnings), trial.compiles]
        cells += [f"{trial.jitted[0] * 1e3:.0f}", *times, f"{ratios[name]:.2f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        wrong += trial.difference is not None
        notes += [f"{name} is WRONG: {trial.difference}"] if trial.difference else []
        notes += trial.warnings if options.warnings else []
    least, mean = min(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
    print(f"\nTimes as fast with jit: geometric mean {mean:.2f}; the least is {least}, {ratios[least]:.2f}")
    print(*notes, sep="\n")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
