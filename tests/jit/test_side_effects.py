"""A program runs twice, plainly and under jit. Results, output and state must agree after every call."""

import logging
import warnings

import numpy as np
import pytest
from numpy.testing import assert_equal
from warning_records import recorded

import assay

PRELUDE = """
import collections, copy, functools, heapq, io, itertools, logging, os, random, sys, time, warnings
import numpy as np
from types import SimpleNamespace
class Box: pass
"""

# Each defines `f(x)`. What it changes is in `s`.
PLAIN = {
    "print": "s = 0\ndef f(x): print('step', x.shape); return x + 1",
    "print in a helper": "s = 0\ndef g(): print('step')\ndef f(x): g(); return x + 1",
    "stdout": "s = 0\ndef f(x): sys.stdout.write('step'); return x + 1",
    "append": "s = []\ndef f(x): s.append(x + len(s)); return x",
    "bound append": "s = []; add = s.append\ndef f(x): add(1); return x",
    "unbound append": "s = []\ndef f(x): list.append(s, 1); return x",
    "extend in place": "s = []\ndef f(x, a=s): a += [1]; return x",
    "heap": "s = [3]\ndef f(x): heapq.heappush(s, 1); return x",
    "list item": "s = [0]\ndef f(x): s[0] += 1; return x * s[0]",
    "dict item": "s = {}\ndef f(x): s['last'] = x * 2; return x",
    "dict pop": "s = dict.fromkeys(range(9), 1.0)\ndef f(x): return x * s.popitem()[0]",
    "defaultdict": "s = collections.defaultdict(int)\ndef f(x): return x + s[len(s)]",
    "set": "s = set()\ndef f(x): s.add(len(s)); return x",
    "deque": "s = collections.deque()\ndef f(x): s.append(1); return x",
    "attribute": "o = Box(); o.n = 0; s = vars(o)\ndef f(x): o.n += 1; return x * o.n",
    "float attribute": "o = Box(); o.t = 0.0; s = vars(o)\ndef f(x): o.t += 0.5; return x * o.t",
    "numpy scalar attribute": "o = Box(); o.t = np.float64(0); s = vars(o)\ndef f(x): o.t += 1; return x",
    "rebound array": "o = Box(); o.w = np.ones(4); s = vars(o)\ndef f(x): o.w = o.w + x; return o.w",
    "swap": "s = {'a': np.ones(4), 'b': np.zeros(4)}\ndef f(x): s['a'], s['b'] = s['b'], s['a']; return x",
    "class's array": "Box.w = np.ones(4); o = Box(); s = vars(o)\ndef f(x): o.w += x; o.n = 1; return x",
    "setattr": "o = Box(); s = vars(o)\ndef f(x): setattr(o, f'a{len(s)}', 1); return x",
    "object.__setattr__": "o = Box(); s = vars(o)\ndef f(x): object.__setattr__(o, 'n', len(s)); return x",
    "class counter": "Box.n = 0; o = Box(); s = 0\ndef f(x): o.__class__.n += 1; return x * o.n",
    "function attribute": "def f(x): f.n += 1; return x\nf.n = 0; s = vars(f)",
    "constructor": "s = []\nclass C:\n    def __init__(self): s.append(1)\ndef f(x): C(); return x",
    "finaliser": "s = []\nclass C:\n    def __del__(self): s.append(1)\ndef f(x): C(); return x",
    "property": "s = []\nBox.k = property(lambda o: s.append(1) or len(s)); o = Box()\n"
    "def f(x): return x * o.k",
    "__getattribute__": "s = []\nclass C:\n    def __getattribute__(self, n): s.append(n); return 2\n"
    "o = C()\ndef f(x): return x * o.k",
    "context manager": "s = []\nclass C:\n    def __enter__(self): pass\n"
    "    def __exit__(self, *a): s.append(1)\no = C()\ndef f(x):\n    with o: return x + 1",
    "global": "s = 0\ndef f(x):\n    global s; s += 1\n    return x * s",
    "nonlocal": "s = 0\ndef make(n):\n    def f(x):\n        nonlocal n; n += 1\n        return x * n\n"
    "    return f\nf = make(0)",
    "globals()": "s = 0\ndef f(x): globals()['s'] += 1; return x",
    "mutable default": "s = 0\ndef f(x, seen=[]): seen.append(1); return x * len(seen)",
    "swallowed": "s = []\ndef f(x):\n    try: s.append(1)\n    except BaseException: pass\n    return x",
    "logging": "s = 0\ndef f(x): logging.getLogger('user').warning('step'); return x",
    "warning": "s = 0\ndef f(x): warnings.warn('step'); return x",
    "counter": "s = 0; c = itertools.count()\ndef f(x): return x * next(c)",
    "iterator": "s = 0; c = (i * i for i in range(99))\ndef f(x): return x * next(c)",
    "file": "s = 0; c = io.StringIO('1234567890')\ndef f(x): return x * int(c.read(1))",
    "random module": "s = 0; random.seed(1)\ndef f(x): return x * random.random()",
    "branch on a draw": "s = 0; r = np.random.default_rng(1)\ndef f(x): return x * (r.normal() > 0)",
    "clock": "s = 0\ndef f(x): return x + (np.datetime64('now') > np.datetime64('2000'))",
    "seeding": "s = 0\ndef f(x): np.random.seed(1); return x",
    "shuffle": "s = 0; r = np.random.default_rng(1)\ndef f(x): r.shuffle(x); return x",
    "cache": "s = []\n@functools.lru_cache\ndef g(n): s.append(n); return n\ndef f(x): return x * g(len(s))",
    "vectorize": "s = []; g = np.vectorize(lambda v: s.append(v) or v)\ndef f(x): return g(x)",
    "frompyfunc": "s = []; g = np.frompyfunc(s.append, 1, 1)\ndef f(x): g(x); return x",
    "callback": "s = []\ndef f(x): return np.apply_along_axis(lambda v: s.append(1) or v, 0, x)",
    "array, then effect": "s = np.zeros(4)\ndef f(x): s[:] += 1; x += 1; print('step'); return x",
}
COMPILED = {
    "captured array": "s = np.zeros(4)\ndef f(x): s[1:] += x[1:]; return s.sum()",
    "global array": "s = np.zeros(4)\ndef f(x):\n    global s; s += x",
    "nonlocal array": "s = np.zeros(4)\ndef make(w):\n    def f(x):\n        nonlocal w; w += x\n"
    "    return f\nf = make(s)",
    "attribute": "o = Box(); o.w = np.ones(4); s = vars(o)\ndef f(x): o.w -= 0.5 * x; return o.w * 2",
    "items": "s = {'w': np.ones(4), 'b': [np.ones(4)]}\ndef f(x): s['w'] -= x; s['b'][0] *= s['w']",
    "every item": "s = {'a': np.ones(4), 'b': np.ones(4)}\ndef f(x):\n    for k in s: s[k] -= x",
    "argument": "s = 0\ndef f(x): x *= 2",
    "local state": "s = [1.0]\ndef f(x):\n    a = s.copy(); a.append(x); o = Box(); o.a = a\n"
    "    return sum(o.a)",
    "copies": "s = {'w': [np.ones(4)]}\ndef f(x): t = copy.deepcopy(s); t['w'][0] += x; return t",
    "untaken effect": "s = 0\ndef f(x, verbose=False):\n    if verbose: print(x)\n    return x + 1",
}
DRAWS = [
    "np.random.rand(4)",
    "np.random.randn(*x.shape)",
    "np.random.normal(x, 2.0)",
    "np.random.uniform(-1, 1, size=len(x))",
    "np.random.randint(0, 9, (2, 4))",
    "np.random.permutation(len(x))",
    "np.random.choice(x, 4, replace=False)",
    "r.random(x.shape, dtype=np.float32)",
    "r.standard_normal(4) - r.standard_normal(4)",
    "r.integers(5)",
    "r.random()",
    "x.astype(np.float32) * (2 * np.random.rand() - 1)",
    "x[np.random.randint(len(x))]",
    "r.poisson(9.0)",
    "r.integers(0, 5, 4, dtype=np.int8)",
    "r.poisson(x)",
    "r.binomial(1, 0.5, size=x.shape)",
    "r.choice(7, size=4)",
    "(r.random(3), 1)[1]",
]


