"""One attempt to trace and compile a call, and the variant that comes of it."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from assay import config
from assay.compile import Compiled, compile_graph
from assay.counters import count
from assay.errors import AssayError, InternalError, Location, error, is_meant
from assay.ir.size import product
from assay.ops import DefineSize
from assay.records import dataclass
from assay.tracing.arrays import Overlap, Trace, Untraceable, user_location
from assay.tracing.arrays.state import is_misuse, on_device
from assay.tracing.functions import is_copy
from assay.tracing.guards import LEAVE, Source
from assay.tracing.history import History
from assay.tracing.host_cost import TOLERATED, Loss, loss_of
from assay.tracing.jitted import Options, definition_of, name_of
from assay.tracing.limits import VALUE_LIMIT, BoundedTrace
from assay.tracing.reader import Reader
from assay.tracing.results import Results


@dataclass(frozen=True)
class Failure:
    """Why a call has no compiled form."""

    reason: str
    location: Location | None
    advice: str = "To compile the rest, move that step out and jit the array work on either side of it"
    raised: Exception | None = None  # by the traced function: perhaps the user's mistake, perhaps not
    deliberate: bool = False  # it came from the user's `raise`, or from a check that NumPy makes too
    cause: Exception | None = None  # a fault in the compiler
    any_value: bool = False  # other values and sizes will fare no better
    bases: frozenset[int] = frozenset()  # ids of arrays whose views overlap

    @property
    def site(self) -> tuple[str, Location | None]:
        """The same for failures that differ only in the names that they quote."""
        return re.sub("`.*?`", "", self.reason), self.location

    def __str__(self) -> str:
        where = f" (at {self.location})" if self.location else ""
        return f"{self.reason}{where}. {self.advice}"


class Attempt:
    """Ends with either `compiled` or `failure`. It has no effect that the user's program could see."""

    trace_class: type[Trace] = BoundedTrace

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        history: History,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.history = history.copy()  # a call that is a mistake should leave no mark
        self.compiled: Compiled | None = None
        self._loss: Loss | None = None
        self._name, self._options, static = name_of(function), options, options.static
        self._definition = definition_of(function)
        names = [*_positional_names(function, len(args)), *kwargs]
        for name, value in zip(names, (*args, *kwargs.values()), strict=True):
            if name in static:
                _require_hashable(name, value)
        count("traces")
        self._reader = Reader(self.trace_class(), self.history, device=options.device)
        failure = self._trace(function, static, names, args, kwargs)
        if failure and failure.bases:
            self._reader.forget()
            self._reader = Reader(self.trace_class(), self.history, failure.bases, options.device)
            failure = self._trace(function, static, names, args, kwargs)
        failure = failure or self._count_values() or self._weigh_host_calls() or self._compile()
        self._reader.forget()
        # Where no line of the function is to blame, its `def` is named in place of the caller's line.
        if failure and failure.location is None:
            failure = replace(failure, location=self._definition or user_location())
        self.failure = failure

    def compiled_variant(
        self, has_lost: Callable[[Failure, int], bool], plain: Callable[..., Any], keywords: bool
    ) -> Callable[..., Any]:
        """A call that is slower compiled tells `has_lost` why and by how much, and may then be `plain`."""
        assert self.compiled is not None
        if self._loss is None or (isinstance(self._loss.time, int) and self._loss.time <= 0):
            return self.variant_calling(self.compiled.call, keywords=keywords)
        recipe, guards, source = self._recipe, self._reader.guards, self._reader.trace.sizes.source
        # The compiled call has yet to test the shapes, and the estimate says nothing of others.
        fits = [
            f"{argument}.size == {source(product(value.shape))}"
            for argument, value in zip(recipe.arguments, recipe.graph.inputs, strict=True)
            if value.shape
        ]
        tell = guards.constant(functools.partial(has_lost, self._not_worth_it(self._loss)))
        lines = [
            f"try: loss = {source(self._loss.time)} if {' and '.join(fits) or True} else 0",
            f"except Exception: {LEAVE}",
            f"if loss > 0 and {tell}(loss): return {guards.constant(plain)}({guards.positional}, kwargs)",
        ]
        return self.variant_calling(self.compiled.call, lines, keywords)

    def variant_calling(
        self, native: Callable[..., Any], before_call: Sequence[str] = (), keywords: bool = True
    ) -> Callable[..., Any]:
        reader = self._reader
        call = reader.guards.constant(native)
        lines, leaves = self._recipe.source(reader.input_names(), call, LEAVE, before_call)
        named = reader.guards.constant(functools.partial(_out_of_memory, self._name, self._definition))
        # A `try` costs nothing until something is raised.
        handler = f"except MemoryError as cause: raise {named}(cause) from None"
        lines = ["try:", *(f"    {line}" for line in lines), handler]
        lines += ["finally:", *(f"    {line}" for line in reader.endings)] if reader.endings else []
        body = [*reader.preparations, *lines, *self._results.source(leaves)]
        return reader.guards.function("compiled", body, self._recipe.namespace, self._name, keywords)

    def fallback_variant(self, plain: Callable[..., Any], loose: bool) -> Callable[..., Any]:
        guards = self._reader.guards
        body = [f"return plain({guards.positional}, kwargs)"]
        return guards.function("loose" if loose else "fallback", body, {"plain": plain}, self._name)

    def _trace(
        self,
        function: Callable[..., Any],
        static: tuple[str, ...],
        names: list[str],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Failure | None:
        reader = self._reader
        variables = reader.guards.arguments(len(args), [*kwargs])
        try:
            with on_device(self._options.device), reader.trace:
                values = [
                    reader.stand_in(value, Source(variable, name, name in static))
                    for value, variable, name in zip((*args, *kwargs.values()), variables, names, strict=True)
                ]
                copy = reader.fixed(function, self._name)
                result = copy(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
                self._results = Results(reader, self._returned(names, values, result))
                reader.finish()
                self._recipe = reader.trace.finish(self._results.leaves)
        except Untraceable as refusal:
            if not refusal.lasting:
                reader.require_same_overlaps()
            outside = _origin(refusal)[0] is None and refusal.location == user_location()
            failure = Failure(refusal.reason, None if outside else refusal.location)
            if isinstance(refusal, Overlap):
                return replace(failure, advice="Pass a copy of one of them", bases=refusal.bases)
            return failure
        except MemoryError:
            raise
        except Exception as raised:
            if is_misuse(raised):
                raise
            location, by_statement = _origin(raised)
            mirrored = isinstance(raised, AssayError) and not isinstance(raised, InternalError)
            reason = f"tracing it raised {type(raised).__name__}: {raised}".removesuffix(f" (at {location})")
            return Failure(reason, location, raised=raised, deliberate=by_statement or mirrored)
        except SystemExit:
            return Failure("it exits", None)
        return None

    def _returned(self, names: list[str], arguments: list[Any], result: Any) -> Any:
        """A subclass may look at the traced arguments here, and change the result."""
        return result

    def _count_values(self) -> Failure | None:
        reader, guards = self._reader, self._reader.guards
        scalars = reader.held_values(self._recipe.pinned)
        sizes = () if self._options.strict else reader.held_sizes()  # `strict` has no plain Python to prefer
        for held, advice in (
            (scalars, "Use it in arithmetic only (np.where in place of `if`), or name it in static="),
            (
                sizes,
                "Keep to a few sizes, or move the loop or the host call that needs it out of the function",
            ),
        ):
            for key, source, value in held:
                if (known := self.history.note_value(key, value)) is not None:
                    guards.require(f"{source.name} not in {guards.constant(known)}")
                    reason = f"Python needs the value of `{self.history.overfull}`, which has had over"
                    return Failure(f"{reason} {VALUE_LIMIT} values", None, advice, any_value=True)
        return None

    def _weigh_host_calls(self) -> Failure | None:
        if self._options.strict:  # which names the call
            return None
        trace = self._reader.trace
        is_numpy = self._options.device == "cpu" and not (trace.regions_opened or trace.has_layers)
        loss = loss_of(self._recipe, trace.sizes, is_numpy)
        if loss is not None and loss.at(trace.sizes) > TOLERATED:
            return self._not_worth_it(loss)
        self._loss = loss if is_numpy else None  # a small loss is sure only against NumPy itself
        return None

    def _not_worth_it(self, loss: Loss) -> Failure:
        node = loss.dearest
        if isinstance(node.op, DefineSize):
            reason = "on arrays this small, a size that comes from data costs more than compiling saves"
            advice = "np.where, or a reduction's where=, keeps the size fixed"
        else:
            more = "far more" if loss.at(self._reader.trace.sizes) > TOLERATED else "more"
            reason = f"its host calls would cost {more} than compiling saves; the dearest is {node.op.label}"
            advice = (
                "Jit only the array work between them, or make one large call in place of many small ones"
            )
        return Failure(reason, node.location or self._definition, advice)

    def _compile(self) -> Failure | None:
        recipe, check, strict = self._recipe, config.check_mode(self._options.check), self._options.strict
        try:
            self.compiled = compile_graph(
                recipe.graph,
                recipe.signature,
                self._name,
                check=check,
                strict=strict,
                tune=self._options.tune,
                device=self._options.device,
            )
        except Exception as fault:
            if is_meant(fault):  # a bad setting, a failed check under `strict`, a warning made an error
                raise
            reason = f"the compiler failed with {type(fault).__name__}: {fault}"
            return Failure(reason, None, "This is a fault in Assay: please report it", cause=fault)
        return None


def _out_of_memory(name: str, definition: Location | None, cause: MemoryError) -> Exception:
    if isinstance(cause, AssayError) and "(at " in str(cause):  # it names a line already
        return cause
    return error(MemoryError, f"{name} ran out of memory: {cause}".removesuffix(": "), definition)


def _positional_names(function: Callable[..., Any], given: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return (names + [rest] * given)[:given]


def _require_hashable(name: str, value: Any) -> None:
    try:
        hash(value)
    except TypeError:
        problem = f"the static argument {name!r} must be hashable, and this {type(value).__name__} is not"
        raise error(TypeError, f"jit: {problem}; pass a tuple, or leave it out of static") from None


def _origin(raised: BaseException) -> tuple[Location | None, bool]:
    """The user's innermost line in a traceback, and whether that is a `raise` or an `assert`."""
    location, by_statement = None, False
    step = raised.__traceback__
    while step is not None:
        if is_copy(step.tb_frame):
            code = step.tb_frame.f_code
            location = Location(code.co_filename, step.tb_lineno)
            by_statement = dis.opname[code.co_code[step.tb_lasti]] == "RAISE_VARARGS"
        step = step.tb_next
    return location, by_statement
