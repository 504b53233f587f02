"""Functions of a native library as steps of compiled programs."""

import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from call_watching import python_calls
from numpy.testing import assert_allclose, assert_array_equal
from warning_records import warned

import assay

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")

SOURCE = r"""
#include <math.h>
#include <stdint.h>
#define OP(name) int name(void **buffers, const int64_t *sizes, void *stream)
#define MAP(name, extra) OP(name) { float *x = buffers[0], *y = buffers[1]; int64_t n = sizes[0]; \
    for (int64_t i = 0; i < n; i++) y[i] = x[i] * x[i] * x[i]; extra; return 0; }
MAP(cube, )
MAP(wrong_tail, y[n - 1] = 0)
MAP(slightly_wrong, y[3] *= 1.001f)
MAP(wrong_for_negatives, for (int64_t i = 0; i < n; i++) y[i] = fabsf(y[i]))
MAP(wrong_for_large, if (x[0] > 1000) y[0] = 0)
MAP(wrong_if_odd, if (n % 2) y[n - 1] = 0)
MAP(overruns, y[n] = 0)
MAP(changes_input, x[0] = 0)
MAP(refuses_negatives, if (x[0] < 0 || x[n - 1] < 0) return 7)
OP(lazy) { return 0; }
OP(total) { float *x = buffers[0], sum = 0;
    for (int64_t i = 0; i < sizes[0]; i++) sum += x[i];
    *(float *)buffers[1] = sum; return 0; }
OP(pick) {  /* table[n, m], rows[k] -> picked[k, m], all six sizes and the stream */
    double *table = buffers[0], *picked = buffers[2]; int32_t *rows = buffers[1]; int64_t *seen = buffers[3];
    for (int64_t i = 0; i < sizes[2]; i++)
        for (int64_t j = 0; j < sizes[1]; j++) picked[i * sizes[1] + j] = table[rows[i] * sizes[1] + j];
    for (int i = 0; i < 6; i++) seen[i] = sizes[i];
    seen[6] = (int64_t)stream; return 0; }
"""
X = np.linspace(0.5, 2, 37, dtype=np.float32)


@pytest.fixture(scope="module")
def library():
    return assay.native.build(SOURCE, language="c")


@pytest.fixture
def make(library):
    return lambda symbol, **options: assay.custom_op(library, symbol, result=lambda x: x, **options)


def cubed(x):
    return x**3


@pytest.mark.parametrize("reference", [None, cubed])
def test_it_is_a_step_with_no_python_around_it(make, reference):
    op = make("cube", reference=reference)
    jitted, before = assay.jit(lambda x: op(op(x + 1)[::-1] / 9) * 2, strict=True), assay.stats()
    for x in (X, X[:5], X[:0], X[:20]):
        assert_allclose(jitted(x), cubed(cubed(x + 1)[::-1] / 9) * 2, 1e-5, strict=True)
    assert [assay.stats()[key] - before[key] for key in ("compiles", "host_calls")] == [2, 0]
    bare = assay.jit(lambda x: x + 1)
    bare(X)
    assert len(python_calls(jitted, X[:20])) == len(python_calls(bare, X))
    assert [kernel.name for kernel in assay.explain(jitted, X).kernels].count("cube") == 2
    assert_allclose(op(X[::2]), cubed(X[::2]), 1e-6, strict=True)


@pytest.mark.parametrize("wrap", [lambda f: f, assay.jit(strict=True)], ids=["plain", "jit"])
def test_what_c_is_given(library, wrap):
    def result(table, rows):
        return [((len(rows), table.shape[1]), table.dtype), (7, "int64")]

    op = assay.custom_op(library, "pick", result=result)
    table, rows = np.arange(15.0).reshape(5, 3).T, np.int32([2, 9, 0, 9, 2, 9, 1])[::2]
    picked, seen = wrap(lambda table, rows: (op(table, rows)[0].T, op(table, rows)[1]))(table, rows)
    assert_array_equal(picked, table[rows].T, strict=True)
    assert seen.tolist() == [3, 5, 4, 4, 5, 7, 0]


@pytest.mark.parametrize("reference", [None, cubed])
def test_a_status_raises_on_any_call(make, reference):
    op = make("refuses_negatives", reference=reference)
    jitted = assay.jit(lambda x: op(x * 2), strict=True)
    for function in (jitted, jitted, op):
        with pytest.raises(RuntimeError, match=r"refuses_negatives failed with status 7.*test_custom_op\.py"):
            function(-X)
        assert_allclose(jitted(X), cubed(X * 2), 1e-6)


FAULTS = {
    "wrong_tail": "holds 0.0 at index 36",
    "slightly_wrong": "at index 3",
    "wrong_for_negatives": "on seeded data",
    "overruns": "wrote outside result 0",
    "changes_input": "changed input 0",
    "lazy": "nothing new",
}


@pytest.mark.parametrize("symbol", FAULTS)
def test_a_fault_is_found_and_the_reference_runs(make, symbol):
    op, x = make(symbol, reference=cubed), X.copy()
    jitted, before = assay.jit(lambda x: op(x) + 1), assay.stats()["host_calls"]
    with warned(rf"{symbol} at .*test_custom_op.*{FAULTS[symbol]}") as caught:
        for sign in (1, -1):
            assert_allclose(jitted(sign * x), cubed(sign * X) + 1, 1e-6, 1e-6)
    assert len(caught) == 1 and assay.stats()["host_calls"] >= before + 2
    strict = assay.jit(op, strict=True)
    for _ in range(2):
        with pytest.raises(assay.AssayError, match=FAULTS[symbol]):
            strict(x)
    assert_array_equal(x, X)


