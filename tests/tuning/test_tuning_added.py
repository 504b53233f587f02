"""Users' own candidates, and the kinds of kernel that are tuned."""

import functools
import importlib
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tuning_helpers import A, B, by_name, keep_candidates, kernel_of, product, right

import assay
from assay.check.summaries import STATUSES
from assay.compile import compile_graph
from assay.interpret import interpret
from assay.tuning import add_candidate, remove_candidate, timing
from assay.tuning.fingerprint import fingerprint

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")
RANDOM = np.random.default_rng(1)


def normal(*shape, dtype=np.float32):
    return (4 * RANDOM.standard_normal(shape)).astype(dtype)


@pytest.fixture
def unopposed(deny):
    deny('op = ["matmul", "conv"]\nalgorithm = "*"\ncandidate = "* *"')


def test_a_faster_function_wins_and_runs_as_a_host_call(monkeypatch, tuning_clock):
    keep_candidates(monkeypatch, lambda own: own[:1])
    tuning_clock.set("rows of BLAS", 0.0005)
    a, b, bias = normal(16, 40), normal(40, 16), normal(16)
    add_candidate("matmul", "rows of BLAS", lambda out, a, b: np.matmul(a[:, None], b, out=out[:, None]))
    tuned = assay.jit(lambda a, b, bias: np.maximum(a @ b + bias, 0), tune=True, strict=True)
    np.testing.assert_allclose(tuned(a, b, bias), np.maximum(a @ b + bias, 0), atol=1e-2)
    before = assay.stats()["host_calls"]
    tuned(a, b, bias)
    assert assay.stats()["host_calls"] == before + 1
    report = assay.explain(tuned, a, b, bias)
    assert report.kernels[0].chosen == "rows of BLAS" and "*  rows of BLAS" in str(report)
    assert kernel_of(product, a, b, tune=False).chosen != "rows of BLAS"


def test_a_sample_is_the_time_of_a_call(monkeypatch, tuning_clock):
    keep_candidates(monkeypatch, lambda own: own[:1])
    add_candidate("matmul", "pauses", lambda out, a, b: (time.sleep(0.02), right(out, a, b)))
    default = kernel_of().candidates[0].name
    assert 0 < min(tuning_clock.measured[default]) < 0.02 <= min(tuning_clock.measured["pauses"])


def accumulate(c, a, b):
    c += a @ b
    return c


