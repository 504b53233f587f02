"""Compares Keras's public ops and layers on Assay with the same on JAX.

Each `keras_sweep_<area>.py` beside this file has a list `CASES`. A case runs eagerly and compiled, with its
gradients, and then with a symbolic batch. `python keras_sweep.py AREA [PATTERN]` lists what fails.
"""

import contextlib
import functools
import importlib
import math
import operator
import pathlib
import re
import sys
import traceback
import warnings
import zlib
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree
from keras.src.backend.common.masking import get_keras_mask
from keras_cases import Function
from keras_oracle import assert_same, on_jax, real

import assay

B = "batch"  # a size in a shape
BATCHES = (4, 6, 7)  # the second makes the size symbolic, so the third must need no new code
GROUP = 12  # cases to a compiled step


class Drawn(NamedTuple):
    shape: tuple
    low: Any
    high: Any
    dtype: str

    def draw(self, rng, batch):
        shape = [batch if size is B else size for size in self.shape]
        sample = rng.uniform if "float" in self.dtype else rng.integers
        return np.asarray(sample(self.low, self.high, shape)).astype(self.dtype)


def floats(*shape, low=-2.0, high=2.0, dtype="float32"):
    return Drawn(shape, low, high, dtype)


def ints(*shape, low=0, high=5, dtype="int32"):
    return Drawn(shape, low, high, dtype)


def bools(*shape):
    return Drawn(shape, 0, 2, "bool")


class Case:
    """`function(*inputs)`, which gives a tensor or a nest of them.

    name: the public names that it covers, less `keras.`, and then any remark: "ops.sum ops.max: two axes".
    function: or a dict of keyword arguments for the first public name.
    inputs: arrays, or `floats`, `ints` and `bools`, whose shapes may have `B`.
    grad: whether to compare the gradients by all float inputs, or the places of some inputs.
    runs: "compiled"; "host" if it warns of a host call; "eager" if the whole step warns and runs eagerly;
        "unsupported" if it raises `NotImplementedError`.
    symbolic: whether one program must serve all later batch sizes.
    like_jax: False for random draws and the like, where compiled code is compared only with the eager result.
    sample: whether the default tests run it.
    """

    def __init__(
        self,
        name,
        function,
        *inputs,
        grad=True,
        tolerance=2e-5,
        runs="compiled",
        symbolic=True,
        like_jax=True,
        sample=False,
    ):
        assert runs in ("compiled", "host", "eager", "unsupported")
        self.name, self.covers, self.function, self.inputs = (
            name,
            name.split(":")[0].split(),
            function,
            inputs,
        )
        self.grad, self.tolerance, self.runs = grad, tolerance, runs
        self.symbolic, self.like_jax, self.sample = symbolic, like_jax, sample

    def arrays(self, batch):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [x.draw(rng, batch) if isinstance(x, Drawn) else np.asarray(x) for x in self.inputs]

    def prepared(self):
        """A pure function, and the arrays that it takes after the inputs."""
        if isinstance(self.function, dict):
            return functools.partial(public(self.covers[0]), **self.function), []
        return self.function, []


class Layer(Case):
    """A layer with seeded weights. Its outputs, their masks, its losses and its new state are compared.

    function: makes the layer; or a dict of arguments for the first public name.
    call: `call(layer, *inputs)` calls it. By default it gets its input or a list of them, and `training`.
    """

    def __init__(self, name, function, *inputs, call=None, training=False, **options):
        super().__init__(name, function, *inputs, **options)
        self.call, self.training = call, training

    def prepared(self):
        layer, count = super().prepared()[0](), len(self.inputs)

        def call(*xs):
            if self.call:
                return self.call(layer, *xs)
            return layer(xs[0] if count == 1 else list(xs), training=self.training)

        def function(*xs):
            given = list(zip(layer.weights, xs[count:], strict=True))
            with keras.StatelessScope(given, collect_losses=True) as scope:
                outputs = tree.flatten(call(*xs[:count]))
                state = [scope.get_current_value(weight) for weight in layer.non_trainable_weights]
                return outputs, [get_keras_mask(x) for x in outputs], layer.losses, state

        call(*(keras.KerasTensor(x.shape, x.dtype) for x in self.arrays(BATCHES[0])))
        rng = np.random.default_rng(0)

        def seeded(weight):
            if "float" not in weight.dtype:
                return weight.numpy()
            low = -0.5 if weight.trainable else 0.25  # a variance is positive
            return np.asarray(rng.uniform(low, low + 1, weight.shape)).astype(weight.dtype)

        return function, list(map(seeded, layer.weights))


