"""The candidates of one problem, checked and then timed against each other in the worker process."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from assay.check.summaries import CandidateSummary
from assay.schedules import Config
from assay.tuning import timing
from assay.tuning.added import Added
from assay.tuning.memory import typical_sizes
from assay.tuning.problem import Problem
from assay.tuning.records import Limits
from assay.tuning.sending import pickle_candidate, pickle_problem
from assay.tuning.verdict import Verdict
from assay.tuning.worker import Broken, Died, Hung, Worker

OUT_OF_BUDGET = "the time budget"  # how the message begins for a candidate that it had no room for
_START_SECONDS = 120.0  # to start the worker and make the data, which no candidate is blamed for
_LEAST_TIMEOUT, _SECONDS_FOR_EACH_STEP = 10.0, 2e-9
_SIMULATED_STEPS = 200  # for each of the kernel's
_CHECKING_SHARE = 0.7  # of the budget; timing has the rest
# A generated challenger that is far slower than the best gets only so much of the budget for one call.
_SLOW_SHARE, _FAR_SLOWER, _LONG_CALL = 1 / 6, 5.0, 0.1
# After these the worker's memory, its clock or its GPU can't be trusted.
_TAINTING = ("redzone_modified", "invalid_timing", "crashed")
_DOING = {"compile": "compiled", "check": "checked", "sample": "timed"}


class Contest:
    """`run` raises `Broken` if nothing can be tuned, which is no candidate's fault."""

    def __init__(
        self, worker: Worker, problem: Problem, entrants: Mapping[str, Config | Added], limits: Limits
    ) -> None:
        """The entrants are tried in order."""
        self._worker, self._problem, self._entrants, self._limits = worker, problem, entrants, limits
        work = problem.work * (_SIMULATED_STEPS if str(problem.device).startswith("gpu-sim") else 1)
        self._timeout = limits.timeout or _LEAST_TIMEOUT + _SECONDS_FOR_EACH_STEP * work
        self._pickles: dict[str, bytes] = {}
        self._compiled: set[str] | None = None  # in the present worker; None if that lacks the problem
        self._verdicts: dict[str, Verdict] = {}
        self._samples: dict[str, list[float]] = {}
        self._spent = 0.0

    def run(self, advance: Callable[[float], None]) -> tuple[list[CandidateSummary], dict[str, float]]:
        """A summary of each entrant, and the noise of each time. `advance` hears what share is done."""
        typical = typical_sizes(self._problem.distinct.kernel, self._problem.machine.hints)
        if typical is None:
            raise Broken("its sizes are not known until it runs")
        self._opening = pickle_problem(self._problem, typical[0], self._limits.scratch_bytes)
        for number, name in enumerate(self._entrants):
            self._admit(name)
            advance(_CHECKING_SHARE * (number + 1) / len(self._entrants))
        self._time(advance)
        was_busy = self._judge_scatter()
        if self._worker.is_running:
            with suppress(Broken):
                self._worker.ask(_START_SECONDS, "close")
        times = {name: timing.summarise(samples) for name, samples in self._samples.items()}
        summaries = []
        for name, (status, message, scratch) in self._verdicts.items():
            if name in times:
                count = len(self._samples[name])
                message += f"; {count} rounds, noise {times[name].noise:.1%}" if count > 1 else "; timed once"
                message += ", on a busy machine" * was_busy
                message += ", at smaller sizes to bound the memory" * typical[1]
            seconds = times[name].seconds if name in times else None
            summaries.append(CandidateSummary(name, status, " ".join(message.split()), seconds, scratch))
        return summaries, {name: own.noise for name, own in times.items()}

    def _admit(self, name: str) -> None:
        """Until one candidate has passed, the budget turns none away."""
        entrant = self._entrants[name]
        if self._has_fallback(name) and self._spent >= _CHECKING_SHARE * self._limits.budget:
            self._verdicts[name] = self._no_room("try it")
            return
        try:
            parts = (entrant.function, entrant.modules) if isinstance(entrant, Added) else (entrant,)
            self._pickles[name] = pickle_candidate(*parts)
        except Exception as cause:
            advice = "make that object inside the function, or in a module that the function imports"
            message = (
                f"it can't be pickled for the worker process ({type(cause).__name__}: {cause}); {advice}"
            )
            self._verdicts[name] = Verdict("launch_error", message)
            return
        self._verdicts[name] = self._ask(name, "check")
        if self._verdicts[name].status == "ok":
            self._samples[name] = []
            self._sample(name)

    def _has_fallback(self, name: str) -> bool:
        """Whether a generated candidate has been timed before this one."""
        earlier = itertools.takewhile(lambda other: other != name, self._samples)
        return any(self._samples[other] and not isinstance(self._entrants[other], Added) for other in earlier)

    def _no_room(self, task: str) -> Verdict:
        budget = f"{OUT_OF_BUDGET} of {self._limits.budget:g} s (ASSAY_TUNE_BUDGET)"
        return Verdict("timed_out", f"{budget} left no room to {task}")

    def _time(self, advance: Callable[[float], None]) -> None:
        """In rounds, so that a slow spell of the machine meets every candidate."""
        default = next((n for n in self._samples if not isinstance(self._entrants[n], Added)), None)
        slow = max(_FAR_SLOWER * self._best(), _LONG_CALL)
        beaten = {name for name, samples in self._samples.items() if samples[0] > slow and name != default}
        if self._spent < self._limits.budget:  # each had its first sample on its own, in cold memory
            self._samples |= {name: [] for name in self._samples if name not in beaten}
        for round in range(timing.MOST_ROUNDS):
            is_early = round < timing.LEAST_ROUNDS
            names = list(self._samples) if is_early else timing.contenders(self._samples, default)
            names = [name for name in names if name not in beaten]
            is_complete = all(self._samples.values())
            if not names or (is_complete and self._spent >= self._limits.budget):
                break
            turn = round % len(names)  # so that none always comes first
            for name in names[turn:] + names[:turn]:
                self._sample(name)
            advance(_CHECKING_SHARE + (1 - _CHECKING_SHARE) * (round + 1) / timing.MOST_ROUNDS)

    def _judge_scatter(self) -> bool:
        """Whether the machine was busy. Generated code always does the same work, so it tells."""
        scattered = {name: own for name, own in self._samples.items() if not timing.is_settled(own)}
        if not all(isinstance(self._entrants[name], Added) for name in scattered):
            return True
        for name, samples in scattered.items():
            spread = f"from {min(samples):.3g} to {max(samples):.3g} s"
            self._fail(name, Verdict("invalid_timing", f"its {len(samples)} times never settled: {spread}"))
        return False

    def _best(self) -> float:
        return min((min(samples) for samples in self._samples.values() if samples), default=math.inf)

    def _sample(self, name: str) -> None:
        answer = self._ask(name, "sample")
        if isinstance(answer, Verdict):
            self._fail(name, answer)
        else:
            self._samples[name].append(answer)

    def _fail(self, name: str, verdict: Verdict) -> None:
        self._verdicts[name] = verdict._replace(scratch_bytes=self._verdicts[name].scratch_bytes)
        del self._samples[name]

    def _ask(self, name: str, action: str) -> Any:
        answer = self._ask_once(name, action)
        is_own = not isinstance(self._entrants[name], Added)
        has_failed = isinstance(answer, Verdict) and answer.status not in ("ok", "scratch_limit", "timed_out")
        if has_failed and is_own and self._worker.has_run_users_code:  # which may be what did the harm
            self._worker.stop()
            answer = self._ask_once(name, action)
        if isinstance(answer, Verdict) and answer.status in _TAINTING:
            self._worker.stop()
        return answer

    def _ask_once(self, name: str, action: str) -> Any:
        worker, is_added = self._worker, isinstance(self._entrants[name], Added)
        if self._compiled is None or not worker.is_running:
            worker.start(self._problem.machine.threads, _START_SECONDS)
            worker.ask(_START_SECONDS, "open", self._opening)
            self._compiled = set()
        worker.has_run_users_code |= is_added
        start, step, patience = time.monotonic(), "compile", self._timeout
        try:
            if name not in self._compiled:
                verdict = worker.ask(self._timeout, step, name, self._pickles[name], is_added)
                if verdict.status != "ok":
                    return verdict
                self._compiled.add(name)
            step = action
            if step == "sample" and not is_added and not self._samples[name] and self._has_fallback(name):
                share = max(_SLOW_SHARE * self._limits.budget, _FAR_SLOWER * self._best(), 1.0)
                patience = min(patience, share)
            return worker.ask(patience, step, name)
        except Died as death:
            return Verdict("crashed", f"as it was {_DOING[step]}, {death}")
        except Hung:
            if patience < self._timeout:
                return self._no_room(f"time it: one call took over {patience:.3g} s")
            limit = f"{self._timeout:.3g} s (ASSAY_TUNE_TIMEOUT)"
            return Verdict("timed_out", f"as it was {_DOING[step]}, it was stopped after {limit}")
        except Broken as cause:
            return Verdict("launch_error", f"as it was {_DOING[step]}, it raised {cause}")
        finally:
            self._spent += time.monotonic() - start
