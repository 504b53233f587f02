"""A model's step as compiled programs: one for each kind of batch, made when that is first met."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import optree

from assay import config
from assay.compile import Compiled, compile_graph
from assay.counters import count
from assay.errors import InternalError, Location, error, is_meant, warn
from assay.ir.graph import Array
from assay.locks import ProcessLock
from assay.runtime.footprint import old_objects_set_aside, reuse_freed_memory
from assay.tracing.arrays import Untraceable, current_trace
from assay.tracing.jitted import name_of
from assay.tracing.limits import VALUE_LIMIT, VARIANT_LIMIT
from keras_assay import job
from keras_assay.batches import as_tensor, batch_array, flatten, is_alike
from keras_assay.recording import AlreadyRun, Recording, record
from keras_assay.settings import Settings, variables_of

if TYPE_CHECKING:
    from keras_assay.split_program import SplitProgram


class Program:
    def __init__(self, name: str, recording: Recording, structure: optree.PyTreeSpec) -> None:
        recipe = recording.recipe
        self.compiled: Compiled = compile_graph(
            recipe.graph, recipe.signature, name, check=config.check_mode(None)
        )
        self.structure, self.result, self.bind = structure, recording.result, recording.bind
        self.run = recording.bind(self.compiled.call)
        if self.compiled.checked:
            self.compiled.checked.settled = lambda call: setattr(self, "run", recording.bind(call))


class Eager(Exception):
    """Why a step has no compiled form."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(f"{reason} (at {location})" if location else reason)
        self.location = location