class Whole(Case):
    """`function(run_eagerly)` makes a model and runs it, with a second batch size. It must all compile."""

    def check(self, expected):
        with warnings.catch_warnings():
            warnings.simplefilter("error", assay.AssayWarning)
            for how, run_eagerly in {"compiled": False, "eagerly": True}.items():
                _assert_same(self.results(run_eagerly), expected, self, how)

    def results(self, run_eagerly=False):
        return tree.flatten(real(self.function(run_eagerly)))


def public(name):
    return operator.attrgetter(name)(keras)


def areas():
    paths = sorted(pathlib.Path(__file__).parent.glob("keras_sweep_*.py"))
    return [path.stem.removeprefix("keras_sweep_") for path in paths]


def cases_of(area):
    return importlib.import_module(f"keras_sweep_{area}").CASES


def groups(cases):
    return [cases[start : start + GROUP] for start in range(0, len(cases), GROUP)]


class _Run:
    """A case as a function from arrays to its results, followed by their gradients."""

    def __init__(self, case):
        self.case, (self._function, self._weights) = case, case.prepared()

    def arrays(self, batch):
        return self.case.arrays(batch) + self._weights

    def __call__(self, *xs):
        results, grad = self._results(*xs), self.case.grad
        places = [place for place, x in enumerate(xs) if grad and _is_float(x)]
        if not isinstance(grad, bool):
            places = [place for place in places if place in grad or place >= len(self.case.inputs)]
        if places and any(map(_is_float, results)):
            results += ops.grad(self._loss, tuple(places))(*xs)
        return results

    def eagerly(self, batch):
        return real(self(*map(ops.convert_to_tensor, self.arrays(batch))))

    def _results(self, *xs):
        results = [x for x in tree.flatten(self._function(*xs)) if x is not None]
        assert results, "it gives nothing to compare"
        return list(map(ops.convert_to_tensor, results))

    def _loss(self, *xs):
        total = 0.0
        for x in filter(_is_float, self._results(*xs)):  # uneven weights show a gradient in the wrong place
            weights = ops.cast(ops.bitwise_and(ops.arange(math.prod(x.shape)) * 5, 7), "float32") - 2.5
            total = total + ops.sum(ops.cast(ops.ravel(x), "float32") * weights)
        return total


def _is_float(x):
    return keras.backend.is_float_dtype(x.dtype)


def _on_jax(area, numbers):
    import jax

    def results(case):
        try:
            if isinstance(case, Whole):
                with contextlib.suppress(jax.errors.JAXTypeError):  # it can't be traced there
                    return case.results()
                return case.results(run_eagerly=True)
            run = _Run(case)
            try:
                return real(jax.jit(run)(*run.arrays(BATCHES[0])))  # far quicker than op by op
            except Exception:
                return run.eagerly(BATCHES[0])
        except Exception:
            return traceback.format_exc(limit=-3)

    return [results(cases_of(area)[number]) for number in numbers]


def _assert_same(found, expected, case, how):
    assert len(found) == len(expected), f"{how}: {len(found)} results, and not {len(expected)}"
    for number, (one, other) in enumerate(zip(found, expected, strict=True)):
        where = f"{how}, result {number} of {len(found)}"
        kinds = [(x.shape, x.dtype) for x in (one, other)]
        assert kinds[0] == kinds[1], f"{where}: {kinds[0]}, and not {kinds[1]}"
        try:
            assert_same(
                one, other, max(case.tolerance, {"float16": 4e-3, "bfloat16": 3e-2}.get(one.dtype.name, 0))
            )
        except AssertionError as difference:
            raise AssertionError(f"{where}: {difference}") from None


