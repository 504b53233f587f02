"""Links a program's kernels with its entry point and steps, into a Python callable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from assay.errors import InternalError, error
from assay.ir.graph import Graph
from assay.ir.signature import Signature
from assay.kernels.steps import Launch, Program, all_steps, buffers_used
from assay.llvm.machine import Library, object_code
from assay.llvm.module import module_text
from assay.passes.plan_memory import MemoryPlan
from assay.records import dataclass
from assay.runtime import entry
from assay.runtime.cpython import MethodDefinition
from assay.runtime.frame import Frame
from assay.runtime.host import HostSteps
from assay.runtime.shared import plain_target, runtime
from assay.runtime.table import Table


@dataclass(frozen=True)
class Code:
    """A program before it is linked. It holds no address, so another process can link it too."""

    program: Program
    frame: Frame  # with the words that the entry point fills
    objects: tuple[bytes, ...]
    entries: tuple[str, ...]  # the functions that are not kernels


def assemble(
    graph: Graph,
    signature: Signature,
    program: Program,
    memory: MemoryPlan,
    kernels: Sequence[bytes],
    threads: int,
) -> Code:
    """Adds the entry point to the kernels."""
    for size in (memory.size, *(place.buffer.size for place in program.outputs)):
        if isinstance(size, int) and size > entry.LARGEST_BYTES:
            raise error(MemoryError, f"the program needs {size:.3g} bytes at once")
    target, frame = plain_target(), Frame(program, memory, threads)
    table = Table(program.steps, frame, HostSteps(graph, program, frame))
    own, start = table.own_functions(target), entry.entry_function(target, graph, signature, program, table)
    objects = [*kernels, object_code(module_text([start], target), target, optimise=False)]
    if own:  # these may run in every turn of a loop
        objects.append(object_code(module_text(own, target), target))
    return Code(program, frame, tuple(objects), tuple(function.name for function in (*own, start)))


def link(graph: Graph, code: Code) -> Callable[..., Any]:
    """Only the types of the graph's inputs and outputs matter. The code is freed when the callable is."""
    program, frame, shared = code.program, code.frame, runtime().addresses
    words = len(frame.slots)
    host = HostSteps(graph, program, frame)
    table = Table(program.steps, frame, host)
    if len(frame.slots) != words:
        raise InternalError("the steps need a word of the frame that the entry point does not fill")
    objects = entry.objects_used(graph)

    steps = list(all_steps(program.steps))
    exports = {*code.entries, *(step.function for step in steps if isinstance(step, Launch))}
    imports = shared | {name: id(instance) for name, instance in objects.items()}
    imports[Table.symbol] = table.words.ctypes.data
    library = Library(code.objects, exports, imports)
    host.stopwatch = table.fill(lambda name: library[name] if name in exports else shared[name])

    definition = MethodDefinition(library[entry.NAME])
    constants = [buffer.data for step in steps for buffer in buffers_used(step) if buffer.data is not None]
    host.keep += library, table.words, definition, objects, constants
    return definition.function(host)