class Step:
    """`function` takes a batch. The first shape of a batch gets a program, and then one serves all others."""

    def __init__(self, model: Any, function: Callable[[Any], Any], trains: bool = False) -> None:
        self.name = f"{model.name}.{name_of(function).rpartition('.')[2]}"
        if list(inspect.signature(function).parameters)[:2] == ["state", "data"]:
            advice = "it takes only `data`, and assigns variables; assay.keras.gradients differentiates"
            raise error(TypeError, f"{self.name} is written for JAX. On Assay {advice}")
        self._model, self._function, self._trains = model, function, trains
        self._told: set[str] = set()
        self._changes = 0
        self._lock = ProcessLock()
        self._forget()

    def __call__(self, batch: Any) -> Any:
        leaves, structure = flatten(batch)
        arrays = list(map(batch_array, leaves))
        if job.is_parallel():  # views, so that an array which is there twice is two on every rank
            structure, arrays = job.as_on_first("takes a batch", (structure, [x.view() for x in arrays]))
        is_wanted = self._model.jit_compile and not self._model.run_eagerly
        if not is_wanted or current_trace() is not None or job.is_first_alone():  # programs need all ranks
            return self._run_eagerly(structure, arrays)
        tried = self._programs
        for program in tried:
            if is_alike(program.structure, structure) and (results := program.run(arrays)) is not None:
                return program.result.unflatten(results)
        if not config.disabled():
            if not self._is_eager:
                with self._lock(), old_objects_set_aside():
                    if self._programs is not tried:  # another thread's may fit
                        return self(batch)
                    try:
                        return self._run_new(structure, arrays)
                    except Eager as refusal:
                        self._give_up(refusal)
            count("fallbacks")
        return self._run_eagerly(structure, arrays)

    def refresh(self) -> None:
        """Drops the programs if an attribute has changed that they may have been built on."""
        if self._settings and not job.is_first_alone() and job.on_any(not self._settings.are_current()):
            name = self._settings.changed_attribute()
            self._forget()
            self._changes += 1
            if self._changes == VALUE_LIMIT:
                what = f"the attribute `{name}`" if name else "an attribute"
                problem = f"{self.name} is compiled again whenever {what} changes, now {VALUE_LIMIT} times"
                self._warn(
                    f"{problem}. Keep a number that changes in a keras.Variable, and assign to it", None
                )

    def verdicts(self) -> list[str]:
        """Those of the programs' checks."""
        return [verdict for x in self._programs if (verdict := x.compiled.verdict)]

    def program_for(self, structure: optree.PyTreeSpec, arrays: Sequence[Array]) -> Program | SplitProgram:
        """What a first call would compile. Nothing runs. May raise `Eager`."""
        recording = self.record(structure, arrays, may_run=False)
        assert isinstance(recording, Recording)
        return self._compile(recording, structure)

    def record(
        self,
        structure: optree.PyTreeSpec,
        arrays: Sequence[Array],
        varying: Sequence[dict[int, int]] = (),
        may_run: bool = True,
    ) -> Recording | AlreadyRun:
        try:
            return record(self._function, structure, arrays, varying, may_run)
        except Untraceable as refusal:
            raise Eager(refusal.reason, refusal.location) from None
        finally:
            self._model._clear_losses()  # they were traced

    def _forget(self) -> None:
        self._programs: tuple[Program | SplitProgram, ...] = ()  # never changed, so calls need no lock
        self._shapes: dict[tuple[Any, int, int], tuple[tuple[int, ...], dict[int, int]]] = {}
        self._settings: Settings | None = None
        self._is_eager = False
        self._made_variables = False

    def _run_eagerly(self, structure: optree.PyTreeSpec, arrays: Sequence[Array]) -> Any:
        """On several ranks, each takes the whole step."""
        if job.is_parallel() and current_trace() is None:
            for variable in variables_of(self._model):
                variable.make_whole()
        return self._function(structure.unflatten(map(as_tensor, arrays)))

    def _run_new(self, structure: optree.PyTreeSpec, arrays: Sequence[Array]) -> Any:
        self.refresh()
        varying = [self._varying_axes((structure, place, x.ndim), x.shape) for place, x in enumerate(arrays)]
        self._settings, variables = Settings(self._model), ()
        try:
            recording = self.record(structure, arrays, () if job.is_parallel() else varying)
            variables = getattr(recording, "variables", ())
        finally:
            self._settings.note_trace(variables)
        if isinstance(recording, AlreadyRun):
            if self._made_variables:
                self._give_up(Eager("it makes new variables in each call; make them in `build`"))
            self._made_variables = True
            return recording.result
        self._made_variables = False
        program = self._compile(recording, structure)
        for call in program.compiled.build.host_calls:
            message = f"{self.name} runs {call.name} as a host call, outside compiled code: {call.reason}"
            self._warn(f"{message} (at {call.location})", call.location)
        if job.is_parallel() and len(self._programs) == VALUE_LIMIT:
            problem = f"{self.name} has been planned and compiled {VALUE_LIMIT + 1} times"
            self._warn(f"{problem}, once for each shape of batch. Pad the batches to a few shapes", None)
        # The first is for the full batches, so it stays in front.
        self._programs = (*self._programs[:1], program, *self._programs[1 : VARIANT_LIMIT - 1])
        if (results := program.run(arrays)) is None:
            raise InternalError(f"{self.name} does not fit the batch that it was compiled for")
        return program.result.unflatten(results)

    def _varying_axes(self, key: tuple[Any, int, int], shape: tuple[int, ...]) -> dict[int, int]:
        """Those that have had more than one size, each with the greatest."""
        first, varying = self._shapes.setdefault(key, (shape, {}))
        for axis, (old, new) in enumerate(zip(first, shape, strict=True)):
            if new != old:
                varying[axis] = max(old, new, varying.get(axis, 0))
        return varying

    def _compile(self, recording: Recording, structure: optree.PyTreeSpec) -> Program | SplitProgram:
        reuse_freed_memory()
        try:
            if not job.is_parallel():
                return Program(self.name, recording, structure)
            from keras_assay.split_program import SplitProgram  # with the whole search

            return SplitProgram(self.name, recording, structure, self._trains)
        except Exception as fault:
            if is_meant(fault):
                raise
            problem = f"the compiler failed with {type(fault).__name__}: {fault}"
            raise Eager(f"{problem}. This is a fault in Assay: please report it") from fault

    def _give_up(self, cause: Eager) -> None:
        self._warn(f"{self.name} runs eagerly, which is far slower: {cause}", cause.location)
        self._is_eager = True

    def _warn(self, message: str, location: Location | None) -> None:
        if message not in self._told:
            warn(message, location)
            self._told.add(message)