WEIGHTS = assay.constant(normal(12, 10))
PRODUCTS = {
    "batched": (product, [normal(3, 2, 7, 9), normal(3, 2, 9, 6)]),
    "broadcast": (product, [normal(7, 9), normal(4, 9, 6)]),
    "views": (lambda a, b: (a.T[::-1] @ b[2:, ::2]).T.copy(), [normal(9, 7), normal(11, 12)]),
    "constant": (lambda a: np.tanh(a @ WEIGHTS / 100), [normal(5, 8, 12)]),
    "in place": (accumulate, [normal(7, 6), normal(7, 9), normal(9, 6)]),
    "itself": (lambda a: a @ a.T, [normal(9, 20, dtype=np.float64)]),
    "integers": (product, [normal(7, 9, dtype=np.int32), normal(9, 6, dtype=np.int32)]),
    "twice": (lambda a, b: (a @ b + 1) @ b + 1, [normal(8, 8), normal(8, 8)]),
    "long loops": (lambda a, b: a @ b - 1, [normal(3000, 40), normal(40, 300)]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_function_gets_the_bare_product(unopposed, name):
    function, args = PRODUCTS[name]
    add_candidate("matmul", "mine", lambda out, a, b: right(out, a, b) if out.flags.c_contiguous else 1 / 0)
    tuned = assay.jit(function, tune=True, strict=True)
    got, expected = (f(*(x.copy() for x in args)) for f in (tuned, function))
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-2)
    assert "mine" in [kernel.chosen for kernel in assay.explain(tuned, *args).kernels]


def test_a_winner_may_decline_other_sizes(unopposed):
    add_candidate("matmul", "even", lambda out, a, b: NotImplemented if len(a) % 2 else right(out, a, b))
    tuned = assay.jit(lambda a, b: a @ b + 1, tune=True, strict=True)
    for rows in (24, 40, 7, 0, 100):
        a = normal(rows, 24)
        np.testing.assert_allclose(tuned(a, B), a @ B + 1, atol=1e-3)


def slow_conv(out, x, w, *, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    x = x.reshape(len(x), groups, -1, *x.shape[2:])
    out[...] = 0
    for tap in np.ndindex(w.shape[2:]):
        part = x[..., *(slice(k * d, None, s) for k, d, s in zip(tap, dilation, stride, strict=True))]
        part = part[..., *map(slice, out.shape[2:])]
        weights = w[..., *tap].reshape(groups, -1, w.shape[1])
        out += np.einsum("ngc...,goc->ngo...", part, weights).reshape(out.shape)
    spans = zip(x.shape[3:], w.shape[2:], stride, dilation, strict=True)
    assert out.shape[2:] == tuple((n - (k - 1) * d - 1) // s + 1 for n, k, s, d in spans)


CONVS = [
    ((2, 3, 9, 8), (4, 3, 3, 3), {"padding": 1}),
    (
        (1, 6, 10, 10),
        (9, 2, 3, 2),
        {"stride": 2, "dilation": (1, 2), "groups": 3, "padding": ((1, 0), (2, 1))},
    ),
    ((2, 8, 12), (8, 1, 5), {"stride": 3, "groups": 8}),
    ((2, 8, 5, 6), (6, 8, 1, 1), {}),
    ((1, 2, 4, 5, 6), (3, 2, 4, 2, 3), {}),
]


@pytest.mark.parametrize(("x", "w", "options"), CONVS)
def test_a_function_gets_the_bare_convolution(unopposed, x, w, options):
    x, w = normal(*x), normal(*w)
    add_candidate("conv", "mine", slow_conv)
    add_candidate("conv", "relu", lambda out, *a, **k: (slow_conv(out, *a, **k), np.maximum(out, 0, out=out)))
    tuned = assay.jit(lambda x, w: np.abs(assay.nn.conv(x, w, **options)), tune=True, strict=True)
    padding = options.get("padding", 0)
    padded = np.pad(
        x, [(0, 0), (0, 0), *(padding if isinstance(padding, tuple) else [(padding,) * 2] * (x.ndim - 2))]
    )
    oracle = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    expected = oracle(torch.from_numpy(padded), torch.from_numpy(w), **options | {"padding": 0})
    np.testing.assert_allclose(tuned(x, w), expected.abs().numpy(), atol=1e-2)
    (kernel,) = (kernel for kernel in assay.explain(tuned, x, w).kernels if kernel.tuning)
    assert (kernel.chosen, by_name(kernel)["relu"].status) == ("mine", "wrong_result")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def scaled_in_place(x):
    x /= x.sum(1, keepdims=True)
    return x


TUNED = {
    "softmax": (softmax, [normal(40, 50)]),
    "in place": (scaled_in_place, [np.abs(normal(40, 50))]),
    "wide strides": (lambda x: x.sum(0), [normal(300, 4000)[:, :3]]),
    "constant weights": (lambda a: a @ WEIGHTS, [normal(50, 12)]),
    "conv": (lambda x, w: assay.nn.conv(x, w, padding=1), [normal(1, 16, 8, 8), normal(16, 16, 3, 3)]),
    "attention": (lambda q, k, v: softmax(q @ k.mT / 50) @ v, [normal(2, 40, 16) for _ in range(3)]),
}


@pytest.mark.parametrize("name", TUNED)
def test_each_kind_of_kernel_is_tuned(monkeypatch, name):
    function, args = TUNED[name]
    keep_candidates(monkeypatch, lambda own: own[:2])
    tuned = assay.jit(function, tune=True, strict=True)
    got, expected = (f(*(x.copy() if x.base is None else x for x in args)) for f in (tuned, function))
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-2)
    kernels = [kernel for kernel in assay.explain(tuned, *args).kernels if kernel.tuning]
    assert kernels and all(by_name(kernel)[kernel.chosen].seconds > 0 for kernel in kernels)
    assert {c.status for kernel in kernels for c in kernel.candidates} <= {"ok", "disqualified"}


def test_the_docs_have_every_status():
    page = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text()
    assert all(f"| `{status}` |" in page for status in STATUSES)


def test_maps_and_sorts_are_not_tuned():
    report = assay.explain(assay.jit(tune=True)(lambda x: np.sort(np.exp(x))), A)
    assert report.kernels and not any(kernel.tuning for kernel in report.kernels)
    assert {c.status for kernel in report.kernels for c in kernel.candidates} == {"ok"}


def test_memory_for_timing_is_bounded(monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:1])
    monkeypatch.setenv("ASSAY_TUNE_BUDGET", "0")
    untouched = np.empty((1 << 17, 1 << 12), np.float32)  # 2 GiB
    assert "at smaller sizes" in kernel_of(lambda x: x.sum(1), untouched).candidates[0].message


def scaled(factor):
    return lambda out, a, b: np.multiply(a @ b, factor, out=out)


def test_a_name_does_not_carry_a_fault_or_a_win(monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:1])
    statuses = []
    for factor in (2, 1, 2, 1):
        add_candidate("matmul", "mine", scaled(factor))
        kernel = kernel_of()
        (mine,) = kernel.candidates[1:]
        statuses.append((mine.status, kernel.tuning, "remembered" in mine.message))
    assert statuses == [
        ("wrong_result", "measured", False),
        ("ok", "measured", False),
        ("wrong_result", "stored", True),
        ("ok", "stored", False),
    ]
    remove_candidate("matmul", "mine")
    assert len(kernel_of().candidates) == 1


