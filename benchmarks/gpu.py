"""Times Assay beside eager PyTorch and Inductor on an NVIDIA card: `python -m benchmarks.gpu [ROW...]`.

Inputs and results stay on the card. A sample is a batch of calls and one wait for the card, so a row's time
is the longer of what the host and the card need for a call. No engine uses TF32.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import answers, card, scatter, side_by_side, timing
from benchmarks.engines import Call
from benchmarks.rows import ROWS as PROGRAMS

ENGINES = ("eager", "inductor", "assay")
ROWS = [*PROGRAMS, *scatter.ROWS]
GROUPS = {
    "memory-bound rows": [name for name, row in PROGRAMS.items() if row.streams],
    "compute-bound rows": [name for name, row in PROGRAMS.items() if row.flops],
    "bincount in float32": [name for name in scatter.ROWS if name.endswith("_f32")],
}
SAMPLE_SECONDS = 2e-3

prepared: tuple[Call, Callable[[], None]] | None = None  # and what waits for the card


def assay_calls(name: str, arguments: list[np.ndarray]) -> tuple[list[Call], Callable[[], None]]:
    import assay
    from assay.devices import open_device
    from assay.devices.array import DeviceArray
    from benchmarks.engines.assay_engine import program_of

    device = open_device("cuda")
    program = program_of(PROGRAMS[name]) if name in PROGRAMS else scatter.assay_program(scatter.ROWS[name])
    arrays = [DeviceArray.of(device, x) for x in arguments]
    return [Call("source", assay.jit(program, strict=True, device="cuda"), arrays)], device.synchronise


def torch_calls(
    name: str, arguments: list[np.ndarray], compiles: bool
) -> tuple[list[Call], Callable[[], None]]:
    import torch

    from benchmarks.engines.inductor_engine import forms_of

    torch.set_grad_enabled(False)
    torch.compiler.reset()
    tensors = [torch.from_numpy(x).cuda() for x in arguments]
    if name in PROGRAMS:
        calls = [Call(form, function, tensors) for form, function in forms_of(PROGRAMS[name]).items()]
    else:
        calls = scatter.torch_calls(row := scatter.ROWS[name], *tensors)
        if not row.width and not compiles:  # its size depends on data, so it would break the graph
            calls.append(Call("bincount", functools.partial(torch.bincount, minlength=row.bins), tensors))
    if compiles:
        calls = [x._replace(function=torch.compile(x.function, dynamic=False, fullgraph=True)) for x in calls]
    return calls, torch.cuda.synchronize


def on_host(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(on_host, result))
    return np.asarray(result.cpu() if hasattr(result, "cpu") else result)


def prepare(engine: str, name: str) -> dict[str, Any]:
    """In a worker: checks each form of the row, and keeps the fastest for `time_prepared`."""
    global prepared
    prepared = None
    if name in PROGRAMS:
        arguments = (row := PROGRAMS[name]).arguments()
        check = functools.partial(answers.check, row, expected=answers.reference(row, arguments))
    else:
        arguments = scatter.ROWS[name].arguments()
        check = scatter.checker(scatter.ROWS[name], *arguments)
    if engine == "assay":
        calls, wait = assay_calls(name, arguments)
    else:
        calls, wait = torch_calls(name, arguments, engine == "inductor")
    for call in calls * 2:
        check(results := on_host(call.function(*call.arguments)))
    seconds, call = min(
        ((np.median(samples(call, wait, timing.TRIAL_SECONDS)), call) for call in calls), key=lambda x: x[0]
    )
    prepared, size = (call, wait), sum(x.nbytes for x in (*arguments, *answers.arrays_of(results)))
    return {"form": call.form, "bytes": size, "extras": {"GB/s": size / seconds / 1e9}}


def time_prepared(seconds: float) -> list[float]:
    assert prepared is not None
    return samples(*prepared, seconds)


def samples(call: Call, wait: Callable[[], None], seconds: float) -> list[float]:
    def batch(count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call.function(*call.arguments)
        wait()
        return (time.perf_counter() - start) / count

    count = max(int(SAMPLE_SECONDS / min(batch(1), batch(1))), 1)
    deadline, found = time.perf_counter() + seconds, [batch(count)]
    while time.perf_counter() < deadline:
        found.append(batch(count))
    return found


if __name__ == "__main__" and card.is_present():
    sys.exit(side_by_side.main("benchmarks.gpu", __doc__, ROWS, ENGINES, GROUPS))