def run(program, wrap, capsys, caplog):
    scope = {"__name__": "user"}
    exec(PRELUDE + program, scope)
    function, x, record, ours = wrap(scope["f"]), np.arange(4.0, dtype=np.float32), [], []
    for _ in range(5):
        caplog.clear()
        with recorded() as seen, caplog.at_level(logging.INFO):
            result = function(x)
        ours += [str(w.message) for w in seen if w.category is assay.AssayWarning]
        theirs = [str(w.message) for w in seen if w.category is not assay.AssayWarning]
        record.append((repr((result, x, scope["s"])), capsys.readouterr().out, caplog.messages, theirs))
    return record, ours


@pytest.mark.parametrize("name", PLAIN)
def test_an_effect_happens_once_a_call(name, capsys, caplog, counted):
    expected, _ = run(PLAIN[name], lambda f: f, capsys, caplog)
    record, ours = run(PLAIN[name], assay.jit, capsys, caplog)
    assert record == expected
    assert len(ours) == 1 and "runs as plain Python" in ours[0]
    assert counted("fallbacks") == 5 and counted("traces") <= 2


@pytest.mark.parametrize("name", PLAIN)
def test_strict_raises_before_any_effect(name, capsys):
    scope, x = {"__name__": "user"}, np.arange(4.0)
    exec(PRELUDE + PLAIN[name], scope)
    before = repr((x, scope["s"]))
    with pytest.raises(assay.AssayError, match="strict=True"):
        assay.jit(scope["f"], strict=True)(x)
    assert assay.explain(scope["f"], x).fallback
    assert repr((x, scope["s"])) == before and not capsys.readouterr().out


