"""Lets Ctrl-C end a native loop, by running Python's signal handlers now and then."""

from __future__ import annotations

from assay.loops.builder import Builder
from assay.runtime import cpython
from assay.runtime.threads import now

_TURNS_BEFORE_FIRST_LOOK = 10  # a short program never reads the clock
_NANOSECONDS_BETWEEN_LOOKS = 1_000_000
_NANOSECONDS_BETWEEN_POLLS = 100_000_000  # a poll takes the GIL


class SignalWatch:
    """Make it before the loop. Slow turns each look at the clock, and quick ones every `most_turns`."""

    def __init__(self, b: Builder, most_turns: int) -> None:
        self._b, self._most_turns = b, most_turns
        self._left, self._turns = (b.variable(_TURNS_BEFORE_FIRST_LOOK) for _ in range(2))
        self._looked, self._polled = b.variable(0), b.variable(0)

    def count_turn(self, failure: int) -> None:
        """The function returns `failure` if a handler raises, and the exception stays set."""
        b = self._b
        self._left.set(self._left.get() - 1)
        with b.when(self._left.get().eq(0), rare=True):
            time = now(b)
            with b.when(self._polled.get().eq(0)):
                self._polled.set(time)
            # The first look counts from the clock's start, so the next turn is timed alone.
            fitting = self._turns.get() * _NANOSECONDS_BETWEEN_LOOKS // (time - self._looked.get() + 1)
            self._turns.set(b.minimum(fitting + 1, self._most_turns))
            self._left.set(self._turns.get())
            self._looked.set(time)
            with b.when(time - self._polled.get() > _NANOSECONDS_BETWEEN_POLLS):
                self._polled.set(time)
                held = b.call(cpython.ENSURE_GIL)
                status = b.call(cpython.CHECK_SIGNALS)
                b.call(cpython.UNDO_ENSURE_GIL, held)
                with b.when(status.ne(0)):
                    b.ret(failure)
