"""Runs PyTorch's OpInfo samples through torch.compile against eager: python tools/torch_opinfo.py [NAME ...]

Assay's own checks are off, so that they mend nothing. The samples of an operator share one compiled function.
docs/torch-ops.md says what each status means.
"""

import argparse
import collections
import copy
import fnmatch
import logging
import multiprocessing
import random
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch._inductor.config
from torch.testing._comparison import default_tolerances
from torch.testing._internal import common_methods_invocations as catalogue
from torch.utils import _pytree

import assay
import assay.torch
from assay.torch.runner import steps_taken
from assay.torch.segment import Segment
from assay.torch.sources import title_of

COMPILED, VIEW, HOST, RAISES, WRONG = "compiled", "view", "host call", "raises", "WRONG"
DRAWS, UNSET, NO_GRAPH, UNTRACED, NO_SAMPLE = "draws", "unset", "no graph", "not traced", "no sample"
STATUSES = (COMPILED, VIEW, DRAWS, HOST, UNSET, NO_GRAPH, UNTRACED, NO_SAMPLE, RAISES, WRONG)
# PyTorch leaves open which of equal elements these name. For each, the place of `dim` among its arguments.
TIES = {"topk": 2, "kthvalue": 2, "mode": 1}
SECONDS = 600  # for one operator


class Settings(NamedTuple):
    dtype: torch.dtype | None = None  # float32, or int64 for an operator that takes no floats
    samples: int = 4
    seed: int = 0
    dynamic: bool = False
    backward: bool = False
    errors: bool = False


class Outcome(NamedTuple):
    status: str
    note: str = ""


