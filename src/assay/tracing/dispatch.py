"""Chooses how each call runs: in a variant that fits, in a new one, or as plain Python."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from assay import config
from assay.compile import Compiled
from assay.counters import count
from assay.errors import AssayError, Location, error, warn
from assay.locks import ProcessLock
from assay.runtime.forwarding import FORWARD
from assay.runtime.shared import runtime
from assay.tracing.arrays import current_trace
from assay.tracing.attempt import Attempt, Failure
from assay.tracing.guards import MISS, on_miss
from assay.tracing.history import History
from assay.tracing.host_cost import TOLERATED
from assay.tracing.jitted import Jitted, Options, definition_of, name_of
from assay.tracing.limits import VARIANT_LIMIT

Site: TypeAlias = tuple[str, Location | None]  # of a warning, which is given once

# After so many plain calls in a row, only one in so many is tested against the variants. A prime, so that
# calls of a few kinds that take turns are all tested.
PLAIN_STREAK = 61
LONG_PLAIN_STREAK = 499  # likewise: a test that has left the caches can cost as much as ten small calls


def make_jitted(function: Callable[..., Any], options: Options) -> Jitted:
    jitted = Jitted(function, options)
    jitted._plain = function
    jitted.__call__ = jitted._positional = Dispatcher(jitted, function, options).call
    return jitted


class _Variant(NamedTuple):
    run: Callable[..., Any]  # returns MISS if the call doesn't fit
    front: Callable[..., Any]  # the same code, but hands a call that doesn't fit back to the dispatcher
    keywords: bool  # whether these two can be given any


def _settle(variant: _Variant, checks: list[Any], number: int, native: object) -> None:
    """Once a program is checked, its variant calls the native code directly and only the verdict is kept."""
    checked = checks[number]
    for function in (variant.run, variant.front):
        scope = function.__globals__
        scope.update({name: native for name, value in scope.items() if value is checked})
    checks[number] = SimpleNamespace(verdict=checked.verdict)


class Dispatcher:
    """The variants of one function. It sees only the calls that the latest variant turned down."""

    def __init__(self, jitted: Jitted, function: Callable[..., Any], options: Options) -> None:
        self._jitted = jitted
        self._function = function
        self._run_plain = function
        if options.device != "cpu":
            from assay.tracing.on_device import run_plain

            self._run_plain = functools.partial(run_plain, function, options.device)
        self._options = options
        self._name = name_of(function)
        self._history = History()
        # Replaced and never changed, so that calls read them without the lock. Newest first.
        self._compiled: tuple[_Variant, ...] = ()
        self._fallbacks: tuple[Callable[..., Any], ...] = ()
        self._streak = 0  # plain calls since the last compiled one
        self._lost = 0  # the time by which, by estimate, compiled calls have been slower than plain ones
        self._warned: set[Site] = set()
        self._lock = ProcessLock()
        self.call = self._call  # bound once, since what has been in a slot of `jitted` must stay alive

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._missed(None, args, kwargs)

    def _missed(self, tried: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A new variant misses the call that made it only if another thread changes what it reads.
        for _ in range(3):
            while True:
                compiled, fallbacks, streak = self._compiled, self._fallbacks, self._streak
                for variant in compiled:
                    if variant.run is tried or (kwargs and not variant.keywords):
                        continue
                    if (result := variant.run(*args, **kwargs)) is not MISS:
                        if self._streak <= streak:  # or else the variant chose plain Python
                            self._streak = 0
                            self._route(variant.front if variant.keywords else self.call, variant.front)
                        return result
                for fallback in fallbacks:
                    if (result := fallback(*args, **kwargs)) is not MISS:
                        return result
                # Under `grad`, a function that runs on real objects may pass on traced arrays.
                if current_trace() is not None:
                    return self._function(*args, **kwargs)
                if config.disabled():
                    return self._run_plain(*args, **kwargs)
                if len(compiled) + len(fallbacks) >= VARIANT_LIMIT:
                    reason = f"it has reached the limit of {VARIANT_LIMIT} variants"
                    return self._give_up(reason, args, kwargs)
                with self._lock():
                    # If another thread added a variant meanwhile, that may well fit.
                    if compiled is self._compiled and fallbacks is self._fallbacks:
                        attempt = self._add_variant(args, kwargs)
                        break
            if attempt.failure is not None:
                return self._fall_back(attempt, attempt.failure, args, kwargs)
        return self._give_up("what it reads changes faster than it can be compiled", args, kwargs)

    def _route(self, any_call: Callable[..., Any], positional: Callable[..., Any]) -> None:
        jitted = self._jitted
        jitted.__call__, jitted._positional, jitted._plain_calls_left = any_call, positional, 0

    def _forward_natively(self) -> None:
        with contextlib.suppress(Exception):  # plain Python must work where no native code does
            self._jitted._native_forward = runtime().addresses[FORWARD.name]

    def _add_variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
        attempt = Attempt(self._function, self._options, self._history, args, kwargs)
        if attempt.compiled is not None:
            announce_host_calls(self._name, attempt.compiled, self._options.strict, self._warned)
            self._history = attempt.history
            run = attempt.compiled_variant(self._has_lost, self._plain, bool(kwargs))
            variant = _Variant(run, on_miss(run, functools.partial(self._missed, run)), bool(kwargs))
            checks = self._jitted._program_checks
            if checked := attempt.compiled.checked:
                checked.settled = functools.partial(_settle, variant, checks, len(checks))
                checks.append(checked)
            elif attempt.compiled.verdict:
                checks.append(SimpleNamespace(verdict=attempt.compiled.verdict))
            self._compiled = (variant, *self._compiled)
            self._forward_natively()
        elif attempt.failure is not None and attempt.failure.raised is None:
            self._add_fallback(attempt, attempt.failure)
        return attempt

    def _add_fallback(self, attempt: Attempt, failure: Failure) -> None:
        # A line that fails twice will fail for other values and sizes too, as `self.count += 1` does.
        loose = failure.any_value or failure.site in self._warned
        self._announce_fallback(failure)
        self._history = attempt.history
        self._fallbacks = (attempt.fallback_variant(self._plain, loose), *self._fallbacks)

    def _has_lost(self, failure: Failure, time: int) -> bool:
        """Notes what a compiled call would lose, and tells whether that is now too much."""
        self._lost += time
        if self._lost > TOLERATED:
            self._announce_fallback(failure)
        return self._lost > TOLERATED

    def _plain(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        count("fallbacks")
        self._streak = streak = self._streak + 1
        # No variant stays in front, so that the compiled call which ends the streak is seen.
        self._route(self.call, self.call)
        if streak == PLAIN_STREAK:
            self._forward_natively()
        if streak >= PLAIN_STREAK and self._options.device == "cpu":
            # Plain Python is always right, and guards can cost more than a call.
            untested = (PLAIN_STREAK if streak < LONG_PLAIN_STREAK else LONG_PLAIN_STREAK) - 1
            self._jitted._plain_calls_left = untested
            self._streak += untested
        return self._run_plain(*args, **kwargs)

    def _give_up(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        advice = "Keep the types of its arguments, and the values that steer it, steady"
        self._announce_fallback(Failure(reason, definition_of(self._function), advice))
        return self._plain(args, kwargs)

    def _fall_back(
        self, attempt: Attempt, failure: Failure, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        traced_error = failure.raised
        if traced_error is None:
            return self._plain(args, kwargs)
        # Only plain Python can tell the user's mistake from an exception that tracing caused, and only it
        # leaves the arguments as they should be at the line that raises.
        if self._options.strict and not failure.deliberate:
            raise self._strict_error(failure) from traced_error
        try:
            result = self._run_plain(*args, **kwargs)
        except Exception as real:
            if isinstance(traced_error, AssayError) and isinstance(traced_error, type(real)):
                raise traced_error.with_traceback(real.__traceback__) from None  # it names the line
            raise
        with self._lock():
            self._add_fallback(attempt, failure)
        count("fallbacks")
        return result

    def _announce_fallback(self, failure: Failure) -> None:
        if self._options.strict:
            raise self._strict_error(failure) from failure.cause
        _warn_once(f"{self._name} runs as plain Python: {failure}", failure.site, self._warned)

    def _strict_error(self, failure: Failure) -> Exception:
        message = f"{self._name} can't be compiled, and strict=True forbids plain Python: {failure}"
        # It may be the user's own mistake, such as a missing key, so it keeps its built-in kind.
        for kind in type(failure.raised).__mro__:
            if (
                kind.__module__ == "builtins"
                and issubclass(kind, Exception)
                and "Unicode" not in kind.__name__
            ):
                return error(kind, message)
        return error(RuntimeError, message)


def announce_host_calls(name: str, compiled: Compiled, strict: bool, warned: set[Site]) -> None:
    for call in compiled.build.host_calls:
        message = f"{name} runs {call.name} as a host call, outside compiled code: {call.reason}"
        if strict:
            raise error(RuntimeError, f"{message}; strict=True forbids that", call.location)
        where = f" (at {call.location})" if call.location else ""
        advice = "If it is slow, call it outside the jitted function and pass its result in"
        # Every op on complex numbers is a host call, and one warning says it for all.
        site = ("complex", None) if "complex" in call.reason else (message, call.location)
        _warn_once(f"{message}{where}. {advice}", site, warned)


def _warn_once(message: str, site: Site, warned: set[Site]) -> None:
    if site not in warned:
        warned.add(site)
        warn(message, site[1])