def test_check_modes(make):
    op = make("wrong_for_large", reference=cubed)
    first, always, off = (assay.jit(op, check=mode, strict=True) for mode in ("first", "always", "off"))
    first(X), always(X)
    assert first(X * 1e4)[0] == off(X * 1e4)[0] == 0
    with pytest.raises(assay.AssayError, match="failed its check"):
        always(X * 1e4)


def test_each_new_shape_is_checked(make):
    jitted = assay.jit(make("wrong_if_odd", reference=cubed), strict=True)
    for length in (8, 12, 8, 12, 10):
        assert_allclose(jitted(X[:length]), cubed(X[:length]), 1e-6)
    for length in (7, 12):  # and from then on it is not trusted at all
        with pytest.raises(assay.AssayError, match="at index 6"):
            jitted(X[:length])


def test_checks_end_after_some_shapes(make):
    seen = set()
    jitted = assay.jit(make("cube", reference=lambda x: seen.add(len(x)) or cubed(x)), strict=True)
    for length in range(2, 30):
        assert_allclose(jitted(X[:length]), cubed(X[:length]), 1e-6)
    assert seen == set(range(2, 19))  # one for the first variant, and 16 for the symbolic one


def test_another_process_can_unpickle_it(library):
    op = assay.custom_op(library, "total", result=((), np.float32), reference=np.sum)
    sent = cloudpickle.dumps((assay.jit(lambda x: op(x * 2), strict=True), np.ones(3, np.float32)))
    code = "import pickle, sys; function, x = pickle.load(sys.stdin.buffer); print(function(x))"
    assert subprocess.check_output([sys.executable, "-c", code], input=sent).split() == [b"6.0"]


def test_a_plain_running_sum_is_no_fault(library):
    op = assay.custom_op(library, "total", result=((), np.float32), reference=np.sum)
    for x in (np.random.default_rng(0).random(200_000, np.float32), np.float32([1e8, 1, -1e8, 1] * 9)):
        assert assay.jit(op, strict=True)(x) == op(x)


def test_mistakes_in_the_reference_are_the_users(make):
    with pytest.raises(ZeroDivisionError):
        assay.jit(make("cube", reference=lambda x: 1 // 0), strict=True)(X)
    with pytest.raises(ValueError, match=r"gives the shapes \[\(\)\], but `result` says \[\(37,\)\]"):
        assay.jit(make("cube", reference=np.sum), strict=True)(X)


def test_threads_make_the_first_call_together(make):
    jitted, results = assay.jit(make("cube", reference=cubed), strict=True), []
    threads = [threading.Thread(target=lambda: results.append(jitted(X))) for _ in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert_allclose(results, [cubed(X)] * 4, 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, assay.jit(strict=True)], ids=["plain", "jit"])
def test_transforms(make, wrap):
    op = make("cube", gradient=lambda g, x: 3 * g * x * x, reference=cubed)
    slope = assay.grad(lambda x: np.sin(op(x)).sum())
    assert_allclose(wrap(slope)(X), np.cos(X**3) * 3 * X**2, 1e-4, 1e-5)
    assert_allclose(wrap(assay.grad(lambda x: assay.grad(lambda y: op(y).sum())(x).sum()))(X), 6 * X, 1e-5)
    rows = np.stack([X, -X, X / 2])
    assert_allclose(wrap(assay.vmap(slope))(rows), np.cos(rows**3) * 3 * rows**2, 1e-4, 1e-5)
    assert_allclose(wrap(lambda xs: assay.scan(lambda c, x: (c, op(x)), 0, xs)[1])(rows), rows**3, 1e-5)
    without = make("cube")
    with pytest.raises(TypeError, match=r"cube: this custom op has no gradient.*test_custom_op\.py"):
        wrap(assay.grad(lambda x: without(x).sum()))(X)


def test_what_gradient_reads_is_never_stale(make):
    factor = {"value": 3.0}
    op = make("cube", gradient=lambda g, x: factor["value"] * g * x * x)
    slope = assay.jit(assay.grad(lambda x: op(x).sum()), strict=True)
    for factor["value"] in (3.0, 5.0):
        assert_allclose(slope(X), factor["value"] * X * X, 1e-6)


def test_bad_arguments(library):
    for options, kind, words in (
        ({"library": library.load()}, TypeError, "what assay.native.build returns"),
        ({"symbol": "cubed"}, AttributeError, "exports no C function 'cubed'"),
        ({"result": 3}, TypeError, "`result` must give"),
        ({"result": ((3,), object)}, TypeError, "dtype"),
        ({"result": (-1, "f4")}, ValueError, "negative"),
        ({"reference": X}, TypeError, "reference must be a function"),
    ):
        with pytest.raises(kind, match=words) as caught:
            assay.custom_op(**{"library": library, "symbol": "cube", "result": X, **options})
        assert isinstance(caught.value, assay.AssayError)


def test_a_cached_program_calls_this_process_and_this_source(cache_dir):
    code = """
import sys, numpy as np, assay
source = "int f(void **b, const long *n, void *s) { *(double *)b[1] = *(double *)b[0] * K; return 0; }"
library = assay.native.build(source, language="c", defines={"K": sys.argv[1]})
op = assay.custom_op(library, "f", result=lambda x: x, reference=lambda x: x * int(sys.argv[2]))
print(assay.jit(lambda x: op(x + 1))(np.array(1.0)), assay.stats()["cache_hits"])
"""
    runs = [
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", code, *words], text=True)
        for words in ("33", "33", "55", "57")
    ]
    assert [run.split() for run in runs] == [["6.0", "0"], ["6.0", "1"], ["10.0", "0"], ["14.0", "1"]]


def test_the_example(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "custom_op.py"))
    before = assay.stats()["host_calls"]
    example["main"]()
    assert capsys.readouterr().out.startswith("decay 0.7000") and assay.stats()["host_calls"] == before