def _check_eagerly(case, expected):
    if case.runs == "unsupported":
        try:
            _Run(case).eagerly(BATCHES[0])
        except NotImplementedError:
            return None
        raise AssertionError("it is supported")
    assert not isinstance(expected, str), f"Keras on JAX raised:\n{expected}"
    if isinstance(case, Whole):
        return case.check(expected)
    run = _Run(case)
    run.expected = {BATCHES[0]: run.eagerly(BATCHES[0])}
    if case.like_jax:
        _assert_same(run.expected[BATCHES[0]], expected, case, "eagerly")
        run.expected[BATCHES[0]] = expected
    if (
        case.symbolic
        and case.runs == "compiled"
        and any(isinstance(x, Drawn) and B in x.shape for x in case.inputs)
    ):
        run.expected |= {batch: run.eagerly(batch) for batch in BATCHES[1:]}
    return run


def _check_compiled(runs, failures):
    """As one step. What is wrong with the step as a whole is raised."""
    model = Function(lambda _, *xs: [tuple(run(*mine)) for run, mine in zip(runs, xs, strict=True)])
    for batch in runs[0].expected:
        traces = assay.stats()["traces"]
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always", assay.AssayWarning)
            results = model.predict_on_batch((np.zeros(1), *(tuple(run.arrays(batch)) for run in runs)))
        told = " ".join(str(x.message) for x in told if issubclass(x.category, assay.AssayWarning))
        how = "eager" if "runs eagerly" in told else "host" if "host call" in told else told or "compiled"
        assert how == runs[0].case.runs or (batch != BATCHES[0] and not told), f"it runs as {how}: {told}"
        assert batch != BATCHES[2] or assay.stats()["traces"] == traces, "it pins the batch size"
        for run, found in zip(runs, results, strict=True):
            _noting(
                failures,
                run.case,
                _assert_same,
                found,
                run.expected[batch],
                run.case,
                f"compiled for {batch}",
            )


def _noting(failures, case, function, *args):
    try:
        return function(*args)
    except Exception as failure:
        text = str(failure) if isinstance(failure, AssertionError) else traceback.format_exc(limit=-4)
        failures.setdefault(case, f"{case.name}: {text}")


def failures_of(area, cases):
    """A text for each of these cases that fails."""
    asked = [case for case in cases if case.like_jax and case.runs != "unsupported"]
    answers = on_jax(_on_jax, area, list(map(cases_of(area).index, asked))) if asked else []
    expected, failures, steps = dict(zip(asked, answers, strict=True)), {}, {}
    for case in cases:
        if run := _noting(failures, case, _check_eagerly, case, expected.get(case)):
            steps.setdefault(len(run.expected) if case.runs == "compiled" else case, []).append(run)
    pending = list(steps.values())
    while pending:
        runs = pending.pop()
        if len(runs) == 1:
            _noting(failures, runs[0].case, _check_compiled, runs, failures)
            continue
        try:
            _check_compiled(runs, failures)
        except Exception as failure:
            pending += runs[::2], runs[1::2]
            failures[tuple(runs)] = f"{[run.case.name for run in runs]} together: {failure}"
    # A step is named only if none of its cases fails by itself.
    return [
        text
        for key, text in failures.items()
        if not (type(key) is tuple and any(x.case in failures for x in key))
    ]


def main(area, pattern=""):
    chosen, count = [case for case in cases_of(area) if re.search(pattern, case.name)], 0
    for group in groups(chosen):
        for text in failures_of(area, group):
            print(f"FAILED {text.strip()[:1500]}\n", flush=True)
            count += 1
    print(f"{count} of {len(chosen)} cases failed")
    return min(count, 1)


if __name__ == "__main__":
    sys.exit(importlib.import_module("keras_sweep").main(*sys.argv[1:]))  # the classes that the areas import