def operators(patterns: list[str]) -> list[Any]:
    """A pattern that starts with ^ leaves operators out."""
    wanted = [x for x in patterns if x[0] != "^"] or ["*"]
    unwanted = [x[1:] for x in patterns if x[0] == "^"]

    def matches(op: Any, some: list[str]) -> bool:
        return any(fnmatch.fnmatchcase(name, x) for x in some for name in (op.name, op.full_name))

    return [op for op in catalogue.op_db if matches(op, wanted) and not matches(op, unwanted)]


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [x for x in _pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _copies(samples: Any) -> Any:
    """With the same strides and storage offsets."""
    return _pytree.tree_map_only(
        torch.Tensor, lambda x: copy.deepcopy(x.detach()).requires_grad_(x.requires_grad), samples
    )


def _samples(op: Any, dtype: torch.dtype, settings: Settings) -> list[Any]:
    """A seeded choice among those that eager runs."""
    torch.manual_seed(settings.seed)
    wants_gradients = settings.backward and op.supports_autograd and dtype.is_floating_point
    given = op.sample_inputs("cpu", dtype, requires_grad=wants_gradients)
    found, chosen = [((x.input, *x.args), x.kwargs) for x in given], []
    for sample in random.Random(settings.seed).sample(found, len(found)):
        try:
            _run(_function(op), [sample], settings)
        except Exception:
            continue
        chosen.append(sample)
        if len(chosen) == settings.samples:
            break
    return chosen


def _function(op: Any) -> Any:
    function = op.get_op()
    return lambda samples: [function(*args, **kwargs) for args, kwargs in samples]


def _run(function: Any, samples: list[Any], settings: Settings) -> list[Any]:
    """For each sample, the leaves of its results, its arguments afterwards, and their gradients."""
    samples = _copies(samples)
    torch.manual_seed(settings.seed)
    results = function(samples)
    outputs, inputs = ([x for x in _tensors(tree) if x.requires_grad] for tree in (results, samples))
    if outputs and inputs:
        generator = torch.Generator().manual_seed(settings.seed)
        weights = [torch.randint(1, 9, x.shape, generator=generator).to(x.dtype) / 4 for x in outputs]
        torch.autograd.backward(outputs, weights, inputs=inputs)
    return [
        [*_pytree.tree_leaves(result), *_tensors(sample), *map(_gradient, _tensors(sample))]
        for result, sample in zip(results, samples, strict=True)
    ]


def _gradient(x: torch.Tensor) -> torch.Tensor | None:
    return None if not x.requires_grad else torch.zeros_like(x) if x.grad is None else x.grad


def _tolerances(op: Any, dtype: torch.dtype) -> dict[str, float]:
    """PyTorch's defaults, or what the OpInfo allows in all tests or in those of compilers."""
    rtol, atol = default_tolerances(dtype)
    for suite, test in (("TestInductorOpInfo", "test_comprehensive"), ("TestDecomp", "test_comprehensive")):
        for decorator in op.get_decorators(suite, test, "cpu", dtype, {}):
            given = getattr(decorator, "d", {}).get(dtype)
            if isinstance(given, float):
                atol = max(atol, given)
            elif given is not None:
                rtol, atol = max(rtol, given.rtol), max(atol, given.atol)
    return {"rtol": rtol, "atol": atol}


def _in_float64(op: Any, samples: list[Any], settings: Settings) -> list[Any] | None:
    def widened(x: Any) -> Any:
        if isinstance(x, torch.Tensor) and x.is_floating_point():
            return x.detach().double().requires_grad_(x.requires_grad)
        return torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x

    try:
        return _run(_function(op), _pytree.tree_map(widened, samples), settings)
    except Exception:
        return None


def _is_no_further(ours: Any, eager: Any, exact: Any, tolerances: dict[str, float]) -> bool:
    """Whether each element is near eager's or the exact one, or errs no more than eager's worst does."""
    if not all(isinstance(x, torch.Tensor) and x.is_floating_point() for x in (ours, eager, exact)):
        return False
    if ours.dtype != eager.dtype or not ours.shape == eager.shape == exact.shape:
        return False
    ours, eager, exact = (x.detach().to_dense().double() for x in (ours, eager, exact))
    worst = (eager - exact).abs().nan_to_num(0, 0).max()
    near = [torch.isclose(ours, x, equal_nan=True, **tolerances) for x in (eager, exact)]
    return bool((near[0] | near[1] | ((ours - exact).abs() <= worst)).all())


def _names_its_values(op: Any, sample: Any, values: torch.Tensor, indices: torch.Tensor) -> bool:
    (args, named), place = sample, TIES[op.name]
    x, dim = args[0], args[place] if len(args) > place else named.get("dim", -1)
    indices = indices.unsqueeze(dim) if indices.ndim < x.ndim else indices
    is_distinct = not x.ndim or bool(indices.sort(dim).values.diff(dim=dim).all())
    return is_distinct and torch.equal(x.gather(dim, indices).reshape(values.shape), values)


def _difference(op: Any, samples: list[Any], got: Any, expected: Any, settings: Settings) -> str | None:
    exact = None
    for number, (mine, theirs) in enumerate(zip(got, expected, strict=True)):
        if len(mine) != len(theirs):
            return f"{len(mine)} values in place of {len(theirs)}"
        for place, (ours, eager) in enumerate(zip(mine, theirs, strict=True)):
            if not isinstance(eager, torch.Tensor | float) and ours == eager:
                continue
            tolerances = _tolerances(op, getattr(eager, "dtype", torch.float32))
            try:
                torch.testing.assert_close(ours, eager, equal_nan=True, **tolerances)
            except (AssertionError, TypeError) as mismatch:
                if op.name in TIES and place == 1 and _names_its_values(op, samples[number], mine[0], ours):
                    continue
                exact = exact or _in_float64(op, samples, settings)
                if not (exact and _is_no_further(ours, eager, exact[number][place], tolerances)):
                    return f"value {place} of {_shown(samples[number])}: {' '.join(str(mismatch).split())}"
    return None


def _shown(tree: Any) -> str:
    return str(_pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}"[6:], tree))


def _has_other_strides(got: Any, expected: Any) -> bool:
    def strides(x: torch.Tensor) -> list[int]:
        return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]

    pairs = zip(_tensors(got), _tensors(expected), strict=True)
    return any(strides(a) != strides(b) for a, b in pairs if b.layout == torch.strided)


def _compiled(op: Any, settings: Settings, fullgraph: bool, backend: Any = assay.torch.backend) -> Any:
    torch._dynamo.reset()
    options = {"check": "off"} if backend is assay.torch.backend else None
    return torch.compile(
        _function(op), backend=backend, dynamic=settings.dynamic, fullgraph=fullgraph, options=options
    )


def _summary(raised: BaseException) -> str:
    return f"{type(raised).__name__}: {' '.join(str(raised).split())[:200]}"


def judge(op: Any, settings: Settings) -> Outcome:
    supported = op.supported_dtypes("cpu")
    dtype = settings.dtype or (torch.float32 if torch.float32 in supported else torch.int64)
    # Dynamo can't trace the wrapper that seeds random operators.
    unseeded = mock.patch.object(catalogue, "wrapper_set_seed", lambda f, *args, **named: f(*args, **named))
    eager_masks = torch._inductor.config.patch(fallback_random=True)  # or dropout makes masks of its own
    with warnings.catch_warnings(action="ignore"), unseeded, eager_masks:
        if settings.errors:
            return _judged_refusals(op, settings)
        samples = _samples(op, dtype, settings) if dtype in supported else []
        return _judged(op, samples, settings) if samples else Outcome(NO_SAMPLE)


