"""Which candidates of a kernel may run, in which order, and what has become of each of the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from assay.cache import store
from assay.cache.notes import ADDED_FAULTS, GENERATED_FAULTS, Notes
from assay.check.summaries import CandidateSummary
from assay.llvm.machine import host, llvm_version
from assay.schedules import Config
from assay.tuning import timing
from assay.tuning.added import Added
from assay.tuning.check_added import check_added
from assay.tuning.contest import OUT_OF_BUDGET, Contest
from assay.tuning.handover import Handover, bare_op
from assay.tuning.memory import typical_sizes
from assay.tuning.problem import Problem
from assay.tuning.progress import progress
from assay.tuning.records import REMEMBERED, Faults, Limits, Record, Subject
from assay.tuning.terms import Terms
from assay.tuning.verdict import over_limit
from assay.tuning.worker import Broken, the_worker


class Selection:
    """`order` has the configs to try, unless a user's function has won and `handover` calls it."""

    def __init__(
        self, problem: Problem, configs: Sequence[Config], terms: Terms | None, notes: Notes
    ) -> None:
        self._problem, self._notes, self._terms = problem, notes, terms or Terms()
        self._faults = {False: Faults(notes, GENERATED_FAULTS), True: Faults(notes, ADDED_FAULTS)}
        self._all: dict[str, Config | Added] = {str(config): config for config in configs}
        for added in self._terms.added:
            if added.op == problem.op:
                self._all[added.name + " (added)" * (added.name in self._all)] = added
        self.summaries = {name: found for name in self._all if (found := self._exclusion(name))}
        self._open = {name: entrant for name, entrant in self._all.items() if name not in self.summaries}
        self.order = [entrant for entrant in self._open.values() if not isinstance(entrant, Added)]
        self.handover: tuple[str, Handover] | None = None  # with the candidate's name
        self.tuning: str | None = None  # "measured" or "stored"
        self.obstacle: str | None = None  # why it could not be tuned

    def tune(self, title: str) -> None:
        """Takes the stored result, or else holds a contest. `title` is for the progress bar."""
        limits = self._terms.limits
        if limits is None or not self._open:
            return
        subject = self._subject()
        key, self.tuning = subject.key(self._problem.title), "stored"
        if (record := self._usable(self._notes.read(key), limits)) is None:
            with store().building(key):  # another process may be tuning it now
                if (record := self._usable(self._notes.read(key, afresh=True), limits)) is None:
                    try:
                        record = self._measure(subject, limits, title)
                    except Broken as cause:
                        return self._give_up(str(cause))
                    self._notes.write(key, record.to_bytes())
        self._adopt(record, limits)

    def _exclusion(self, name: str) -> CandidateSummary | None:
        entrant, op = self._all[name], self._problem.op
        algorithm = entrant.name if isinstance(entrant, Added) else entrant.algorithm
        if rule := next((rule for rule in self._terms.denied if rule.denies(op, algorithm, name)), None):
            return CandidateSummary(name, "denylisted", f"{rule.reason} ({rule.location})")
        if fault := self._faults[isinstance(entrant, Added)].get(self._fault_name(name)):
            return CandidateSummary(name, fault[0], f"remembered, and not run again: {fault[1]}")
        if isinstance(entrant, Added) and self._problem.device:
            return CandidateSummary(
                name, "disqualified", "it takes NumPy arrays, and this kernel's are on a GPU"
            )
        if isinstance(entrant, Added) and bare_op(self._problem.distinct.kernel) is None:
            return CandidateSummary(
                name, "disqualified", "the operands of this kernel are not strided arrays"
            )
        return None

    def _fault_name(self, name: str) -> str:
        """Generated code is another for each problem. A user's function is the same for all."""
        entrant = self._all[name]
        if isinstance(entrant, Added):
            return f"{host().cpu} {entrant.key_text}"
        problem = self._problem
        return f"{problem.processor} {problem.machine.target.name} {llvm_version()} {problem.digest} {name}"

    def note(self, summary: CandidateSummary) -> None:
        """Takes what has become of a candidate, and remembers it if that was a fault."""
        self.summaries[summary.name] = summary
        if summary.status in REMEMBERED and self.tuning:
            faults = self._faults[isinstance(self._all[summary.name], Added)]
            message = f"in {self._problem.title}, {summary.message}"
            faults.add(self._fault_name(summary.name), summary.status, message)

    @property
    def names(self) -> list[str]:
        return list(self._all)

    def _subject(self) -> Subject:
        problem, machine = self._problem, self._problem.machine
        added = sorted(f"{e.digest} {name}" for name, e in self._all.items() if isinstance(e, Added))
        place = problem.processor, machine.target.name, machine.threads, llvm_version()
        return Subject(problem.op, problem.text, *place, tuple(added))

    def _usable(self, data: bytes | None, limits: Limits) -> Record | None:
        """A result stands until its choice is gone, or a candidate has a chance that it did not have."""
        record = Record.from_bytes(data)
        if record is None or (record.chosen is not None and record.chosen not in self._all):
            return None
        stored = {candidate.name: candidate for candidate in record.candidates}
        has_room = limits.budget > record.limits.budget or record.chosen not in self._open

        def has_new_chance(name: str) -> bool:
            if (old := stored.get(name)) is None:
                return True
            if old.status == "timed_out":
                if old.message.startswith(OUT_OF_BUDGET):
                    return has_room
                # One stall of the machine must not leave a kernel to NumPy for good.
                is_needed = record.chosen is None and not isinstance(self._all[name], Added)
                return is_needed or limits.timeout != record.limits.timeout
            return old.status == "scratch_limit" and (old.scratch_bytes or 0) <= limits.scratch_bytes

        return None if any(map(has_new_chance, self._open)) else record

    def _measure(self, subject: Subject, limits: Limits, title: str) -> Record:
        # If the budget runs out, it should have gone to the default, the user's, and one of each algorithm.
        firsts = {config.algorithm: str(config) for config in reversed(self.order)}
        early = [*map(str, self.order[:1]), *(n for n, e in self._open.items() if isinstance(e, Added))]
        names = dict.fromkeys([*early, *(n for n in self._open if n in firsts.values()), *self._open])
        with the_worker() as worker, progress(title) as advance:
            contest = Contest(worker, self._problem, {name: self._open[name] for name in names}, limits)
            summaries, noise = contest.run(advance)
        self.tuning = "measured"
        for summary in summaries:
            self.note(summary)
        ranking = self._ranking(noise)
        return Record(
            subject, self._problem.title, limits, next(iter(ranking), None), tuple(summaries), noise
        )

    def _ranking(self, noise: dict[str, float]) -> list[str]:
        """The candidates that are right, the winner first."""
        right = [n for n in self._open if self.summaries[n].status in ("ok", "invalid_timing")]
        times = {n: timing.Time(s, noise.get(n, 0.0)) for n in right if (s := self.summaries[n].seconds)}
        if not right:
            return []
        # If the default has no time, nothing can be shown to beat it.
        first = timing.winner(times, right[0]) if right[0] in times else right[0]
        return list(dict.fromkeys([first, *sorted(times, key=times.__getitem__)]))

    def _adopt(self, record: Record, limits: Limits) -> None:
        for old in (candidate for candidate in record.candidates if candidate.name in self._open):
            if old.status in ("ok", "invalid_timing") and (old.scratch_bytes or 0) > limits.scratch_bytes:
                message = over_limit(old.scratch_bytes or 0, limits.scratch_bytes)
                old = replace(old, status="scratch_limit", message=message)
            self.summaries[old.name] = old
        ranking = self._ranking(record.noise)
        ranking.sort(key=lambda name: name != record.chosen)
        self.order = []
        for name in ranking:
            entrant = self._open[name]
            if not isinstance(entrant, Added):
                self.order.append(entrant)
            elif not self.order and self._hand_over(name, entrant):
                return

    def _hand_over(self, name: str, added: Added) -> bool:
        """What the worker passed was a copy, and perhaps on another day, so the function is checked here."""
        distinct = self._problem.distinct
        op, typical = bare_op(distinct.kernel), typical_sizes(distinct.kernel, self._problem.machine.hints)
        assert op is not None and typical is not None
        handover = Handover(distinct, op, added.function)
        verdict = check_added(handover, typical[0], thorough=False)
        if verdict.status == "ok":
            self.handover = name, handover
        else:
            self.note(replace(self.summaries[name], status=verdict.status, message=verdict.message))
        return verdict.status == "ok"

    def _give_up(self, obstacle: str) -> None:
        self.tuning, self.obstacle = None, obstacle
        for name in self._open:
            self.summaries[name] = CandidateSummary(
                name, "launch_error", f"it could not be tried: {obstacle}"
            )
