"""Has `jit` compile for NEON. Self-tests, kernel checks and launches then run in the emulator.

The entry point and the table of steps stay on the host, since they call into this Python.
"""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
from neon_emulator import NEON, bytes_at
from numpy.lib.array_utils import byte_bounds

from assay.check.kernel.script import Call
from assay.check.selftest.script import UNWRITTEN
from assay.generate import generate
from assay.kernels.expr import Element
from assay.kernels.steps import CallPython, Launch, buffers_used, map_blocks
from assay.llvm.background import Background
from assay.runtime.load import assemble, link


class Backend:
    def __init__(self, emulator, pool, monkeypatch):
        self.emulator, self.pool = emulator, pool
        self.kernels = []  # as `generate` gave them
        self.launches = []  # the calls that programs have made
        monkeypatch.setattr("assay.programs.description.choose_target", lambda *_: NEON)
        monkeypatch.setattr("assay.programs.making.generate", self.generate)
        monkeypatch.setattr("assay.programs.making.assemble", self.load)
        monkeypatch.setattr("assay.llvm.machine.Library", lambda objects, _: emulator.library(objects))
        # The emulator serves one thread.
        monkeypatch.setattr("assay.generate.rounds.Background", lambda **_: Background(is_worthwhile=False))
        monkeypatch.setattr("assay.check.kernel.run_here", emulator.run_calls)
        monkeypatch.setattr("assay.check.selftest.trial._run", self.run_selftest)

    def generate(self, *arguments, **options):
        kernels, objects = generate(*arguments, **options)
        self.kernels += kernels
        return kernels, objects

    def run_selftest(self, address, inputs):
        out = np.full_like(inputs[0], UNWRITTEN)
        with self.emulator.lend(out, *inputs) as addresses:
            self.emulator.call(address, *out.shape, *addresses)
        return out

    def load(self, graph, signature, program, memory, kernels, threads):
        library = self.emulator.library(kernels) if kernels else None
        given = {}  # where each array argument of the current call lies, whatever its strides

        def emulated(step):
            if not isinstance(step, Launch):
                return step
            buffers = list(dict.fromkeys(buffers_used(step)))
            operands = Element(step.scratch, 0) if step.scratch else 0, step.scratch_bytes, *step.operands
            extents = [item for buffer in buffers for item in (Element(buffer, 0), buffer.size)]
            run = partial(self.launch, library, step.function, given, buffers, operands)
            return CallPython(run, (step.tasks, *operands, *extents))

        steps = map_blocks(program.steps, lambda block: list(map(emulated, block)))
        entry = link(graph, assemble(graph, signature, replace(program, steps=steps), memory, [], 1))

        def call(*arguments):
            for place, argument in zip(program.inputs, arguments, strict=False):
                if isinstance(argument, np.ndarray):
                    given[place.buffer] = byte_bounds(argument)
            return entry(*arguments)

        return SimpleNamespace(link=lambda graph: call)

    def launch(self, library, function, given, buffers, operands, tasks, *words):
        values, extents = words[: len(operands)], words[len(operands) :]
        spans = {
            buffer: given.get(buffer, (start, start + size))
            for buffer, start, size in zip(buffers, extents[::2], extents[1::2], strict=True)
        }
        arguments = tuple(
            (buffers.index(x.buffer), value - spans[x.buffer][0]) if isinstance(x, Element) else value
            for x, value in zip(operands, values, strict=True)
        )
        self.launches.append(Call(function, tasks, arguments))
        regions = [bytes_at(start, stop - start) for start, stop in spans.values()]
        self.emulator.run_calls(library.__getitem__, self.launches[-1:], regions, self.pool)