def _judged_refusals(op: Any, settings: Settings) -> Outcome:
    def passes(function: Any, sample: Any) -> bool:
        try:
            _run(function, [sample], settings)
        except Exception:
            return False
        return True

    given = [x.sample_input for x in op.error_inputs("cpu")] if op.error_inputs_func else []
    samples = [x for x in (((x.input, *x.args), x.kwargs) for x in given) if not passes(_function(op), x)]
    missed = [x for x in samples if passes(_compiled(op, settings, False), x)]
    if own := [x for x in missed if not passes(_compiled(op, settings, False, "aot_eager"), x)]:
        return Outcome(WRONG, f"nothing is raised for {'; '.join(map(_shown, own))}")
    if missed:
        return Outcome(UNTRACED, f"aot_eager too raises nothing for {_shown(missed[0])}")
    return Outcome(RAISES if samples else NO_SAMPLE)


def _judged(op: Any, samples: list[Any], settings: Settings) -> Outcome:
    expected = _run(_function(op), samples, settings)
    draws = not torch.equal(torch.get_rng_state(), torch.manual_seed(settings.seed).get_state())
    is_unset = "empty" in op.name or op.name.startswith("resize")

    def fault(function: Any) -> tuple[Any, str | None]:
        try:
            got = _run(function, samples, settings)
        except Exception as raised:
            return raised, _summary(raised)
        if is_unset:
            forms = [_shown(_tensors(x)) for x in (got, expected)]
            return got, None if forms[0] == forms[1] else " in place of ".join(forms)
        return got, _difference(op, samples, got, expected, settings)

    before = assay.stats()
    with steps_taken() as taken:
        got, problem = fault(_compiled(op, settings, fullgraph=True))
    refusal = None
    if isinstance(got, torch._dynamo.exc.TorchDynamoException):  # it must still be right in pieces
        refusal, (got, problem) = problem, fault(_compiled(op, settings, fullgraph=False))
    if problem:
        theirs = fault(_compiled(op, settings, not refusal, "aot_eager"))[1]
        return Outcome(UNTRACED, f"with aot_eager too: {theirs}") if theirs else Outcome(WRONG, problem)
    if refusal:
        return Outcome(UNTRACED, refusal)
    steps = [step for _, step in taken if step]
    calls = {f"{title_of(x.node)} ({x.reason})" for x in steps if not isinstance(x, Segment) and x.reason}
    counted = [name for name in ("host_calls", "fallbacks") if assay.stats()[name] > before[name]]
    if draws and not calls and "fallbacks" not in counted:
        return Outcome(DRAWS)
    if calls or counted:
        return Outcome(HOST, "; ".join(sorted(calls)) or f"the compiled program counts {counted[0]}")
    if is_unset:
        return Outcome(UNSET)
    note = "its strides are not eager's" if _has_other_strides(got, expected) else ""
    if any(isinstance(step, Segment) for step in steps):
        return Outcome(COMPILED, note)
    return Outcome(VIEW if taken and not steps else NO_GRAPH, note)


def _work(ops: list[Any], settings: Settings, pipe: Any) -> None:
    logging.disable()  # PyTorch logs each error that it raises
    for op in ops:
        try:
            pipe.send(judge(op, settings))
        except Exception:
            pipe.send(Outcome(WRONG, f"it could not be judged: {traceback.format_exc(-2)}"))


def outcomes(ops: list[Any], settings: Settings) -> Iterator[tuple[str, Outcome]]:
    """A child process does the work, so that a crash costs one operator."""
    context, pending = multiprocessing.get_context("fork"), collections.deque(ops)
    while pending:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(list(pending), settings, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while pending:
                name = pending.popleft().full_name
                if not receiver.poll(SECONDS):
                    raise EOFError
                yield name, receiver.recv()
        except EOFError:
            yield name, Outcome(WRONG, "the process crashed or hung")
        finally:
            child.kill()
            child.join()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as add or 'nn.functional.*'; '^fft.*' leaves out")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), help="such as bfloat16")
    parser.add_argument("--samples", type=int, default=Settings().samples, help="for each operator; 0: all")
    parser.add_argument("--seed", type=int, default=0, help="chooses the samples and their data")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--backward", action="store_true", help="compare gradients too")
    parser.add_argument("--errors", action="store_true", help="run what eager refuses, in place of samples")
    given = vars(parser.parse_args())
    if not (ops := operators(given.pop("names"))):
        parser.error("no operator has such a name")
    counts: collections.Counter[str] = collections.Counter()
    for name, outcome in outcomes(ops, Settings(**given)):
        counts[outcome.status] += 1
        print(f"{outcome.status:10} {name}  {outcome.note}".rstrip(), flush=True)
    print(
        f"{len(ops)} operators:",
        ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status]),
    )
    return int(counts[WRONG] > 0)


if __name__ == "__main__":
    sys.exit(main())
