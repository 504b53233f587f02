"""Links a program's kernels with its entry point and steps, into a Python callable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from assay.errors import error
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.kernels.steps import Launch, Program, all_steps, buffers_used
from assay.llvm.machine import Library, object_code
from assay.llvm.module import module_text
from assay.passes.plan_memory import MemoryPlan
from assay.runtime import entry
from assay.runtime.cpython import MethodDefinition
from assay.runtime.frame import Frame
from assay.runtime.host import HostSteps
from assay.runtime.shared import plain_target, runtime
from assay.runtime.table import Table


def load(
    graph: Graph, signature: Signature, program: Program, memory: MemoryPlan, kernels: Sequence[bytes]
) -> Callable[..., Any]:
    """The code is freed when the callable is."""
    for size in (memory.size, *(place.buffer.size for place in program.outputs)):
        if isinstance(size, int) and size > entry.LARGEST_BYTES:
            raise error(MemoryError, f"the program needs {size:.3g} bytes at once")
    target, shared = plain_target(), runtime().addresses
    frame = Frame(program, memory)
    host = HostSteps(graph, program, frame)
    table = Table(program.steps, frame, host)
    functions = [
        *table.size_functions(target),
        entry.entry_function(target, graph, signature, program, table),
    ]
    objects = entry.objects_used(graph)

    steps = list(all_steps(program.steps))
    exports = {function.name for function in functions} | {s.function for s in steps if isinstance(s, Launch)}
    imports = shared | {name: id(instance) for name, instance in objects.items()}
    imports[Table.symbol] = table.words.ctypes.data
    code = object_code(module_text(functions, target), target, optimise=False)
    library = Library([*kernels, code], exports, imports)
    table.fill(lambda name: library[name] if name in exports else shared[name])

    definition = MethodDefinition(library[entry.NAME])
    constants = [buffer.data for step in steps for buffer in buffers_used(step) if buffer.data is not None]
    host.keep += library, table.words, definition, objects, constants
    return definition.function(host)