@pytest.mark.parametrize("name", COMPILED)
def test_updates_of_arrays_compile(name, capsys, caplog, counted):
    expected, _ = run(COMPILED[name], lambda f: f, capsys, caplog)
    assert run(COMPILED[name], assay.jit(strict=True), capsys, caplog) == (expected, [])
    assert counted("traces") == 1


@pytest.mark.parametrize("draw", DRAWS)
def test_random_draws_are_host_calls(draw, capsys, caplog, counted):
    program = f"np.random.seed(3); s = 0; r = np.random.default_rng(3)\ndef f(x): return x * ({draw})"

    def with_next_draws(function):
        scope = getattr(function, "__wrapped__", function).__globals__
        return lambda x: (function(x), np.random.rand(), scope["r"].random())

    expected, _ = run(program, with_next_draws, capsys, caplog)
    record, ours = run(program, lambda f: with_next_draws(assay.jit(f)), capsys, caplog)
    assert record == expected
    assert len(ours) == 1 and "host call" in ours[0]
    assert (counted("traces"), counted("fallbacks")) == (1, 0) and counted("host_calls") >= 5


def test_each_call_draws_from_its_own_generator(counted):
    def f(x, rng):
        return x + rng.normal(size=x.shape)

    fast, x = assay.jit(f), np.zeros(3)
    with pytest.warns(assay.AssayWarning, match="host call"):
        for seed in range(12):
            assert_equal(fast(x, np.random.default_rng(seed)), f(x, np.random.default_rng(seed)))
    assert counted("traces") == 1
    rng = np.random.default_rng(0)
    with pytest.raises(assay.AssayError, match="host call"):
        assay.jit(f, strict=True)(x, rng)
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize(
    "expression",
    [
        "time.perf_counter_ns()",
        "int(os.environ['ASSAY_TEST_STEP'])",
        "int(os.getenv('ASSAY_TEST_STEP'))",
        "int(open(path).read())",
        "np.loadtxt(path)",
        "np.fromfile(path, sep=' ')",
        "np.load(path + '.npy')",
        "np.random.default_rng().random()",
        "np.get_printoptions()['precision']",
    ],
)
def test_the_outside_world_is_never_frozen(expression, tmp_path, monkeypatch):
    scope = {"__name__": "user", "path": str(tmp_path / "step")}
    exec(f"{PRELUDE}def f(x): return x * {expression}", scope)
    fast, answers = assay.jit(scope["f"]), set()
    for step in range(3):
        monkeypatch.setenv("ASSAY_TEST_STEP", str(step))
        (tmp_path / "step").write_text(str(step))
        np.save(tmp_path / "step.npy", step)
        with np.printoptions(precision=step), warnings.catch_warnings(action="ignore"):
            answers.add(fast(np.ones(1))[0])
    assert len(answers) == 3