MODULE = """
import threading
import numpy as np
LOCK = threading.Lock()
FACTOR = 1
def helper(a, b):
    return a @ b * FACTOR
def mine(out, a, b):
    out[...] = helper(a, b)
def locked(out, a, b):
    with LOCK:
        out[...] = a @ b
"""


def test_a_function_from_a_module_is_tried_as_it_is_now(tmp_path, monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:1])
    (tmp_path / "own_candidates.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "own_candidates", None)
    del sys.modules["own_candidates"]
    module = importlib.import_module("own_candidates")
    add_candidate("matmul", "mine", module.mine)
    add_candidate("matmul", "locked", module.locked)
    assert [c.status for c in kernel_of().candidates] == ["ok"] * 3
    module.FACTOR = 3
    assert [c.status for c in kernel_of().candidates] == ["ok", "wrong_result", "ok"]


def test_an_edit_of_a_module_that_it_imports_makes_a_new_candidate(tmp_path, monkeypatch):
    def mine(out, a, b):
        from own_package.helpers import helper

        out[...] = helper(a, b)

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_package").mkdir()
    digests = set()
    for factor in (1, 2, 1):
        (tmp_path / "own_package" / "helpers.py").write_text(MODULE.replace("= 1", f"= {factor}"))
        digests.add(fingerprint(mine)[0])
    assert len(digests) == 2


def test_the_fingerprint_follows_what_a_function_does():
    def made(source, **names):
        exec(source, scope := {"__name__": "__main__", "np": np, "functools": functools, **names})
        return fingerprint(scope["f"])[0]

    plain = "def f(out, a, b): return g(a) + c"
    method = "class K:\n    def __call__(self): return self.n + {}\nf = K()\nf.n = {}"
    sources = [
        (plain, {"g": abs, "c": 1}),
        (plain, {"g": abs, "c": 1.0}),
        (plain, {"g": np.abs, "c": 1}),
        (plain, {"g": np.exp, "c": 1}),
        (plain, {"g": np.sum, "c": 1}),
        (plain, {"g": np.mean, "c": 1}),
        (plain, {"g": abs, "c": np.zeros(5000)}),
        (plain, {"g": abs, "c": np.eye(1, 5000, 2500)[0]}),
        (plain, {"g": abs, "c": {"x", "y"}}),
        (plain.replace("+", "-"), {"g": abs, "c": 1}),
        *((f"{plain}\ndef g(a): return [f(x, {n}) for x in a]", {}) for n in (1, 2)),
        *((f"def f(out, a, b, k={n}): pass", {}) for n in (1, 2)),
        *((f"f = functools.partial(lambda k, out: k, {n})", {}) for n in (1, 2)),
        *((f"f = functools.cache(lambda: {n})", {}) for n in (1, 2)),
        *((method.format(*pair), {}) for pair in [(1, 1), (1, 2), (2, 1)]),
    ]
    digests = [made(source, **names) for source, names in sources]
    assert len(set(digests)) == len(sources)
    assert digests == [
        made("\n# moved\n" + source, unrelated=time.time(), **names) for source, names in sources
    ]


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: add_candidate("softmax", "x", right), ValueError, "'matmul' or 'conv', not 'softmax'"),
        (lambda: add_candidate("matmul", right, "x"), TypeError, "name must be a str"),
        (lambda: add_candidate("matmul", "", right), ValueError, "can't be a name"),
        (lambda: add_candidate("matmul", "x", None), TypeError, "expected a function"),
        (lambda: remove_candidate("conv", "x"), ValueError, "no added candidate 'x'"),
        (lambda: assay.jit(product, tune="yes"), TypeError, "True or False"),
    ],
)
def test_mistakes(call, kind, words):
    with pytest.raises(kind, match=words) as raised:
        call()
    assert isinstance(raised.value, assay.AssayError)


