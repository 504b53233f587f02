"""The tuner's time as a test dictates it, so that no status or winner follows the machine's load."""

import itertools
from collections import defaultdict

STEP_SECONDS, USUAL_SECONDS, PATIENCE = 0.01, 0.001, 600


class TuningClock:
    """Candidates are compiled, checked and run for real. Only what the clocks say is replaced."""

    def __init__(self, monkeypatch):
        from assay.tuning import contest, worker

        self.measured = defaultdict(list)  # the real samples of each candidate
        self.hanging = set()  # the candidates whose check has the real time limit
        self._samples, self._now, real_ask = {}, 0.0, worker.Worker.ask

        def ask(own, patience, action, *arguments):
            name = arguments[0] if action in ("check", "sample") else None
            answer = real_ask(own, patience if name in self.hanging else PATIENCE, action, *arguments)
            self._now += STEP_SECONDS
            if isinstance(answer, float):
                self.measured[name].append(answer)
                answer = next(self._samples[name]) if name in self._samples else USUAL_SECONDS
                self._now += min(answer, patience)
                if answer > patience:
                    own.stop()
                    raise worker.Hung("no answer came")
            return answer

        monkeypatch.setattr(worker.Worker, "ask", ask)
        monkeypatch.setattr(contest, "time", self)

    def monotonic(self):
        return self._now

    def set(self, name, *seconds):
        """The samples of a candidate, which repeat."""
        self._samples[name] = itertools.cycle(seconds)
