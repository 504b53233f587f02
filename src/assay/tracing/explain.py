"""`explain`: trace and compile a call without making it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import MethodType
from typing import Any

from assay import config
from assay.errors import error
from assay.report import Report, report_compiled
from assay.report.report import ShownPlan
from assay.tracing.attempt import Attempt
from assay.tracing.history import History
from assay.tracing.jitted import Jitted, Options, name_of


class Planned:
    """A function that is split over devices. Its report has the kernels of the whole, and the plan."""

    _function: Callable[..., Any]
    _options: Options
    _plan: ShownPlan | None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """How `jit` would run `fn(*args, **kwargs)` as a first call: its kernels, host calls or fallback.

    The kernels are checked, but the call is not made: it has no side effects, and its arguments stay as they
    are.
    """
    if not callable(fn):
        raise error(TypeError, f"explain: expected a function, not {type(fn).__name__}")
    if isinstance(fn, MethodType) and isinstance(fn.__func__, Jitted | Planned):
        args, fn = (fn.__self__, *args), fn.__func__
    options, verdicts, plan = Options(), [], None
    if isinstance(fn, Jitted):
        verdicts = [check.verdict for check in fn._program_checks]
        options, fn = replace(fn._options, strict=False), fn.__wrapped__
    elif isinstance(fn, Planned):
        options, plan, fn = replace(fn._options, strict=False), fn._plan, fn._function
    if config.disabled():
        return Report(name_of(fn), fallback="ASSAY_DISABLE is set")
    attempt = Attempt(fn, options, History(), args, kwargs)
    if attempt.compiled is not None:
        if not verdicts and attempt.compiled.earlier_verdict:
            verdicts = [attempt.compiled.earlier_verdict]
        report = report_compiled(
            name_of(fn),
            attempt.compiled.build,
            verdicts,
            lambda call: attempt.variant_calling(call)(*args, **kwargs),
        )
        return replace(report, _plan=plan)
    failure = attempt.failure
    if failure is not None and failure.raised is not None and failure.deliberate:
        raise failure.raised
    return Report(name_of(fn), fallback=str(failure))
