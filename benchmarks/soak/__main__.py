"""Mixed calls from several threads, with forks and distinct compiles, in rounds of new threads.

The exit status is 1 if an answer is wrong, a call or a child fails, or what the process holds keeps rising.
"""

import argparse
import faulthandler
import os
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import assay
from benchmarks.soak import work
from benchmarks.soak.holdings import LIMITS, Holdings, floors, holdings, problems

CACHE_KIB = 16 << 10  # small, so that entries are evicted for most of the run
CALLS_FOR_EACH_COMPILE, COMPILES_FOR_EACH_FORK = 10, 25
CHILD_SECONDS = 300  # a child that takes longer has hung
EXPECTED_WARNINGS = (".*as a host call", ".*reached the limit of", ".*use of fork")


class Soak:
    def __init__(self, compiles: int) -> None:
        self.compiles, self.restless = compiles, work.Restless()
        self.failures: list[str] = []
        self.done = Counter[str]()

    def compile(self, number: int) -> None:
        if number % 4 == 0:
            self.restless.compile(number)
        else:
            work.run_dropped(number)

    def call(self, number: int) -> None:
        if number % 200 == 199:  # an earlier program comes from the cache, unless it was evicted
            work.run_dropped(number // CALLS_FOR_EACH_COMPILE * 9 // 10)
        elif number % 9 == 8:
            self.restless.overfill(number)
        else:
            work.run_steady(number)

    def fork(self, number: int) -> None:
        """While the other threads compile and call. The child does both too."""
        if (child := os.fork()) == 0:
            try:
                faulthandler.dump_traceback_later(CHILD_SECONDS, exit=True)
                for each in range(len(work.STEADY)):
                    work.run_steady(number + each)
                work.run_dropped(self.compiles + number)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise ChildProcessError(f"the child ended with status {status}")

    def run_round(self, numbers: range, seconds: float) -> None:
        """Two threads compile, two call and one forks, each spreading its share over the time."""
        calls = range(numbers.start * CALLS_FOR_EACH_COMPILE, numbers.stop * CALLS_FOR_EACH_COMPILE)
        shares = [
            *((self.compile, numbers[half::2]) for half in (0, 1)),
            *((self.call, calls[half::2]) for half in (0, 1)),
            (self.fork, [n for n in numbers if n % COMPILES_FOR_EACH_FORK == 0]),
        ]
        with ThreadPoolExecutor(len(shares)) as threads:
            for job, own in shares:
                threads.submit(self.paced, job, list(own), seconds)
                self.done[job.__name__] += len(own)

    def paced(self, job: Callable[[int], None], numbers: list[int], seconds: float) -> None:
        start = time.monotonic()
        for position, number in enumerate(numbers):
            # Jobs of every kind fall due together, so that they meet.
            time.sleep(max(start + seconds * (position * 16 // len(numbers)) / 16 - time.monotonic(), 0))
            try:
                job(number)
            except Exception:
                self.failures.append(f"{job.__name__} {number} failed")
                traceback.print_exc()


def show(cells: Iterable[object]) -> None:
    print("".join(f"{cell:>15}" for cell in cells), flush=True)


def soak(minutes: float, compiles: int, rounds: int, cache: Path) -> list[str]:
    """Gives what went wrong."""
    run, samples, start = Soak(compiles), list[Holdings](), time.monotonic()
    show(("seconds", "compiles", *Holdings._fields))
    for round in range(rounds):
        end = start + 60 * minutes * (round + 1) / rounds
        numbers = range(compiles * round // rounds, compiles * (round + 1) // rounds)
        signal.alarm(int(60 * minutes / rounds) + len(numbers) + 2 * CHILD_SECONDS)
        run.run_round(numbers, end - time.monotonic())
        signal.alarm(0)
        time.sleep(max(end - time.monotonic(), 0.05))  # a thread outlives its join for a moment
        samples.append(holdings(cache, run.restless.let_go))
        show((f"{time.monotonic() - start:.0f}", assay.stats()["compiles"], *samples[-1]))
    counts = (f"{count:,} {job}s" for job, count in run.done.items())
    print(f"{', '.join(counts)}; {sum(os.times()[:4]):.0f} s of CPU time; {assay.stats()}")
    show(("least of", *(f"quarter {n}" for n in (1, 2, 3, 4)), "may rise by", "since quarter"))
    for name, limit in LIMITS.items():
        show((name, *floors(samples, name), limit.rise, limit.since))
    too_few = ["some programs were not compiled"] * (assay.stats()["compiles"] < compiles)
    return [*run.failures, *too_few, *problems(samples, CACHE_KIB)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="to spread the work over")
    parser.add_argument("--compiles", type=int, default=10_000, help="of distinct programs")
    parser.add_argument("--rounds", type=int, default=120, help="each ends with a line of measurements")
    options = parser.parse_args()
    if not 4 <= options.rounds <= options.compiles:
        parser.error("--rounds must be at least 4, and at most --compiles")
    faulthandler.register(signal.SIGALRM, chain=True)  # a round that hangs ends the run, with every stack
    warnings.simplefilter("error", assay.AssayWarning)
    for message in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(ASSAY_CACHE_DIR=cache, ASSAY_CACHE_SIZE=f"{CACHE_KIB}K")
        found = soak(options.minutes, options.compiles, options.rounds, Path(cache))
    print("\n".join(found) or "Every answer was NumPy's, and everything levelled off.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