@pytest.mark.parametrize("name", ["ASSAY_TUNE_BUDGET", "ASSAY_TUNE_TIMEOUT", "ASSAY_TUNE_SCRATCH"])
def test_a_bad_setting_is_named(monkeypatch, name):
    monkeypatch.setenv(name, "-1")
    with pytest.raises(ValueError, match=f"{name} must be"):
        kernel_of()


def test_noise_alone_rarely_unseats_the_default_and_a_real_gain_does():
    def wins(gain, jitter, seed):
        random = np.random.default_rng(seed)

        def samples(base):
            spells = np.where(random.random(timing.MOST_ROUNDS) < 0.2, 3, 1)
            return list(base * spells * (1 + jitter * random.exponential(size=len(spells))))

        times = {name: timing.summarise(samples(1.0)) for name in "abcdef"}
        return timing.winner(times | {"g": timing.summarise(samples(1 - gain))}, "a")

    assert sum(wins(0, 0.2, seed) != "a" for seed in range(200)) <= 4
    assert timing.winner({"a": timing.summarise([1.0]), "b": timing.summarise([0.8])}, "a") == "a"
    assert {wins(0.02, 0.001, seed) for seed in range(50)} == {"a"}
    assert sum(wins(0.15, 0.05, seed) == "g" for seed in range(200)) >= 190


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_a_function_gets_any_convolution(unopposed, monkeypatch, seed):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "backend")
    monkeypatch.setenv("ASSAY_TUNE_BUDGET", "0")
    graph, signature, args = importlib.import_module("conv_cases").random_conv(seed)
    add_candidate("conv", "mine", slow_conv)
    build = compile_graph(graph, signature, check="first", strict=True, tune=True).build
    np.testing.assert_array_equal(build.call(*args)[0], interpret(graph, args)[0], strict=True)


def test_a_function_that_clips_or_drops_nan_is_wrong(monkeypatch):
    keep_candidates(monkeypatch, lambda own: own[:1])
    add_candidate("matmul", "clips", lambda out, a, b: np.clip(a @ b, -1e4, 1e4, out=out))
    add_candidate("matmul", "drops", lambda out, a, b: np.copyto(out, np.nan_to_num(a @ b)))
    found = by_name(kernel_of(product, A, B))
    assert [found[name].status for name in ("clips", "drops")] == ["wrong_result"] * 2
