"""Stands where a jitted function's native call would: it takes whole arguments and runs this rank's share."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from assay.errors import error
from assay.ir.graph import Array, TensorType
from assay.ir.signature import Parameter, Signature
from assay.parallel.planning import agreed_plan
from assay.parallel.rank_program import RankProgram
from assay.parallel.sharded import ShardedArray, join, part_of, scatter
from assay.parallel.step import Step
from assay.parallel.world import world
from assay.tracing.dispatch import Site, announce_host_calls
from assay.tracing.jitted import Options

if TYPE_CHECKING:
    from assay.parallel.plan import Plan

_SAMPLES, _ROUNDING = 1024, 1e-2


class SplitCall:
    """`sharded` has the array that each stand-in of the call in progress stands for, by the stand-in's id.

    A call adds the state that it was given whole, in case the function returns that as it is.
    """

    def __init__(
        self,
        step: Step,
        signature: Signature,
        name: str,
        options: Options,
        sharded: dict[int, ShardedArray],
        warned: set[Site],
    ) -> None:
        self.step, self._signature, self._name, self._options = step, signature, name, options
        self._sharded, self._warned = sharded, warned
        self.programs: list[RankProgram] = []
        self._given: RankProgram | None = None  # of the user's plan
        self.plan: Plan | None = None  # of the newest program
        inputs = step.graph.inputs
        self._shapes = [cast(tuple[int, ...], value.shape) for value in inputs]
        self._state = {position for position in step.renewed if inputs[position].shape}
        self._written = signature.written
        self._returned = [k for k, result in enumerate(signature.results) if result.into is None]
        self._renews = {step.renewed[position]: position for position in self._state}
        # Rank 0 alone draws, so the ranks' generators part, and so does whatever the script draws from them.
        self._draws = any(node.op.is_random for node in step.graph.nodes)
        self._is_compared = self._draws

    def follow(self, plan: Plan) -> None:
        self._given = self._compile(plan, self.step)

    def _compile(self, plan: Plan, step: Step) -> RankProgram:
        options, self.plan = self._options, plan
        settings: dict[str, Any] = {"check": options.check, "strict": options.strict, "tune": options.tune}
        self.programs.append(
            RankProgram(step, self._signature, plan.assignment(step), self._name, **settings)
        )
        with world().together(f"has compiled {self._name}"):  # a warning may be an error on one rank
            announce_host_calls(self._name, self.programs[-1].compiled, options.strict, self._warned)
        return self.programs[-1]

    def __call__(self, *args: Any) -> Any:
        if not self._fits(args):
            return NotImplemented
        held = {k: self._sharded[id(x)] for k, x in enumerate(args) if id(x) in self._sharded}
        program = self._program_for(held)
        if not self._is_compared:
            self._compare({k: x for k, x in enumerate(args) if k not in held and k not in self._state})
        parts = [self._part(program, k, held.get(k, x)) for k, x in enumerate(args)]
        results = program(*parts)
        for k in self._state.difference(held):
            self._sharded[id(args[k])] = self._wrapped(program, k, parts[k])
        for k in self._written:
            if k in held:
                held[k].local, held[k].layout, held[k].mesh = parts[k], program.inputs[k], program.mesh
            elif parts[k] is not args[k]:
                args[k][...] = join(parts[k], self._shapes[k], program.inputs[k], program.mesh)
        return [
            self._wrapped(program, self._renews[k], x) if k in self._renews else x
            for k, x in zip(self._returned, results, strict=True)
        ]

    def _fits(self, args: Sequence[Any]) -> bool:
        """What the whole graph's entry point would test."""
        given = zip(args, self._signature.parameters, self.step.graph.inputs, strict=True)
        if not all(_fits(x, parameter, value.type) for x, parameter, value in given):
            return False
        for k in self._written:
            others = (x for other, x in enumerate(args) if other != k and type(x) is np.ndarray)
            if id(args[k]) not in self._sharded and (
                not args[k].flags.writeable or any(np.may_share_memory(args[k], x) for x in others)
            ):
                return False
        return True

    def _program_for(self, held: Mapping[int, ShardedArray]) -> RankProgram:
        """One that takes sharded arrays as they lie, unless the user has given a plan."""
        mesh = next((x.mesh for x in held.values()), None)
        layouts = {k: x.layout for k, x in held.items() if x.mesh == mesh and k not in self.step.batch}
        for program in self.programs:
            if program is self._given or (
                mesh in (None, program.mesh) and all(program.inputs[k] == x for k, x in layouts.items())
            ):
                return program
        # To this function, the state of another may be an ordinary argument.
        step = replace(self.step, renewed=dict.fromkeys(layouts) | dict(self.step.renewed))
        return self._compile(agreed_plan(step, self._name, mesh, layouts), step)

    def _part(self, program: RankProgram, position: int, x: Any) -> Any:
        layout, mesh = program.inputs[position], program.mesh
        if type(x) is ShardedArray:
            if (x.layout, x.mesh) == (layout, mesh) or not (any(x.layout) or any(layout)):
                return x.local
            return part_of(join(x.local, x.shape, x.layout, x.mesh), layout, mesh).copy()
        if type(x) is not np.ndarray:
            return world().everyone(x)[0] if self._draws else x
        return (scatter if self._draws or position in self._state else part_of)(x, layout, mesh)

    def _wrapped(self, program: RankProgram, position: int, part: Array) -> ShardedArray:
        return ShardedArray(part, self._shapes[position], program.inputs[position], program.mesh)

    def _compare(self, given: Mapping[int, Any]) -> None:
        """Ranks that each load or shuffle in their own way would otherwise train on a mixture."""
        first, *others = world().everyone({k: _sample(np.asarray(x)) for k, x in given.items()})
        for rank, theirs in enumerate(others, 1):
            for k, ours in first.items():
                scale = np.abs(ours[np.isfinite(ours)]).max(initial=0) * (ours.dtype.kind != "u")
                if not np.allclose(theirs[k], ours, 0, _ROUNDING * scale, equal_nan=True):
                    problem = f"{self.step.name(k)} differs between rank 0 and rank {rank}"
                    advice = "Every rank passes the same whole arguments, and Assay takes each one's share"
                    raise error(ValueError, f"{self._name}: {problem}. {advice}")
        self._is_compared = True


def _fits(x: Any, parameter: Parameter, type_: TensorType) -> bool:
    if type(x) is not parameter.python_type(type_.dtype):
        return False
    if parameter.kind != "array":
        return parameter.kind != "int" or bool(-(2**63) <= x < 2**63)
    if x.shape != type_.shape or x.dtype != type_.dtype.numpy:
        return False
    if parameter.strides is None:
        return bool(x.flags.c_contiguous)
    steps = zip(x.strides, parameter.strides, x.shape, strict=True)
    return all(got == stride * x.itemsize for got, stride, length in steps if length > 1)


def _sample(x: Array) -> Array:
    """A checksum of integers. Floats may have been rounded in other ways, so some of those themselves."""
    if x.dtype.kind in "biu":
        return np.array([zlib.crc32(np.ascontiguousarray(x).data)], np.uint32)
    return x.flat[np.linspace(0, x.size - 1, min(x.size, _SAMPLES), dtype=np.intp)].astype(np.complex128)
